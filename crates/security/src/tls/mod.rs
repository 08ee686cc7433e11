//! TLS for both ends. A connection uses what the stores held at most a second before it was made.

mod config;
mod http;
mod jks;
mod stores;
mod subject;
mod trust;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use klamm_metadata::settings::{PrincipalRules, TlsSettings};
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{CertificateError, ClientConfig, ServerConfig};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector, client, server};

use self::config::Files;
pub use self::http::http_config;
pub use self::stores::stores_as_text;
use crate::SetupError;
use crate::reloading::Reloading;

const MAX_AGE: Duration = Duration::from_secs(1);

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds far quicker")]
pub(crate) fn provider() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// For a library that takes no provider but the process's.
pub fn install_tls_provider() {
    // It fails only if there is one already.
    let _ = provider().install_default();
}

type Watched<T> = Reloading<(Files, Arc<T>)>;

fn watch<T: Send + Sync + 'static>(
    settings: &TlsSettings,
    build: fn(&TlsSettings, &Files) -> Result<T, SetupError>,
) -> Result<Watched<T>, SetupError> {
    let (settings, files) = (settings.clone(), Files::read(settings)?);
    let first = build(&settings, &files)?.into();
    Ok(Reloading::new((files, first), move |(old, _)| {
        let files = Files::read(&settings)?;
        if files == *old {
            return Ok(None);
        }
        let config = build(&settings, &files)?.into();
        tracing::info!("a key store or a trust store has changed, and new connections use it");
        Ok(Some((files, config)))
    }))
}

pub(crate) struct Acceptor {
    config: Watched<ServerConfig>,
    rules: PrincipalRules,
}

impl Acceptor {
    pub(crate) fn new(settings: &TlsSettings) -> Result<Self, SetupError> {
        let rules = settings.principal_rules.clone();
        Ok(Self { config: watch(settings, config::server)?, rules })
    }

    pub(crate) async fn accept(&self, tcp: TcpStream) -> io::Result<server::TlsStream<TcpStream>> {
        let config = Arc::clone(&self.config.get(MAX_AGE).await.1);
        TlsAcceptor::from(config).accept(tcp).await.map_err(explain)
    }

    /// The user that a certificate names, or why there is none.
    pub(crate) fn user(&self, certificate: &CertificateDer<'_>) -> Result<String, String> {
        user(certificate, &self.rules)
    }
}

fn user(certificate: &CertificateDer<'_>, rules: &PrincipalRules) -> Result<String, String> {
    let (_, parsed) = x509_parser::parse_x509_certificate(certificate)
        .map_err(|error| format!("cannot read the certificate: {error}"))?;
    let subject = subject::spell(parsed.subject());
    let user = rules.apply(&subject).filter(|user| !user.is_empty());
    user.ok_or_else(|| format!("ssl.principal.mapping.rules gives no name to {subject:?}"))
}

pub(crate) struct Connector {
    config: Watched<ClientConfig>,
}

impl Connector {
    pub(crate) fn new(settings: &TlsSettings) -> Result<Self, SetupError> {
        Ok(Self { config: watch(settings, config::client)? })
    }

    pub(crate) async fn connect(
        &self,
        host: &str,
        tcp: TcpStream,
    ) -> io::Result<client::TlsStream<TcpStream>> {
        let host = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        let config = Arc::clone(&self.config.get(MAX_AGE).await.1);
        TlsConnector::from(config).connect(host, tcp).await.map_err(explain)
    }
}

/// The user that the key store's own certificate names.
pub(crate) fn own_user(settings: &TlsSettings) -> Option<String> {
    let store = settings.keystore.as_ref()?;
    let contents = stores::open(store, &stores::read(store).ok()?, stores::Purpose::Key).ok()?;
    user(contents.chain.first()?, &settings.principal_rules).ok()
}

/// Words the usual faults for whoever has to mend them. A fault of TLS keeps the kind `InvalidData`.
fn explain(error: io::Error) -> io::Error {
    use rustls::Error::{InvalidCertificate, InvalidMessage, NoCertificatesPresented};
    let reason = match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(InvalidMessage(_)) => "the other end does not speak TLS",
        Some(NoCertificatesPresented) => "the client has no certificate (ssl.client.auth)",
        Some(InvalidCertificate(CertificateError::UnknownIssuer)) => {
            "nobody in the trust store has signed the other end's certificate"
        }
        Some(InvalidCertificate(other)) if other.to_string().contains("UnsupportedCertVersion") => {
            "the other end's certificate is X.509 version 1; issue it again with an extension"
        }
        _ => return error,
    };
    io::Error::new(io::ErrorKind::InvalidData, reason)
}
