//! The broker's own log, on standard error.

use std::sync::Arc;

use klamm_engine::Engine;
use klamm_metadata::settings::{LogFormat, LogLevel};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Registry, reload};

pub(crate) struct Log(reload::Handle<Targets, Registry>);

fn filter(level: LogLevel) -> Targets {
    let level = match level {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
        LogLevel::Debug => Level::DEBUG,
        LogLevel::Trace => Level::TRACE,
    };
    // openraft narrates every step of an election, even one with a single voter.
    let others = if level == Level::TRACE { Level::DEBUG } else { Level::ERROR };
    Targets::new().with_target("klamm", level).with_default(others)
}

impl Log {
    /// `None` if the program has a subscriber, which then gets the events.
    pub(crate) fn install(format: LogFormat, level: LogLevel) -> Option<Self> {
        let (filter, handle) = reload::Layer::new(filter(level));
        let lines = tracing_subscriber::fmt::layer()
            .with_writer(std::io::stderr)
            .log_internal_errors(false);
        let lines = match format {
            LogFormat::Text => lines.with_target(false).boxed(),
            LogFormat::Json => lines.json().flatten_event(true).boxed(),
        };
        let subscriber = tracing_subscriber::registry().with(filter).with(lines);
        tracing::subscriber::set_global_default(subscriber).ok().map(|()| Self(handle))
    }

    /// Keeps to `klamm.log.level` as it changes.
    pub(crate) async fn follow(self, engine: Arc<Engine>) {
        let (mut images, mut level) = (engine.quorum().watch(), engine.settings().log_level);
        images.mark_changed();
        while images.changed().await.is_ok() {
            let wanted = engine.live_settings().log_level;
            if std::mem::replace(&mut level, wanted) != wanted
                && self.0.reload(filter(level)).is_ok()
            {
                tracing::info!("the log level is now {level:?}");
            }
        }
    }
}
