//! The options that every command which makes or changes a link has.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::connect;

#[derive(Debug, clap::Args)]
pub(super) struct Options {
    /// Names or regular expressions of topics, separated by commas
    #[arg(long, value_name = "PATTERN")]
    topics: Option<String>,
    /// Topics to leave out
    #[arg(long, value_name = "PATTERN")]
    exclude: Option<String>,
    /// The most that each broker fetches in a second, such as 10M; 0 for no limit
    #[arg(long, value_name = "BYTES", value_parser = rate)]
    throttle: Option<u64>,
    /// A properties file of Kafka client settings, for TLS and the login at the source
    #[arg(long, value_name = "FILE")]
    source_config: Option<PathBuf>,
    /// A schema registry whose schemas a mirror brings along, under the same ids; '' for none
    #[arg(long, value_name = "URL")]
    source_registry: Option<String>,
    /// A properties file with that registry's basic.auth.user.info and ssl.* settings
    #[arg(long, value_name = "FILE", requires = "source_registry")]
    source_registry_config: Option<PathBuf>,
}

impl Options {
    pub(super) fn body(&self, source: Option<&String>) -> anyhow::Result<Value> {
        let client = self.source_config.as_deref().map(connect::for_brokers).transpose()?;
        let protocol = client.as_ref().and_then(|it| it.get("security.protocol"));
        let protocol = protocol.map_or("PLAINTEXT", String::as_str);
        let source = source.map(|list| connect::addresses(list, protocol, "--source-config"));
        let registry_client = self.source_registry_config.as_deref().map(connect::for_registry);
        Ok(json!({
            "source": source.transpose()?,
            "topics": self.topics,
            "exclude": self.exclude,
            "throttle": self.throttle,
            "client": client,
            "sourceRegistry": self.source_registry,
            "sourceRegistryClient": registry_client.transpose()?,
        }))
    }
}

fn rate(text: &str) -> Result<u64, String> {
    let size = text.trim().trim_end_matches("/s").parse::<bytesize::ByteSize>();
    size.map(|size| size.as_u64())
        .map_err(|_| "write bytes a second, such as 500000, 10M or 8MiB".into())
}
