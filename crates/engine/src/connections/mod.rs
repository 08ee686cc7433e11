//! What every listener for clients needs, whatever its protocol: a port, the limits on connections and
//! on their memory, a login, size-prefixed frames in, and bytes out.

mod accept;
mod bind;
mod entrance;
mod hangup;
mod inbox;
mod seats;
mod sending;

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use klamm_metadata::NodeSettings;
use metrics::{Gauge, with_local_recorder};
use parking_lot::Mutex;

pub use self::accept::{Acceptors, Arrival, Threads};
pub use self::bind::{BindError, ListenError, bind, bind_for_clients, machine_name};
pub use self::entrance::{Credential, Entrance, LoginRefusal};
pub use self::hangup::Hangup;
pub use self::inbox::Inbox;
use self::inbox::RequestMemory;
use self::seats::Seats;
pub use self::sending::unless_full;
use crate::{Engine, Meters, StorageError};

const CONNECTIONS: &str = "klamm_connections";
const HANGUPS: &str = "klamm_connections_dropped_total";

/// What the connections of all listeners share.
pub(crate) struct Connections {
    seats: Seats,
    request_memory: RequestMemory,
    open: Gauge,
    hangup_lines: LineLimit,
    disk_lines: LineLimit,
}

impl Connections {
    pub(crate) fn new(settings: &NodeSettings, meters: &Meters) -> Self {
        let open = with_local_recorder(&**meters, || {
            metrics::describe_counter!(HANGUPS, "Connections that the broker closed, by reason.");
            metrics::describe_gauge!(CONNECTIONS, "Open client connections.");
            metrics::gauge!(CONNECTIONS)
        });
        let request_memory = RequestMemory::new(settings.max_queued_request_bytes);
        let (seats, hangup_lines, disk_lines) = Default::default();
        Self { seats, request_memory, open, hangup_lines, disk_lines }
    }
}

impl Engine {
    /// Logs a failure that a client is told of only by a code.
    pub fn disk_failed(&self, cause: &StorageError) {
        if !matches!(cause, StorageError::DiskFull) && self.connections.disk_lines.admit() {
            tracing::error!("{cause}");
        }
    }

    fn hung_up(&self, client: SocketAddr, why: &Hangup) {
        let Some(reason) = why.reason() else {
            return tracing::debug!(%client, "a connection ended: {why}");
        };
        with_local_recorder(&*self.meters, || metrics::counter!(HANGUPS, "reason" => reason))
            .increment(1);
        if !matches!(why, Hangup::Idle) && self.connections.hangup_lines.admit() {
            tracing::warn!(%client, "closing a connection: {why}");
        }
    }
}

/// Keeps a client that repeats its mistake from filling the log. The metrics count every case.
#[derive(Default)]
struct LineLimit(Mutex<Option<(Instant, u32)>>);

impl LineLimit {
    const LINES: u32 = 20;
    const PER: Duration = Duration::from_secs(10);

    fn admit(&self) -> bool {
        let mut window = self.0.lock();
        window.take_if(|(began, _)| began.elapsed() >= Self::PER);
        let (_, lines) = window.get_or_insert_with(|| (Instant::now(), 0));
        *lines = lines.saturating_add(1);
        *lines <= Self::LINES
    }
}
