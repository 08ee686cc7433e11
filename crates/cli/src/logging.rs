//! The broker's own log, on standard error.

use klamm_metadata::settings::{LogFormat, LogLevel};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

pub(crate) fn install(format: LogFormat, level: LogLevel) {
    let level = match level {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
        LogLevel::Debug => Level::DEBUG,
        LogLevel::Trace => Level::TRACE,
    };
    // openraft narrates every step of an election, even one with a single voter.
    let others = if level == Level::TRACE { Level::DEBUG } else { Level::ERROR };
    let filter = Targets::new().with_target("klamm", level).with_default(others);
    let lines =
        tracing_subscriber::fmt::layer().with_writer(std::io::stderr).log_internal_errors(false);
    let lines = match format {
        LogFormat::Text => lines.with_target(false).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    // Fails only if the program has a subscriber, which then gets the events.
    let _ = tracing::subscriber::set_global_default(
        tracing_subscriber::registry().with(lines).with(filter),
    );
}
