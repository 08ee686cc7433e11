//! The real binary, as a child process.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread::JoinHandle;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

/// `klamm`, out of reach of the developer's own `KAFKA_*` variables.
pub(crate) fn klamm() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_klamm"));
    command.env_clear().stdin(Stdio::null());
    command
}

/// `klamm serve` on free ports, with a log that a program can read.
pub(crate) fn serve(data: &Path, overrides: &[&str]) -> Command {
    let mut command = klamm();
    command.arg("serve").env("KAFKA_LOG_DIRS", data);
    let usual =
        ["listeners=PLAINTEXT://127.0.0.1:0", "klamm.http.listener=", "klamm.log.format=json"];
    command.args(usual.iter().chain(overrides).flat_map(|setting| ["--override", setting]));
    command
}

pub(crate) struct Running {
    pub(crate) child: Child,
    pub(crate) address: String,
    log: Option<JoinHandle<Vec<Value>>>,
}

impl Running {
    pub(crate) fn start(command: &mut Command) -> Self {
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
        let mut events = lines.map(|line| serde_json::from_str::<Value>(&line).expect(&line));
        let mut log = Vec::new();
        let ready = events
            .by_ref()
            .inspect(|event| log.push(event.clone()))
            .find(|event| event["message"] == "Klamm is ready");
        let address = ready.unwrap_or_else(|| panic!("{log:?}"))["kafka"].as_str().unwrap().into();
        let log = std::thread::spawn(move || log.into_iter().chain(events).collect());
        Self { child, address, log: Some(log) }
    }

    /// Returns how it ended, and everything it logged.
    pub(crate) fn end(mut self, signal: Signal) -> (ExitStatus, Vec<Value>) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
        (self.child.wait().unwrap(), self.log.take().unwrap().join().unwrap())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
