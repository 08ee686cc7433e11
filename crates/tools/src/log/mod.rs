//! `klamm log`.

mod dump;
mod repair;

use std::path::PathBuf;

use crate::output::Output;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    output: Output,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Print each batch of segment files, and fail if one is damaged
    Dump {
        /// Segment files, or folders to look for them in
        #[arg(required = true)]
        paths: Vec<PathBuf>,
        /// Print the records too
        #[arg(long)]
        records: bool,
    },
    /// Read every log of a node, which may be running, and fail if one is damaged
    Verify {
        /// The node's log.dirs
        data_dir: PathBuf,
    },
    /// Say what a repair of a stopped node would lose, or with --execute make it
    Repair {
        /// The node's log.dirs
        data_dir: PathBuf,
        #[arg(long)]
        execute: bool,
        /// Repair a log here even if another replica was last known to have all of it
        #[arg(long)]
        ignore_replicas: bool,
    },
}

pub(crate) fn run(Args { action, output }: Args) -> anyhow::Result<()> {
    match action {
        Action::Dump { paths, records } => dump::run(&paths, records, output),
        Action::Verify { data_dir } => repair::verify(&data_dir, output),
        Action::Repair { data_dir, execute, ignore_replicas } => {
            repair::repair(&data_dir, execute, ignore_replicas, output)
        }
    }
}
