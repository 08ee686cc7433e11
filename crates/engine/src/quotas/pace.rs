//! The quotas that one connection is under, and how long it has to wait for them.
//!
//! As in Kafka, a request is served and answered with the delay that it has earned, and its connection
//! is then not read for that long (KIP-219). A throttled client so holds no memory here.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use klamm_metadata::settings::Limits;
use klamm_metadata::{Namespace, QuotaEntity, QuotaKind, Space, Tenancy};
use klamm_security::Session;
use parking_lot::Mutex;

use super::rates::{Gate, Rates, Sharers};
use crate::Engine;

/// A connection that its address would have to wait longer for is closed instead.
const MAX_CONNECTION_DELAY: Duration = Duration::from_secs(1);
/// The longest that a new client's first write or read waits for a quota.
const MAX_FIRST_WAIT: Duration = Duration::from_secs(10);
/// No quota has a longer name, and clients that differ only after it share their buckets.
const MAX_CLIENT_ID_BYTES: usize = 1024;

#[derive(Default)]
pub struct Pace {
    /// Where its waits are counted.
    account: Option<(Arc<Rates>, Namespace)>,
    resolved_from: Weak<Tenancy>,
    client_id: String,
    gates: Vec<(QuotaKind, Gate)>,
    muted_until: Option<Instant>,
    busy_since: Option<Instant>,
}

impl Pace {
    /// Finds the quotas again if they may have changed.
    pub fn follow(&mut self, engine: &Engine, session: &Session, client_id: &str) {
        let client_id = &client_id[..client_id.floor_char_boundary(MAX_CLIENT_ID_BYTES)];
        let image = engine.image();
        let tenancy = image.tenancy();
        if std::ptr::eq(self.resolved_from.as_ptr(), Arc::as_ptr(tenancy))
            && self.client_id == client_id
        {
            return;
        }
        (self.resolved_from, self.client_id) = (Arc::downgrade(tenancy), client_id.to_owned());
        self.gates.clear();
        let (namespace, now) = (session.namespace(), Instant::now());
        let Some(space) = tenancy.space(namespace) else { return };
        for kind in [QuotaKind::Produce, QuotaKind::Consume, QuotaKind::RequestTime] {
            let client = client_quota(space, kind, &session.user().name, client_id);
            let all = [
                client.map(|(entity, rate)| (Sharers::Clients(namespace.clone(), entity), rate)),
                limit(&space.limits, kind)
                    .map(|rate| (Sharers::Namespace(namespace.clone()), rate)),
                limit(&space.tenant_limits, kind)
                    .map(|rate| (Sharers::Tenant(namespace.tenant().into()), rate)),
            ];
            let gate = |(sharers, rate)| (kind, engine.rates.gate(sharers, kind, rate, now));
            self.gates.extend(all.into_iter().flatten().map(gate));
        }
        self.account = Some((Arc::clone(&engine.rates), namespace.clone()));
    }

    pub fn is_limited(&self, kind: QuotaKind) -> bool {
        self.gates_of(kind).next().is_some()
    }

    /// What the tightest quota lets pass at once.
    pub fn burst(&self, kind: QuotaKind) -> Option<usize> {
        self.gates_of(kind).map(|gate| gate.burst() as usize).min()
    }

    /// How long a new client waits for what others have spent, or reconnecting would beat a quota.
    pub fn first_wait(&self, kind: QuotaKind) -> Duration {
        self.delay_after(kind, 0.0).min(MAX_FIRST_WAIT)
    }

    pub fn spend_bytes(&mut self, kind: QuotaKind, bytes: usize) {
        self.spend(kind, bytes as f64);
    }

    /// Spends the time for which `work` runs, and not that for which it waits.
    pub async fn timing<F: Future>(pace: &Mutex<Self>, work: F) -> F::Output {
        let mut work = std::pin::pin!(work);
        std::future::poll_fn(|task| {
            pace.lock().start_clock();
            let poll = work.as_mut().poll(task);
            pace.lock().stop_clock();
            poll
        })
        .await
    }

    fn start_clock(&mut self) {
        self.busy_since = Some(Instant::now());
    }

    /// Spends the time so far, if the clock runs, and lets it run on.
    pub fn spend_time(&mut self) {
        if let Some(since) = self.busy_since {
            self.start_clock();
            self.spend(QuotaKind::RequestTime, 100.0 * since.elapsed().as_secs_f64());
        }
    }

