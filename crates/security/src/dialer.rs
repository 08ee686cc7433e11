//! The client's side of a listener's security.

use std::sync::Arc;
use std::{fmt, io};

use klamm_metadata::User;
use klamm_metadata::settings::{AccessSettings, ClientAuth, ClientSecurity, ListenerSecurity};
use tokio::net::TcpStream;

use crate::sasl::Credentials;
use crate::{SetupError, Stream, tls};

/// The default has neither TLS nor a login. Clones share what they have read and worked out.
#[derive(Clone, Default)]
pub struct Dialer {
    tls: Option<Arc<tls::Connector>>,
    credentials: Option<Arc<Credentials>>,
}

impl Dialer {
    /// Reads the stores, and so may block.
    pub fn new(settings: &ClientSecurity) -> Result<Self, SetupError> {
        Ok(Self {
            tls: settings.tls.as_ref().map(tls::Connector::new).transpose()?.map(Arc::new),
            credentials: settings.login.clone().map(Credentials::new).map(Arc::new),
        })
    }

    /// Kafka's name for it.
    pub fn protocol(&self) -> &'static str {
        match (self.credentials.is_some(), self.tls.is_some()) {
            (false, false) => "PLAINTEXT",
            (false, true) => "SSL",
            (true, false) => "SASL_PLAINTEXT",
            (true, true) => "SASL_SSL",
        }
    }

    pub fn credentials(&self) -> Option<&Credentials> {
        self.credentials.as_deref()
    }

    /// The login under which a listener like this node's `own` will know it. Where nobody logs in,
    /// that is everybody's, which counts only while there is no authorizer.
    pub async fn own_login(
        &self,
        own: Option<&ListenerSecurity>,
        access: &AccessSettings,
    ) -> Result<Option<String>, SetupError> {
        let tls =
            own.and_then(|it| it.tls.as_ref()).filter(|it| it.client_auth != ClientAuth::None);
        match (own.and_then(|it| it.sasl.as_ref()), &self.credentials, tls) {
            (Some(sasl), Some(credentials), _) => {
                let claim = sasl.tokens.as_ref().map_or("", |tokens| &tokens.subject_claim);
                credentials.login(claim).await.map(Some)
            }
            (Some(_), None, _) => Ok(None),
            (None, _, Some(tls)) => Ok(tls::own_user(tls)),
            (None, _, None) => Ok((!access.has_authorizer).then(|| User::ANONYMOUS.into())),
        }
    }

    /// Adds TLS, if there is to be any, to a connection made to `HOST:PORT`. A fault of TLS itself
    /// has the kind `InvalidData`.
    pub async fn secure(&self, address: &str, tcp: TcpStream) -> io::Result<Stream> {
        tcp.set_nodelay(true)?;
        let Some(tls) = &self.tls else { return Ok(Stream::Plain(tcp)) };
        let host = address.rsplit_once(':').map_or(address, |(host, _)| host);
        let stream = tls.connect(host.trim_matches(['[', ']']), tcp).await?;
        Ok(Stream::Tls(Box::new(stream.into())))
    }
}

impl fmt::Debug for Dialer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.protocol())
    }
}
