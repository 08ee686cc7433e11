//! CONNECT, and proving a token again when it has expired.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use klamm_engine::connections::{Arrival, Credential, Hangup, Inbox};
use klamm_metadata::settings::PULSAR_LISTENER;
use klamm_security::sasl::Proof;
use klamm_security::{Attempt, Certified, Gate};
use tokio::time::Instant;

use crate::peer::Peer;
use crate::refusal::Refusal;
use crate::server::Server;
use crate::wire::{self, AuthChallenge, AuthData, Connected, Failure, Request, ServerFeatures};

const PROTOCOL_VERSION: i32 = 21;
/// Clients add to it, in 32 bits.
const MAX_MESSAGE_BYTES: usize = 2000 << 20;
const REFRESH: &[u8] = b"PulsarAuthRefresh";
/// No request has it.
pub(crate) const NO_REQUEST: u64 = u64::MAX;

/// A login that ends, as a token's does.
pub(crate) struct Lease {
    proof: Proof,
    method: String,
    can_be_renewed: bool,
    is_challenged: bool,
    pub(crate) due: Instant,
}

/// Does all up to CONNECTED.
pub(crate) async fn open(
    server: &Arc<Server>,
    Arrival { tcp, address, .. }: Arrival,
) -> Result<(Peer, Inbox<'_>, Option<Lease>), Hangup> {
    let (engine, entrance, host) = (&server.engine, &server.entrance, address.ip());
    let (stream, certified) = match entrance.gate.accept(tcp).await {
        Err(error) if error.kind() == std::io::ErrorKind::InvalidData => {
            return Err(refuse(server, host, ("", Gate::TLS), &error.to_string()));
        }
        accepted => accepted?,
    };
    let (reader, writer) = stream.into_halves()?;
    let mut inbox = Inbox::new(reader, engine);
    let frame = inbox.next_before_login(entrance.logins().max_request_bytes()).await?;
    let connect = match wire::read_command(frame)? {
        (Request::Connect(connect), _) => connect,
        (other, _) => return Err(Hangup::NotLoggedIn(other.name().to_uppercase())),
    };
    let outcome = if connect.proxy_to_broker_url.is_some() || connect.original_principal.is_some() {
        let refusal = Refusal::NotServed("Pulsar's proxy");
        Err((Hangup::NotServed(refusal.to_string()), refusal))
    } else {
        let shown = credential(&connect.auth_method, &connect.auth_data, certified.as_ref());
        let outcome = entrance.log_in(engine, host, shown).await;
        outcome.map_err(|why| (Hangup::LoginFailed(why.to_string()), Refusal::Login))
    };
    let (session, proof) = match outcome {
        Ok(found) => found,
        Err((why, refusal)) => {
            let ((code, message), mut frame) = (server.explain(&refusal), Vec::new());
            let failure = Failure { request_id: NO_REQUEST, error: code as i32, message };
            wire::put_command(&mut frame, failure);
            return engine.send(&writer, &frame).await.and(Err(why));
        }
    };
    let software = connect.client_version.chars().take(200).collect();
    let peer = Peer::new(Arc::clone(server), (writer, address), session, software);
    if let Err(crowded) = peer.enter_home() {
        peer.answer(NO_REQUEST, Err(crowded.into())).await;
        return Err(crowded.into());
    }
    // Clients take no larger frames either, and a record is delivered uncompressed. Each topic has a
    // limit of its own.
    let settings = engine.settings();
    let max_bytes = settings.max_request_bytes.max(settings.max_decompressed_batch_bytes);
    let connected = Connected {
        server_version: concat!("Klamm ", env!("CARGO_PKG_VERSION")).into(),
        protocol_version: connect.protocol_version.min(PROTOCOL_VERSION),
        max_message_bytes: max_bytes.min(MAX_MESSAGE_BYTES) as i32,
        features: Some(ServerFeatures { counts_partitions_without_creating: true }),
    };
    peer.send(connected).await;
    let lease = proof.and_then(|proof| {
        Some(Lease {
            due: Instant::now().checked_add(proof.lifetime?)?,
            proof,
            method: connect.auth_method,
            can_be_renewed: connect.features.is_some_and(|it| it.refreshes_login),
            is_challenged: false,
        })
    });
    Ok((peer, inbox, lease))
}

impl Lease {
    /// Call it when it is due.
    pub(crate) async fn challenge(&mut self, peer: &Peer) -> Result<(), Hangup> {
        if std::mem::replace(&mut self.is_challenged, true) || !self.can_be_renewed {
            return Err(Hangup::SessionEnded);
        }
        self.due = Instant::now() + peer.server.entrance.gate.login_timeout;
        let challenge = Some(AuthData { method: self.method.clone(), data: REFRESH.into() });
        peer.send(AuthChallenge { challenge }).await;
        Ok(())
    }

    pub(crate) async fn renew(&mut self, peer: &Peer, shown: &AuthData) -> Result<(), Hangup> {
        const LONGEST: Duration = Duration::from_hours(24 * 365);
        let (server, host) = (&peer.server, peer.address.ip());
        let shown = credential(&shown.method, &shown.data, None);
        let proved = server.entrance.prove(&server.engine, host, shown).await;
        let (how, proof) = proved.map_err(|why| Hangup::LoginFailed(why.to_string()))?;
        if (&proof.login, &proof.checked) != (&self.proof.login, &self.proof.checked) {
            let why = "a connection cannot change its user";
            return Err(refuse(server, host, (&proof.login, how), why));
        }
        server.engine.note_renewal();
        self.due = Instant::now() + proof.lifetime.unwrap_or(LONGEST).min(LONGEST);
        self.is_challenged = false;
        Ok(())
    }
}

fn credential<'a>(
    method: &str,
    data: &'a [u8],
    certified: Option<&'a Certified>,
) -> Credential<'a> {
    match (method, str::from_utf8(data)) {
        ("" | "none" | "tls", _) => certified.map_or(Credential::Nothing, Credential::Certificate),
        ("basic", Ok(pair)) => Credential::Password(pair),
        ("token", Ok(token)) => Credential::Token(token),
        _ => {
            Credential::Unreadable("it is not text, or its method is none of basic, token and tls")
        }
    }
}

fn refuse(server: &Server, host: IpAddr, (login, how): (&str, &str), reason: &str) -> Hangup {
    server.engine.refuse_login(Attempt { login, how, listener: PULSAR_LISTENER, host }, reason);
    Hangup::LoginFailed(reason.into())
}
