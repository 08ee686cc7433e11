//! The audit log: a line of JSON for each login, refusal and administrative change.
//!
//! Changes have a file of their own and are never left out, so that no flood of failed logins can
//! push them out of the log. A thread writes, so that no request waits for the disk.

use std::fs::{self, File};
use std::io::{self, Write};
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant, SystemTime};

use klamm_metadata::Operation;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::{Resource, Session};

const FILES: [&str; 2] = ["access.log", "changes.log"];
const ACCESS: usize = 0;
const CHANGES: usize = 1;
const OLDER_FILES: u32 = 4;
/// Logins and refusals in a second: of one connection, and of all.
const SESSION_LINES: u32 = 100;
const ACCESS_LINES: u32 = 5_000;
/// More logins and refusals than this do not wait for a stalled disk.
const MAX_WAITING_LINES: usize = 20_000;
/// What a client chose is cut to this length.
const MAX_TEXT_BYTES: usize = 300;

/// How a login was attempted.
#[derive(Clone, Copy, Debug)]
pub struct Attempt<'a> {
    /// As the client spelled it. Empty if it did not get so far.
    pub login: &'a str,
    /// A SASL mechanism's name, or a word such as `certificate`.
    pub how: &'a str,
    pub listener: &'a str,
    pub host: IpAddr,
}

/// Counts the lines of the current second.
#[derive(Debug, Default)]
pub(crate) struct Allowance(Mutex<Option<(Instant, u32)>>);

impl Allowance {
    fn take(&self, per_second: u32) -> bool {
        let mut window = self.0.lock();
        window.take_if(|(began, _)| began.elapsed() >= Duration::from_secs(1));
        let (_, lines) = window.get_or_insert_with(|| (Instant::now(), 0));
        *lines = lines.saturating_add(1);
        *lines <= per_second
    }
}

type Line = (usize, Value);

/// The default one writes nothing.
#[derive(Default)]
pub struct Audit {
    writer: Mutex<Option<(Sender<Line>, JoinHandle<()>)>>,
    waiting: Arc<AtomicUsize>,
    allowance: Allowance,
    /// Since the last line of the access log.
    left_out: AtomicU64,
}

impl Audit {
    pub fn open(dir: &Path, file_bytes: u64) -> io::Result<Self> {
        fs::create_dir_all(dir)?;
        let [access, changes] = FILES.map(|name| Rotated::open(dir.join(name), file_bytes));
        let (files, audit) = ([access?, changes?], Self::default());
        let ((lines, queue), waiting) = (mpsc::channel(), Arc::clone(&audit.waiting));
        let thread = std::thread::Builder::new().name("audit".into());
        *audit.writer.lock() = Some((lines, thread.spawn(move || write(files, &queue, &waiting))?));
        Ok(audit)
    }

    /// Waits until every line has been written.
    pub fn close(&self) {
        self.own_up();
        let writer = self.writer.lock().take();
        if let Some((lines, thread)) = writer {
            drop(lines);
            // A thread that panicked has already said so.
            let _ = thread.join();
        }
    }

    pub fn logged_in(&self, session: &Session, attempt: Attempt<'_>) {
        let Attempt { how, listener, .. } = attempt;
        self.access(true, || {
            about(session, "login", json!({"how": cut(how), "listener": listener}))
        });
    }

    pub fn login_failed(&self, attempt: Attempt<'_>, reason: &str) {
        let Attempt { login, how, listener, host } = attempt;
        self.access(true, || {
            json!({
                "event": "login_failed", "login": cut(login), "how": cut(how), "listener": listener,
                "host": host.to_canonical(), "reason": cut(reason),
            })
        });
    }

    /// It has gone to another namespace than that of its login.
    pub fn entered(&self, session: &Session) {
        self.access(true, || about(session, "entered", json!({})));
    }

    pub fn denied(&self, session: &Session, operation: Operation, resource: Resource<'_>) {
        let (kind, name) = resource.kind_and_name();
        self.denied_other(session, operation, &format!("{kind:?}"), name);
    }

