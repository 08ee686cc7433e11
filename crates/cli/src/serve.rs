//! `klamm serve`: runs a broker until it is told to stop.

use std::io::Write;
use std::path::PathBuf;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result};
use klamm::Broker;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

/// A start that ends within this time of a signal is followed by a clean shutdown.
const START_GRACE: Duration = Duration::from_secs(2);

#[derive(Debug, Default, clap::Args)]
pub(crate) struct Serve {
    /// A Java properties file, such as Kafka's server.properties
    file: Option<PathBuf>,
    /// A setting that wins over the file and the KAFKA_* variables
    #[arg(long = "override", value_name = "KEY=VALUE", value_parser = klamm_tools::key_value)]
    overrides: Vec<(String, String)>,
    /// For tests: free ports, a temporary folder, no syncs and no rebalance delay. Prints the
    /// addresses as one JSON line
    #[arg(long)]
    ephemeral: bool,
    /// Take the defaults of Kafka's images: every interface, /var/lib/kafka/data and CLUSTER_ID
    #[arg(long, conflicts_with = "ephemeral")]
    container: bool,
}

impl Serve {
    pub(crate) fn run(self) -> Result<()> {
        raise_file_limit();
        // Listening begins before the start, so that an early signal is not lost.
        let signals = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let listen =
            |kind| signals.block_on(async { signal(kind) }).context("cannot listen for signals");
        let (mut terminate, mut interrupt) =
            (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);

        let mut builder = Broker::builder().environment().log_to_stderr();
        if let Some(file) = self.file {
            builder = builder.file(file);
        }
        if self.container {
            builder = builder.container();
        }
        if self.ephemeral {
            builder = builder.ephemeral();
        }
        let builder = self.overrides.into_iter().fold(builder, |b, (key, value)| b.set(key, value));
        let mut told_to_stop = pin!(async {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
        });
        let (started, mut start) = tokio::sync::oneshot::channel();
        std::thread::spawn(move || started.send(builder.start()).is_ok());
        let outcome = signals.block_on(async {
            tokio::select! {
                outcome = &mut start => Some(outcome),
                () = &mut told_to_stop => None,
            }
        });
        let Some(outcome) = outcome else {
            // A node may wait for its quorum for ever. It has served nobody then, and can just end.
            let late = signals.block_on(async { tokio::time::timeout(START_GRACE, start).await });
            return late.map_or(Ok(()), |outcome| Ok(outcome??.shutdown()?));
        };
        let broker = outcome.context("the broker panicked")??;
        if self.ephemeral {
            let addresses = serde_json::json!({
                "bootstrap_server": broker.bootstrap_server(),
                "http": broker.http_url(),
                "pulsar": broker.pulsar_url(),
                "data_dir": broker.data_dir().display().to_string(),
            });
            writeln!(std::io::stdout(), "{addresses}").context("cannot print the addresses")?;
        }

        signals.block_on(told_to_stop);
        Ok(broker.shutdown()?)
    }
}

/// The usual soft limit of 1,024 would cap connections far below what the machine allows.
fn raise_file_limit() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    // macOS reports no hard limit, and yet refuses more than this.
    let wanted = maximum.unwrap_or(10_240);
    if current.is_some_and(|current| current < wanted) {
        // The broker works within whichever limit it gets.
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum });
    }
}
