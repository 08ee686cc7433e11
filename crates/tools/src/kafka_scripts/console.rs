//! `kafka-console-producer` and `kafka-console-consumer`.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, ensure};

use super::{Options, Server};
use crate::consume::{self, Console};
use crate::output::warn;
use crate::{connect, produce};

#[derive(Debug, clap::Args)]
pub(super) struct Producer {
    #[arg(long)]
    topic: String,
    /// parse.key, key.separator or null.marker
    #[arg(long, alias = "property", value_name = "KEY=VALUE", value_parser = crate::key_value)]
    reader_property: Vec<(String, String)>,
    /// acks or compression.type
    #[arg(long, alias = "producer-property", value_name = "KEY=VALUE", value_parser = crate::key_value)]
    command_property: Vec<(String, String)>,
    #[arg(long, allow_hyphen_values = true)]
    request_required_acks: Option<String>,
    #[arg(long, num_args = 0..=1, default_missing_value = "gzip")]
    compression_codec: Option<String>,
    /// Records always keep their order, and a failure is reported
    #[arg(long)]
    sync: bool,
    #[command(flatten)]
    server: Server,
}

#[derive(Debug, clap::Args)]
pub(super) struct Consumer {
    #[arg(long)]
    topic: String,
    #[arg(long)]
    from_beginning: bool,
    #[arg(long)]
    group: Option<String>,
    #[arg(long)]
    partition: Option<i32>,
    /// earliest, latest or a number
    #[arg(long, requires = "partition", conflicts_with = "from_beginning")]
    offset: Option<String>,
    #[arg(long)]
    max_messages: Option<u64>,
    /// Stop once no record has come for so long
    #[arg(long)]
    timeout_ms: Option<u64>,
    #[arg(long, value_parser = ISOLATION_LEVELS)]
    isolation_level: Option<String>,
    /// print.key, .value, .timestamp, .partition, .offset or .headers, key.separator or null.literal
    #[arg(long, alias = "property", value_name = "KEY=VALUE", value_parser = crate::key_value)]
    formatter_property: Vec<(String, String)>,
    /// group.id, auto.offset.reset, enable.auto.commit or isolation.level
    #[arg(long, alias = "consumer-property", value_name = "KEY=VALUE", value_parser = crate::key_value)]
    command_property: Vec<(String, String)>,
    #[command(flatten)]
    server: Server,
}

const CONSUMER_KEYS: &[&str] =
    &["auto.offset.reset", "enable.auto.commit", "group.id", "isolation.level"];
const ISOLATION_LEVELS: [&str; 2] = ["read_committed", "read_uncommitted"];

struct Properties(BTreeMap<String, String>);

impl Properties {
    fn new(pairs: Vec<(String, String)>) -> Self {
        Self(pairs.into_iter().collect())
    }

    fn take(&mut self, key: &str) -> Option<String> {
        self.0.remove(key)
    }

    fn is_on(&mut self, key: &str) -> Option<bool> {
        self.take(key).map(|it| it.trim().eq_ignore_ascii_case("true"))
    }

    /// In lower case. Another value is refused, since the default in its place would read other records.
    fn one_of(&mut self, key: &str, values: [&str; 2]) -> anyhow::Result<Option<String>> {
        let Some(given) = self.take(key) else { return Ok(None) };
        let value = given.trim().to_lowercase();
        let is_known = values.contains(&value.as_str());
        ensure!(is_known, "{key} is {given:?}, not {}", values.join(" or "));
        Ok(Some(value))
    }

    fn left(&self) -> String {
        Vec::from_iter(self.0.keys().map(String::as_str)).join(", ")
    }

    /// For those that would change what is written or printed.
    fn refuse_the_rest(self) -> anyhow::Result<()> {
        ensure!(self.0.is_empty(), "Klamm's console tools lack the property {}", self.left());
        Ok(())
    }

    fn ignore_the_rest(self) {
        if !self.0.is_empty() {
            warn(format_args!("no effect here: {}; see --command-config", self.left()));
        }
    }
}

impl Producer {
    pub(super) async fn run(self) -> anyhow::Result<()> {
        let [mut reader, mut client] =
            [self.reader_property, self.command_property].map(Properties::new);
        let separator = reader.take("key.separator").unwrap_or("\t".into());
        let options = Options::default()
            .with("key-separator", (reader.is_on("parse.key") == Some(true)).then_some(separator))
            .with("null-marker", reader.take("null.marker"))
            .with("acks", self.request_required_acks.or(client.take("acks")))
            .with("compression", self.compression_codec.or(client.take("compression.type")))
            .flag("keep-blank", true)
            .flag("raw", true);
        reader.refuse_the_rest()?;
        client.ignore_the_rest();
        let mut args: produce::Args = options.parse(Some(&self.topic));
        args.connect = self.server.connect();
        produce::run(args).await
    }
}

impl Consumer {
    pub(super) async fn run(self) -> anyhow::Result<()> {
        let [mut format, mut client] =
            [self.formatter_property, self.command_property].map(Properties::new);
        if let Some(file) = &self.server.command_config {
            let text = std::fs::read(file).with_context(|| format!("cannot read {file}"))?;
            let mut in_file = connect::properties(&text).with_context(|| file.clone())?;
            in_file.retain(|key, _| CONSUMER_KEYS.contains(&key.as_str()));
            in_file.append(&mut client.0);
            client.0 = in_file;
        }
        let commits = client.is_on("enable.auto.commit") != Some(false);
        let offset = self.offset.map(|it| it.to_lowercase());
        let reset = client.one_of("auto.offset.reset", ["earliest", "latest"])?;
        let is_from_start = offset.as_ref().or(reset.as_ref()).is_some_and(|it| it == "earliest");
        let isolation =
            self.isolation_level.or(client.one_of("isolation.level", ISOLATION_LEVELS)?);
        let options = Options::default()
            .flag("from-beginning", self.from_beginning || is_from_start)
            .with("offset", offset.filter(|it| !matches!(&**it, "earliest" | "latest")))
            .with("group", self.group.or(client.take("group.id")))
            .with("partition", self.partition)
            .with("max-messages", self.max_messages)
            .flag("read-committed", isolation.is_some_and(|it| it == "read_committed"))
            .with("null-marker", format.take("null.literal"))
            .flag("raw", true);
        let mut args: consume::Args = options.parse(Some(&self.topic));
        let mut prints = |field: &str| format.is_on(&format!("print.{field}"));
        let [timestamp, partition, offset, headers, key] =
            ["timestamp", "partition", "offset", "headers", "key"]
                .map(|it| prints(it) == Some(true));
        let value = prints("value") != Some(false);
        let separator = format.take("key.separator").unwrap_or("\t".into());
        format.refuse_the_rest()?;
        client.ignore_the_rest();

        args.connect = self.server.connect();
        args.connect.own_keys = CONSUMER_KEYS;
        let patience = self.timeout_ms.map(Duration::from_millis);
        args.console = Some(Console {
            timestamp,
            partition,
            offset,
            headers,
            key,
            value,
            separator,
            patience,
            commits,
        });
        consume::run(args).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_choice_is_read_in_any_case_and_an_unknown_one_is_refused() {
        let read = |value: &str| {
            let mut given = Properties::new(vec![("isolation.level".into(), value.into())]);
            given.one_of("isolation.level", ISOLATION_LEVELS)
        };
        assert_eq!(read("READ_COMMITTED ").unwrap().as_deref(), Some("read_committed"));
        assert_eq!(
            read("committed").unwrap_err().to_string(),
            r#"isolation.level is "committed", not read_committed or read_uncommitted"#
        );
    }
}
