//! The options that say where the cluster is and how to talk to it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use java_properties::PropertiesIter;
use klamm_client::{Cluster, Options};
use klamm_metadata::settings::{ClientSecurity, Sources};
use klamm_security::{Dialer, HttpSource};

use crate::output::warn;

const DEFAULT_SERVER: &str = "127.0.0.1:9092";
const DEFAULT_PORT: u16 = 9092;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Connection")]
pub(crate) struct Connect {
    /// Brokers to start from, separated by commas [default: 127.0.0.1:9092]
    #[arg(short, long, global = true, value_name = "HOST:PORT")]
    bootstrap_server: Option<String>,
    /// A properties file of Kafka client settings, such as those of TLS and a login
    #[arg(long, global = true, value_name = "FILE")]
    command_config: Option<PathBuf>,
    /// The namespace to work in [default: that of the login]
    #[arg(long, global = true, value_name = "TENANT/NAMESPACE")]
    pub(crate) namespace: Option<String>,
    /// Those that the command has named as non-persistent.
    #[arg(skip)]
    pub(crate) memory_topics: Vec<String>,
    /// As Kafka's scripts do, it waits for a broker that is still starting.
    #[arg(skip)]
    pub(crate) is_patient: bool,
    /// The file's keys that the command reads for itself.
    #[arg(skip)]
    pub(crate) own_keys: &'static [&'static str],
}

#[derive(Default)]
struct ClientConfig {
    servers: Option<String>,
    options: Options,
    /// As they were given.
    security: BTreeMap<String, String>,
    ignored: Vec<String>,
}

impl Connect {
    pub(crate) async fn cluster(&self) -> anyhow::Result<Cluster> {
        self.cluster_with(|_| {}).await
    }

    /// `adjust` lets a command's own flags outrank the file.
    pub(crate) async fn cluster_with(
        &self,
        adjust: impl FnOnce(&mut Options),
    ) -> anyhow::Result<Cluster> {
        let (mut config, security) =
            ClientConfig::read(self.command_config.as_deref(), false, self.own_keys)?;
        config.options.security = Dialer::new(&security)?;
        config.options.namespace.clone_from(&self.namespace);
        adjust(&mut config.options);
        let servers = self.bootstrap_server.as_deref().or(config.servers.as_deref());
        let protocol = config.options.security.protocol();
        let servers = addresses(servers.unwrap_or(DEFAULT_SERVER), protocol, "--command-config")?;
        let cluster = Cluster::new(servers, config.options);
        // Otherwise an address that does not answer is most often a typing error.
        match self.is_patient {
            true => cluster.retry(|| cluster.any()).await?,
            false => cluster.any().await?,
        };
        self.check_memory_topics(&cluster).await?;
        Ok(cluster)
    }
}

/// For the HTTP listener: an agent with the file's stores, and its login as an `Authorization`
/// header. The agent uses no proxy, follows no redirect, and leaves the status to its caller.
pub(crate) async fn http(
    command_config: Option<&Path>,
    is_https: bool,
) -> anyhow::Result<(ureq::Agent, Option<String>)> {
    let (config, security) = ClientConfig::read(command_config, is_https, &[])?;
    let agent = klamm_security::http_config(security.tls.as_ref().filter(|_| is_https))?
        .proxy(None)
        .timeout_connect(Some(config.options.connect_timeout))
        .timeout_global(Some(config.options.retry_timeout));
    let authorization = match Dialer::new(&ClientSecurity { tls: None, ..security })?.credentials()
    {
        Some(credentials) => Some(credentials.http_authorization().await?.expose().to_owned()),
        None => None,
    };
    Ok((agent.build().into(), authorization))
}

/// For a link: a file's settings of security, with the contents of its stores in place of their paths.
pub(crate) fn for_brokers(path: &Path) -> anyhow::Result<BTreeMap<String, String>> {
    let (config, security) = ClientConfig::read(Some(path), false, &[])?;
    with_stores_as_text(config.security, &security)
}

/// As [`for_brokers`]. The file may be a serializer's, whose keys for the registry have a prefix.
pub(crate) fn for_registry(path: &Path) -> anyhow::Result<BTreeMap<String, String>> {
    let file = path.display().to_string();
    let text = std::fs::read(path).with_context(|| format!("cannot read {file}"))?;
    let mut settings = properties(&text).with_context(|| file.clone())?;
    let prefixed = settings.clone().into_iter();
    settings.extend(
        prefixed.filter_map(|(key, it)| Some((key.strip_prefix("schema.registry.")?.into(), it))),
    );
    let (login, mut sources) = (settings.remove_entry(HttpSource::LOGIN), Sources::default());
    settings.retain(|key, _| key.starts_with("ssl."));
    ensure!(
        login.is_some() || !settings.is_empty(),
        "{file} has no {} or ssl.*",
        HttpSource::LOGIN
    );
    settings.iter().for_each(|(key, value)| sources.set(key, value, &file));
    settings.extend(login);
    with_stores_as_text(settings, &ClientSecurity::load(&sources, true)?.0)
}

pub(crate) fn properties(text: &[u8]) -> anyhow::Result<BTreeMap<String, String>> {
    let mut properties = BTreeMap::new();
    // The parser's own decoding panics on a file that ends inside a character.
    let (text, ..) = encoding_rs::UTF_8.decode(text);
    let mut lines = PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8);
    lines.read_into(|key, value| {
        properties.insert(key.trim().to_lowercase(), value.trim().to_owned());
    })?;
    Ok(properties)
}

