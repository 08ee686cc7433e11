//! Gathers a broker's settings.

use std::path::PathBuf;

use klamm_metadata::NodeSettings;
use klamm_metadata::settings::Sources;

use crate::logging::Log;
use crate::node::Running;
use crate::{Broker, Error};

const EPHEMERAL: [(&str, &str); 5] = [
    ("listeners", "PLAINTEXT://127.0.0.1:0"),
    ("advertised.listeners", ""),
    ("klamm.http.listener", "127.0.0.1:0"),
    ("klamm.durability", "os"),
    ("group.initial.rebalance.delay.ms", "0"),
];

/// Of two values for a setting, [`Builder::set`] wins, then [`Builder::ephemeral`], then the
/// environment, then the file.
#[derive(Clone, Default)]
#[must_use]
pub struct Builder {
    file: Option<PathBuf>,
    reads_environment: bool,
    is_ephemeral: bool,
    is_in_container: bool,
    overrides: Vec<(String, String)>,
    logs: bool,
}

/// It leaves out the settings, which may hold secrets.
impl std::fmt::Debug for Builder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Builder").field("file", &self.file).finish_non_exhaustive()
    }
}

impl Builder {
    /// Reads a Java properties file, such as Kafka's `server.properties`.
    pub fn file(self, path: impl Into<PathBuf>) -> Self {
        Self { file: Some(path.into()), ..self }
    }

    /// Reads the `KAFKA_*` variables.
    pub fn environment(self) -> Self {
        Self { reads_environment: true, ..self }
    }

    /// Free ports on 127.0.0.1, no syncs, no rebalance delay, and a temporary folder that goes with
    /// the broker.
    pub fn ephemeral(self) -> Self {
        Self { is_ephemeral: true, ..self }
    }

    /// What is left unset is as in Kafka's images, and within the cgroup's memory.
    pub fn container(self) -> Self {
        Self { is_in_container: true, ..self }
    }

    pub fn set(mut self, key: impl Into<String>, value: impl ToString) -> Self {
        self.overrides.push((key.into(), value.to_string()));
        self
    }

    /// Logs to standard error as the `klamm.log.*` settings say, unless the program already has a
    /// `tracing` subscriber.
    pub fn log_to_stderr(self) -> Self {
        Self { logs: true, ..self }
    }

    /// Returns once the broker serves clients.
    pub fn start(self) -> Result<Broker, Error> {
        let (mut settings, warnings) = NodeSettings::load(&self.sources()?).map_err(Error::new)?;
        let log =
            self.logs.then(|| Log::install(settings.log_format, settings.log_level)).flatten();
        warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        let temporary =
            self.is_ephemeral.then(|| tempfile::Builder::new().prefix("klamm-").tempdir());
        let temporary = temporary.transpose().map_err(|cause| {
            Error::new(format!(
                "cannot make a temporary folder: {cause}; set TMPDIR to a writable one"
            ))
        })?;
        if let Some(folder) = &temporary {
            settings.data_dir = folder.path().into();
        }
        Running::start(settings, temporary, log, self.is_in_container).map(Broker)
    }

    fn sources(&self) -> Result<Sources, Error> {
        let mut sources = Sources::default();
        if let Some(path) = &self.file {
            let text = std::fs::read(path).map_err(|cause| {
                Error::new(format!("cannot read the settings file {}: {cause}", path.display()))
            })?;
            sources.add_properties(path.display(), &text).map_err(Error::new)?;
        }
        if self.reads_environment {
            sources.add_environment(variables());
        }
        if self.is_ephemeral {
            EPHEMERAL.iter().for_each(|(key, value)| sources.set(key, value, "ephemeral mode"));
            if let Some((key, _)) =
                self.overrides.iter().find(|(key, _)| matches!(&**key, "log.dir" | "log.dirs"))
            {
                return Err(Error::new(format!(
                    "an ephemeral broker keeps no data; leave {key} out"
                )));
            }
        }
        self.overrides.iter().for_each(|(key, value)| sources.set(key, value, "an override"));
        if self.is_in_container {
            sources.add_container_defaults(&variables().collect(), memory_limit());
        }
        Ok(sources)
    }
}

fn variables() -> impl Iterator<Item = (String, String)> {
    let text = |raw: std::ffi::OsString| raw.to_string_lossy().into_owned();
    std::env::vars_os().map(move |(name, value)| (text(name), text(value)))
}

/// A container sees its own cgroup at the root, of either version.
fn memory_limit() -> Option<u64> {
    ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"]
        .into_iter()
        .find_map(|path| std::fs::read_to_string(path).ok()?.trim().parse().ok())
}