    /// For what ACLs have no name for: a tenant or a namespace.
    pub fn denied_other(&self, session: &Session, operation: Operation, kind: &str, name: &str) {
        let details = || json!({"operation": operation, "resource": kind, "name": cut(name)});
        let is_due = session.audit_allowance.take(SESSION_LINES);
        self.access(is_due, || about(session, "denied", details()));
    }

    pub fn changed(&self, session: &Session, summary: &str) {
        self.send(CHANGES, about(session, "change", json!({"change": summary})));
    }

    fn access(&self, is_due: bool, line: impl FnOnce() -> Value) {
        let has_room = self.waiting.load(Relaxed) < MAX_WAITING_LINES;
        if !(is_due && has_room && self.allowance.take(ACCESS_LINES)) {
            self.left_out.fetch_add(1, Relaxed);
            return;
        }
        self.own_up();
        self.send(ACCESS, line());
    }

    fn own_up(&self) {
        if let lines @ 1.. = self.left_out.swap(0, Relaxed) {
            self.send(ACCESS, json!({"event": "left_out", "lines": lines}));
        }
    }

    fn send(&self, file: usize, mut line: Value) {
        if let Some((lines, _)) = &*self.writer.lock() {
            line["time"] = humantime::format_rfc3339_millis(SystemTime::now()).to_string().into();
            self.waiting.fetch_add(1, Relaxed);
            let _ = lines.send((file, line));
        }
    }
}

fn about(session: &Session, event: &str, mut line: Value) -> Value {
    line["event"] = event.into();
    line["user"] = cut(&session.user().to_string()).into();
    line["namespace"] = session.namespace().as_str().into();
    line["host"] = session.host().to_string().into();
    line
}

fn cut(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_TEXT_BYTES)]
}

fn write(mut files: [Rotated; 2], queue: &Receiver<Line>, waiting: &AtomicUsize) {
    let mut is_failing = false;
    for (file, line) in queue {
        let file = &mut files[file];
        let result = file.append(format!("{line}\n").as_bytes());
        if let Some(error) = result.as_ref().err().filter(|_| !is_failing) {
            tracing::error!(
                "lines of the audit log {} are being lost: {error}",
                file.path.display()
            );
        }
        is_failing = result.is_err();
        waiting.fetch_sub(1, Relaxed);
    }
}

/// A file that becomes `name.1` when it is full, which pushes the older ones along.
struct Rotated {
    path: PathBuf,
    file: File,
    limit: u64,
}

impl Rotated {
    fn open(path: PathBuf, limit: u64) -> io::Result<Self> {
        Ok(Self { file: File::options().create(true).append(true).open(&path)?, path, limit })
    }

    fn append(&mut self, line: &[u8]) -> io::Result<()> {
        if self.file.metadata()?.len() >= self.limit {
            let older = |age: u32| self.path.with_added_extension(age.to_string());
            for age in (0..OLDER_FILES).rev() {
                let from = if age == 0 { self.path.clone() } else { older(age) };
                if from.exists() {
                    fs::rename(from, older(age + 1))?;
                }
            }
            *self = Self::open(self.path.clone(), self.limit)?;
        }
        let whole = self.file.metadata()?.len();
        // A full disk must not leave half a line for the next to run into.
        self.file.write_all(line).inspect_err(|_| _ = self.file.set_len(whole))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_login_of_a_flood_is_written_or_counted() {
        let folder = tempfile::tempdir().unwrap();
        let audit = Audit::open(folder.path(), u64::MAX).unwrap();
        let host = [127, 0, 0, 1].into();
        let attempt = Attempt { login: "eve", how: "PLAIN", listener: "OUT", host };
        let mut attempts = 0;
        while audit.left_out.load(Relaxed) < 10 {
            audit.login_failed(attempt, "the password is wrong");
            attempts += 1;
        }
        audit.close();

        let log = fs::read_to_string(folder.path().join("access.log")).unwrap();
        let lines = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        assert_eq!(lines.map(|line| line["lines"].as_u64().unwrap_or(1)).sum::<u64>(), attempts);
    }
}