fn with_stores_as_text(
    mut settings: BTreeMap<String, String>,
    security: &ClientSecurity,
) -> anyhow::Result<BTreeMap<String, String>> {
    let is_of_store = |key: &str| {
        ["ssl.keystore.", "ssl.truststore.", "ssl.key."].iter().any(|it| key.starts_with(it))
    };
    settings.retain(|key, _| !is_of_store(key));
    let stores = security.tls.as_ref().map(klamm_security::stores_as_text).transpose()?;
    settings.extend(stores.into_iter().flatten().map(|(key, text)| (key.to_owned(), text)));
    Ok(settings)
}

impl ClientConfig {
    /// With `needs_tls` the `ssl.*` settings count, whatever `security.protocol` is.
    fn read(
        path: Option<&Path>,
        needs_tls: bool,
        own_keys: &[&str],
    ) -> anyhow::Result<(Self, ClientSecurity)> {
        let (mut config, mut sources) = (Self::default(), Sources::default());
        if let Some(path) = path {
            let file = path.display().to_string();
            let text = std::fs::read(path).with_context(|| format!("cannot read {file}"))?;
            config = Self::parse(&text).with_context(|| file.clone())?;
            config.ignored.retain(|key| !own_keys.contains(&key.as_str()));
            config.security.iter().for_each(|(key, value)| sources.set(key, value, &file));
        }
        let (security, warnings) = ClientSecurity::load(&sources, needs_tls)?;
        warnings.iter().for_each(|warning| warn(format_args!("{warning}")));
        if let Some(path) = path.filter(|_| !config.ignored.is_empty()) {
            warn(format_args!("{}: no effect here: {}", path.display(), config.ignored.join(", ")));
        }
        Ok((config, security))
    }

    fn parse(text: &[u8]) -> anyhow::Result<Self> {
        let mut config = Self::default();
        for (key, value) in properties(text)? {
            let options = &mut config.options;
            let milliseconds = || {
                let parsed = value.parse::<u32>().map(|ms| Duration::from_millis(ms.into()));
                parsed
                    .ok()
                    .with_context(|| format!("{key} is {value:?}, not a count of milliseconds"))
            };
            match key.as_str() {
                "bootstrap.servers" => config.servers = Some(value),
                "client.id" => options.client_id = value,
                "request.timeout.ms" => options.request_timeout = milliseconds()?,
                "default.api.timeout.ms" => options.retry_timeout = milliseconds()?,
                "socket.connection.setup.timeout.ms" => options.connect_timeout = milliseconds()?,
                _ if ClientSecurity::covers(&key) => drop(config.security.insert(key, value)),
                "isolation.level" => {
                    config.options.read_committed = value.eq_ignore_ascii_case("read_committed");
                    ensure!(
                        config.options.read_committed
                            || value.eq_ignore_ascii_case("read_uncommitted"),
                        "isolation.level is {value:?}, not read_committed or read_uncommitted"
                    );
                }
                _ => config.ignored.push(key),
            }
        }
        Ok(config)
    }
}

/// Reads a list of `HOST`, `HOST:PORT` or `PROTOCOL://HOST:PORT`. `option` is the one whose file sets
/// the protocol.
pub(crate) fn addresses(list: &str, protocol: &str, option: &str) -> anyhow::Result<Vec<String>> {
    let address = |entry: &str| {
        let (scheme, address) = entry.split_once("://").unwrap_or((protocol, entry));
        if !scheme.eq_ignore_ascii_case(protocol) {
            bail!("cannot use {entry:?}: security.protocol is {protocol} (see {option})");
        }
        match address.rsplit_once(':').filter(|_| !address.ends_with(']')) {
            None => Ok(format!("{address}:{DEFAULT_PORT}")),
            Some((host, port)) if !host.is_empty() && port.parse::<u16>().is_ok() => {
                Ok(address.to_owned())
            }
            Some(_) => bail!("{entry:?} is not a broker's address: write HOST:PORT"),
        }
    };
    list.split(',').map(str::trim).filter(|entry| !entry.is_empty()).map(address).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_read_as_people_write_them() {
        let found = addresses("a, PLAINTEXT://b:1,[::1],[::1]:2,", "PLAINTEXT", "--file").unwrap();
        assert_eq!(found, ["a:9092", "b:1", "[::1]:9092", "[::1]:2"]);
        for bad in ["a:port", ":1", "a:70000", "SASL_SSL://a:1"] {
            assert!(addresses(bad, "PLAINTEXT", "--file").unwrap_err().to_string().contains(bad));
        }
        let refusal = addresses("SSL://a", "PLAINTEXT", "--file").unwrap_err();
        assert!(refusal.to_string().ends_with("(see --file)"));
    }

    #[test]
    fn a_file_may_end_in_a_latin_1_letter() {
        let config = ClientConfig::parse(b"client.id=a\n# caf\xe9").unwrap();
        assert_eq!(config.options.client_id, "a");
    }

    #[test]
    fn a_file_saved_on_windows_reads_like_a_clean_one() {
        let text = "\u{feff}Client.Id = bücher \r\n\r\n# note\r\nrequest.timeout.ms: 5\r\nacks=1";
        let config = ClientConfig::parse(text.as_bytes()).unwrap();
        assert_eq!(config.options.client_id, "bücher");
        assert_eq!(config.options.request_timeout, Duration::from_millis(5));
        assert_eq!(config.ignored, ["acks"]);
    }
}
