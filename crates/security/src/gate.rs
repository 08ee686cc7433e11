//! The server's side of a listener's security.

use std::io;
use std::time::Duration;

use klamm_metadata::settings::ListenerSecurity;
use tokio::net::TcpStream;

use crate::sasl::Logins;
use crate::{SetupError, Stream, tls};

pub struct Gate {
    tls: Option<tls::Acceptor>,
    /// There if the listener asks for SASL.
    pub logins: Option<Logins>,
    /// For TLS and the login together.
    pub login_timeout: Duration,
    /// How long the answer to a failed login is held back.
    pub failure_delay: Duration,
}

/// Asks for nothing.
impl Default for Gate {
    fn default() -> Self {
        let (login_timeout, failure_delay) = (Duration::from_secs(10), Duration::ZERO);
        Self { tls: None, logins: None, login_timeout, failure_delay }
    }
}

/// The user that a client's certificate names, or why it names none.
pub type Certified = Result<String, String>;

impl Gate {
    /// What the audit log calls a handshake that fails, and a login by certificate.
    pub const TLS: &str = "TLS";
    pub const CERTIFICATE: &str = "certificate";

    /// Reads the stores and the keys for tokens, and so may block.
    pub fn new(settings: &ListenerSecurity) -> Result<Self, SetupError> {
        Ok(Self {
            tls: settings.tls.as_ref().map(tls::Acceptor::new).transpose()?,
            logins: settings.sasl.as_ref().map(Logins::new).transpose()?,
            login_timeout: settings.login_timeout,
            failure_delay: settings.failure_delay,
        })
    }

    /// Adds TLS, if there is to be any. A fault of TLS itself has the kind `InvalidData`.
    pub async fn accept(&self, tcp: TcpStream) -> io::Result<(Stream, Option<Certified>)> {
        tcp.set_nodelay(true)?;
        let Some(tls) = &self.tls else { return Ok((Stream::Plain(tcp), None)) };
        let stream = tls.accept(tcp).await?;
        let own = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
        let certified = own.map(|certificate| tls.user(certificate));
        Ok((Stream::Tls(Box::new(stream.into())), certified))
    }
}
