mod serve;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;

/// A message broker that speaks Apache Kafka's protocol
#[derive(Debug, Parser)]
#[command(name = "klamm", version)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Run a broker (the default)
    Serve(serve::Serve),
    #[command(flatten)]
    Tool(Box<klamm_tools::Command>),
}

fn main() -> ExitCode {
    let script = klamm_tools::Command::of_kafka_script().map(|it| Command::Tool(it.into()));
    let outcome = match script.or_else(|| Cli::parse().command) {
        None => serve::Serve::default().run(),
        Some(Command::Serve(serve)) => serve.run(),
        Some(Command::Tool(tool)) => tool.run(),
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    // There is nowhere left to report that standard error is closed.
    let _ = writeln!(io::stderr(), "error: {}", klamm_tools::printable(&format!("{error:#}")));
    ExitCode::FAILURE
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn no_options_clash() {
        super::Cli::command().debug_assert();
    }
}
