//! Calls a node's HTTP routes.

use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use ureq::http::{Method, Request, StatusCode, header};

use crate::connect;

const DEFAULT_PORT: u16 = 9644;
const MAX_REPLY_BYTES: u64 = 256 << 20;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Connection")]
pub(crate) struct Endpoint {
    /// A node's HTTP listener
    #[arg(long, global = true, value_name = "URL", default_value = "http://127.0.0.1:9644")]
    admin_url: String,
    /// A properties file of Kafka client settings, for the login and for TLS
    #[arg(long, global = true, value_name = "FILE")]
    command_config: Option<PathBuf>,
}

pub(crate) struct Api {
    url: String,
    /// What every path follows.
    root: String,
    agent: ureq::Agent,
    authorization: Option<String>,
}

/// What Klamm said to a request that it did not carry out.
#[derive(Debug, Deserialize)]
struct Refused {
    #[serde(skip)]
    status: StatusCode,
    #[serde(alias = "message")]
    reason: String,
}

impl std::fmt::Display for Refused {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.reason.trim_end().trim_end_matches('.'))
    }
}

impl std::error::Error for Refused {}

/// The status with which Klamm refused, if that is what an error is.
pub(crate) fn status(error: &anyhow::Error) -> Option<StatusCode> {
    error.downcast_ref::<Refused>().map(|refused| refused.status)
}

impl Endpoint {
    pub(crate) async fn api(&self) -> anyhow::Result<Api> {
        self.api_under("/admin/v2".into()).await
    }

    pub(crate) async fn api_under(&self, root: String) -> anyhow::Result<Api> {
        let url = base_url(&self.admin_url)?;
        let is_https = url.starts_with("https:");
        let (agent, authorization) =
            connect::http(self.command_config.as_deref(), is_https).await?;
        Ok(Api { url, root, agent, authorization })
    }
}

/// Reads a URL, `HOST:PORT` or `HOST`.
fn base_url(text: &str) -> anyhow::Result<String> {
    ensure!(!text.contains('@'), "--admin-url takes no login: put that in --command-config");
    let text = text.trim().trim_end_matches('/');
    match text.split_once("://").map(|(scheme, rest)| (scheme.to_lowercase(), rest)) {
        Some((scheme, rest)) if scheme == "http" || scheme == "https" => {
            Ok(format!("{scheme}://{}", rest.trim_end_matches("/admin/v2")))
        }
        Some(_) => bail!("{text:?} is not an HTTP listener's URL: write http://HOST:PORT"),
        None if text.contains(':') && !text.ends_with(']') => Ok(format!("http://{text}")),
        None => Ok(format!("http://{text}:{DEFAULT_PORT}")),
    }
}

impl Api {
    /// A `path` holds only names that were checked or escaped.
    pub(crate) fn get<T: DeserializeOwned>(&self, path: &str) -> anyhow::Result<T> {
        self.ask(Method::GET, path, &Value::Null)
    }

    pub(crate) fn ask<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: &Value,
    ) -> anyhow::Result<T> {
        let body = self.send(method, path, body)?;
        serde_json::from_str(&body).with_context(|| format!("cannot understand {}", self.url))
    }

    pub(crate) fn send(&self, method: Method, path: &str, body: &Value) -> anyhow::Result<String> {
        let url = &self.url;
        let mut request = Request::builder()
            .method(method)
            .uri(format!("{url}{}/{path}", self.root))
            .header(header::CONTENT_TYPE, "application/json");
        if let Some(authorization) = &self.authorization {
            request = request.header(header::AUTHORIZATION, authorization);
        }
        let sent = match body {
            Value::Null => request.body(()).map(|it| self.agent.run(it)),
            _ => request.body(body.to_string()).map(|it| self.agent.run(it)),
        };
        let failed = || format!("no answer from an HTTP listener at {url}");
        let mut response =
            sent.with_context(|| format!("{url:?} is not a URL"))?.with_context(failed)?;
        let (status, text) = (
            response.status(),
            response.body_mut().with_config().limit(MAX_REPLY_BYTES).read_to_string(),
        );
        let text = text.with_context(failed)?;
        match serde_json::from_str::<Refused>(&text) {
            _ if status.is_success() => Ok(text),
            _ if status == StatusCode::UNAUTHORIZED && self.authorization.is_none() => {
                bail!("{url} asks for a login: give one with --command-config")
            }
            Ok(refused) => Err(Refused { status, ..refused }.into()),
            Err(_) => {
                let line: String = text.lines().next().unwrap_or("").chars().take(200).collect();
                bail!("{url} answered {status}: {line}")
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_read_as_people_write_it() {
        for text in ["a", "a:9644", "HTTP://a:9644/", "http://a:9644/admin/v2/"] {
            assert_eq!(base_url(text).unwrap(), "http://a:9644");
        }
        assert_eq!(base_url("https://a/klamm").unwrap(), "https://a/klamm");
        assert!(base_url("SASL_SSL://a:9092").is_err());
        assert!(!base_url("http://u:secret@a").unwrap_err().to_string().contains("secret"));
    }
}
