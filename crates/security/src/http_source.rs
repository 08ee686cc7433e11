//! An HTTP server that a link reads from.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use klamm_metadata::settings::{Secret, TlsSettings};
use ureq::http::{StatusCode, Uri};

const MAX_URL_BYTES: usize = 1_000;
const MAX_REPLY_BYTES: u64 = 256 << 20;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct HttpSource {
    url: String,
    agent: ureq::Agent,
    authorization: Option<Secret>,
}

impl HttpSource {
    /// The setting that holds `USER:PASSWORD`.
    pub const LOGIN: &str = "basic.auth.user.info";

    pub(crate) fn new(
        url: &str,
        tls: Option<&TlsSettings>,
        login: Option<&str>,
    ) -> Result<Self, String> {
        let is_plain = |uri: Uri| {
            matches!(uri.scheme_str(), Some("http" | "https")) && !url.contains(['@', '?', '#'])
        };
        if url.len() > MAX_URL_BYTES || !url.parse().is_ok_and(is_plain) {
            let login = Self::LOGIN;
            return Err(format!(
                "Write http://HOST:PORT or https://..., and put a login in {login}."
            ));
        }
        let config = crate::http_config(tls).map_err(|why| why.to_string())?.proxy(None);
        let config = config.timeout_connect(Some(CONNECT_TIMEOUT)).timeout_global(Some(TIMEOUT));
        let basic = |login| Secret::new(format!("Basic {}", BASE64_STANDARD.encode(login)));
        Ok(Self { url: url.into(), agent: config.build().into(), authorization: login.map(basic) })
    }

    /// `None` for the status 404. The `path` starts with a slash, and is escaped already.
    pub async fn get(&self, path: &str) -> Result<Option<Vec<u8>>, String> {
        let mut request = self.agent.get(format!("{}{path}", self.url));
        if let Some(authorization) = &self.authorization {
            request = request.header("Authorization", authorization.expose());
        }
        let send = move || {
            let mut response = request.call().map_err(|why| format!("no answer ({why})"))?;
            let body = response.body_mut().with_config().limit(MAX_REPLY_BYTES).read_to_vec();
            match response.status() {
                StatusCode::NOT_FOUND => Ok(None),
                StatusCode::OK => body.map(Some).map_err(|why| format!("a broken answer ({why})")),
                status => Err(format!("the answer {status}")),
            }
        };
        let sent = tokio::task::spawn_blocking(send).await.map_err(|why| why.to_string())?;
        sent.map_err(|what| format!("{} gives {what}", self.url))
    }
}