    fn stop_clock(&mut self) {
        self.spend_time();
        self.busy_since = None;
    }

    /// For how long its quotas keep it from being served.
    pub fn muted_for(&self) -> Duration {
        self.muted_until.map_or(Duration::ZERO, |until| until - Instant::now())
    }

    fn spend(&mut self, kind: QuotaKind, amount: f64) {
        let delay = self.delay_after(kind, amount);
        if let Some((rates, namespace)) = self.account.as_ref().filter(|_| !delay.is_zero()) {
            let now = Instant::now();
            let before = self.muted_until.map_or(now, |until| until.max(now));
            let until = *self.muted_until.insert(before.max(now + delay));
            *rates.throttled.lock().entry(namespace.clone()).or_default() += until - before;
        }
    }

    fn delay_after(&self, kind: QuotaKind, amount: f64) -> Duration {
        let delays = self.gates_of(kind).map(|gate| gate.spend(amount, Instant::now()));
        delays.max().unwrap_or_default()
    }

    fn gates_of(&self, kind: QuotaKind) -> impl Iterator<Item = &Gate> {
        self.gates.iter().filter(move |(it, _)| *it == kind).map(|(_, gate)| gate)
    }
}

/// The most specific quota, in Kafka's order, with the clients that share it.
fn client_quota(
    space: &Space,
    kind: QuotaKind,
    user: &Arc<str>,
    client_id: &str,
) -> Option<(QuotaEntity, f64)> {
    use QuotaEntity::{Client, User, UsersClient};
    let (user, client) = (|| Some(user.clone()), || Some(client_id.into()));
    let both = || UsersClient(user(), client());
    let order = [
        (both(), both()),
        (UsersClient(user(), None), both()),
        (User(user()), User(user())),
        (UsersClient(None, client()), both()),
        (UsersClient(None, None), both()),
        (User(None), User(user())),
        (Client(client()), Client(client())),
        (Client(None), Client(client())),
    ];
    order
        .into_iter()
        .find_map(|(set, sharers)| Some((sharers, space.quotas.get(&set)?.get(&kind)?.0)))
}

fn limit(limits: &Limits, kind: QuotaKind) -> Option<f64> {
    let rate = match kind {
        QuotaKind::Produce => limits.producer_byte_rate,
        QuotaKind::Consume => limits.consumer_byte_rate,
        QuotaKind::RequestTime | QuotaKind::Connections => None,
    };
    rate.map(|bytes| bytes as f64)
}

impl Engine {
    /// For how long quotas have made each namespace's connections wait, since the start.
    pub fn throttled_times(&self) -> HashMap<Namespace, Duration> {
        let (image, mut times) = (self.image(), self.rates.throttled.lock());
        times.retain(|namespace, _| image.tenancy().space(namespace).is_some());
        times.clone()
    }

    /// How long to wait before accepting another connection, under `max.connection.creation.rate`.
    pub(crate) fn delay_after_accepting(&self, per_second: u32) -> Duration {
        let now = Instant::now();
        self.rates
            .gate(Sharers::All, QuotaKind::Connections, per_second.into(), now)
            .spend(1.0, now)
    }

    /// How long a new connection waits for its address's quota. `None` if it is to be closed.
    pub(crate) fn delay_of_connection(&self, address: IpAddr) -> Option<Duration> {
        let (image, namespace, kind) =
            (self.image(), Namespace::public_default(), QuotaKind::Connections);
        let quotas = &image.tenancy().space(&namespace)?.quotas;
        let own = QuotaEntity::Ip(Some(address.to_canonical().to_string().into()));
        let quota = quotas.get(&own).or_else(|| quotas.get(&QuotaEntity::Ip(None)));
        let Some(rate) = quota.and_then(|quota| quota.get(&kind)) else {
            return Some(Duration::ZERO);
        };
        let now = Instant::now();
        let gate = self.rates.gate(Sharers::Clients(namespace, own), kind, rate.0, now);
        let delay = Some(gate.spend(1.0, now)).filter(|&delay| delay <= MAX_CONNECTION_DELAY);
        // One that is turned away has used nothing, or a client that keeps trying would never get in.
        gate.spend(if delay.is_some() { 0.0 } else { -1.0 }, now);
        delay
    }
}
