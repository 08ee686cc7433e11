//! Leaky buckets, each shared by the connections that one quota covers.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use klamm_metadata::{Namespace, QuotaEntity, QuotaKind};
use parking_lot::Mutex;

/// After a pause, this many seconds' worth pass at once.
const BURST_SECONDS: f64 = 1.0;
/// No client is asked to wait longer at a time. What it still owes is kept.
const MAX_DELAY: Duration = Duration::from_secs(300);

/// Who draws on one bucket.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Sharers {
    /// With real names in the place of defaults.
    Clients(Namespace, QuotaEntity),
    Namespace(Namespace),
    Tenant(String),
    All,
}

struct Bucket {
    level: f64,
    at: Instant,
    rate: f64,
}

impl Bucket {
    fn drain(&mut self, now: Instant) {
        self.level = (self.level - self.rate * (now - self.at).as_secs_f64()).max(0.0);
        self.at = self.at.max(now);
    }
}

#[derive(Clone)]
pub(super) struct Gate(Arc<Mutex<Bucket>>);

impl Gate {
    /// Returns how long to wait until the rate has caught up.
    pub(super) fn spend(&self, amount: f64, now: Instant) -> Duration {
        let mut bucket = self.0.lock();
        bucket.drain(now);
        bucket.level = (bucket.level + amount).max(0.0);
        let seconds = (bucket.level / bucket.rate - BURST_SECONDS).max(0.0);
        Duration::from_secs_f64(seconds.min(MAX_DELAY.as_secs_f64()))
    }

    pub(super) fn burst(&self) -> f64 {
        self.0.lock().rate * BURST_SECONDS
    }
}

#[derive(Default)]
pub(crate) struct Rates {
    buckets: Mutex<Buckets>,
    /// For how long each namespace's connections have been made to wait.
    pub(super) throttled: Mutex<HashMap<Namespace, Duration>>,
}

#[derive(Default)]
struct Buckets {
    gates: HashMap<(Sharers, QuotaKind), Gate>,
    sweep_at: usize,
}

impl Rates {
    /// A bucket outlives its connections until it is empty, so reconnecting gains nothing.
    pub(super) fn gate(&self, sharers: Sharers, kind: QuotaKind, rate: f64, now: Instant) -> Gate {
        let mut all = self.buckets.lock();
        if all.gates.len() >= all.sweep_at {
            all.gates.retain(|_, Gate(bucket)| {
                let (is_held, mut bucket) = (Arc::strong_count(bucket) > 1, bucket.lock());
                bucket.drain(now);
                is_held || bucket.level > 0.0
            });
            all.sweep_at = 2 * all.gates.len() + 64;
        }
        let new = || Gate(Arc::new(Mutex::new(Bucket { level: 0.0, at: now, rate })));
        let gate = all.gates.entry((sharers, kind)).or_insert_with(new).clone();
        let mut bucket = gate.0.lock();
        bucket.drain(now);
        bucket.rate = rate;
        drop(bucket);
        gate
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_debt_is_shared_outlives_its_connection_and_follows_the_rate() {
        let (rates, start) = (Rates::default(), Instant::now());
        let after = |seconds| start + Duration::from_secs(seconds);
        let gate = |rate, now| rates.gate(Sharers::All, QuotaKind::Produce, rate, now);

        assert_eq!(gate(100.0, start).spend(100.0, start), Duration::ZERO);
        assert_eq!(gate(100.0, start).spend(900.0, start), Duration::from_secs(9));
        for other in 0..1000 {
            rates.gate(Sharers::Tenant(other.to_string()), QuotaKind::Produce, 1.0, start);
        }
        assert!(rates.buckets.lock().gates.len() < 100);
        assert_eq!(gate(200.0, after(2)).spend(0.0, after(2)), Duration::from_secs(3));
        assert_eq!(gate(200.0, after(100)).spend(400.0, after(100)), Duration::from_secs(1));
    }
}
