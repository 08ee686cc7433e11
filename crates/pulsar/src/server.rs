//! What all connections share.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use klamm_engine::Engine;
use klamm_engine::connections::Entrance;
use klamm_metadata::Namespace;
use klamm_metadata::settings::PulsarSettings;
use klamm_protocol::PartitionId;
use metrics::{Counter, Gauge, counter, gauge, with_local_recorder};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::refusal::{Code, Refusal};

const COMMANDS: &str = "klamm_pulsar_commands_total";
const ERRORS: &str = "klamm_pulsar_errors_total";
const PRODUCERS: &str = "klamm_pulsar_producers";
const CONSUMERS: &str = "klamm_pulsar_consumers";

/// A connection, and its number for a producer.
pub(crate) type Holder = (SocketAddr, u64);
type ProducerKey = (PartitionId, Arc<str>);

pub(crate) struct Server {
    pub(crate) engine: Arc<Engine>,
    pub(crate) entrance: Entrance,
    pub(crate) has_tls: bool,
    pub(crate) keep_alive: Duration,
    pub(crate) producers: Gauge,
    pub(crate) consumers: Gauge,
    max_attachments: usize,
    attachments: Mutex<HashMap<Namespace, usize>>,
    names: Mutex<HashMap<ProducerKey, (Holder, CancellationToken)>>,
}

/// Counts a producer or a consumer until it is dropped.
pub(crate) struct Attachment<'a> {
    server: &'a Server,
    namespace: Namespace,
    gauge: &'a Gauge,
}

/// A producer's hold on its name in one partition, which sequence ids go by.
pub(crate) struct HeldName<'a> {
    server: &'a Server,
    key: ProducerKey,
    pub(crate) replaced: CancellationToken,
}

impl Server {
    pub(crate) fn new(engine: Arc<Engine>, settings: &PulsarSettings, entrance: Entrance) -> Self {
        let (producers, consumers) = with_local_recorder(&**engine.meters(), || {
            metrics::describe_counter!(COMMANDS, "Commands from Pulsar's clients, by name.");
            metrics::describe_counter!(ERRORS, "Errors that Pulsar's clients were told, by code.");
            metrics::describe_gauge!(PRODUCERS, "Pulsar producers, with one for each partition.");
            metrics::describe_gauge!(CONSUMERS, "Pulsar consumers, with one for each partition.");
            (gauge!(PRODUCERS), gauge!(CONSUMERS))
        });
        Self {
            engine,
            entrance,
            has_tls: settings.entrance.security.tls.is_some(),
            keep_alive: settings.keep_alive,
            producers,
            consumers,
            max_attachments: settings.max_attachments,
            attachments: Mutex::default(),
            names: Mutex::default(),
        }
    }

    pub(crate) fn command_counter(&self, name: &'static str) -> Counter {
        with_local_recorder(&**self.engine.meters(), || counter!(COMMANDS, "command" => name))
    }

    /// The code and the message for a reply. Every error passes through here, to be counted.
    pub(crate) fn explain(&self, refusal: &Refusal) -> (Code, String) {
        let code = refusal.code();
        let register = || counter!(ERRORS, "error" => format!("{code:?}"));
        with_local_recorder(&**self.engine.meters(), register).increment(1);
        (code, refusal.to_string())
    }

    pub(crate) fn attach<'a>(
        &'a self,
        namespace: &Namespace,
        gauge: &'a Gauge,
    ) -> Result<Attachment<'a>, Refusal> {
        let mut all = self.attachments.lock();
        let count = all.entry(namespace.clone()).or_default();
        if *count >= self.max_attachments {
            return Err(Refusal::TooManyAttachments);
        }
        *count += 1;
        gauge.increment(1);
        Ok(Attachment { server: self, namespace: namespace.clone(), gauge })
    }

    /// A name that a broker made up is taken over, since only the same producer can know it.
    pub(crate) fn hold_name(
        &self,
        key: ProducerKey,
        holder: Holder,
        is_made_up: bool,
    ) -> Result<HeldName<'_>, Refusal> {
        let (mut all, replaced) = (self.names.lock(), CancellationToken::new());
        match all.get(&key) {
            Some((other, _)) if *other != holder && !is_made_up => return Err(Refusal::NameTaken),
            Some((_, earlier)) => earlier.cancel(),
            None => {}
        }
        all.insert(key.clone(), (holder, replaced.clone()));
        Ok(HeldName { server: self, key, replaced })
    }
}

impl Drop for Attachment<'_> {
    fn drop(&mut self) {
        self.gauge.decrement(1);
        if let Entry::Occupied(mut count) =
            self.server.attachments.lock().entry(self.namespace.clone())
        {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
    }
}

impl Drop for HeldName<'_> {
    fn drop(&mut self) {
        let mut all = self.server.names.lock();
        if !self.replaced.is_cancelled() {
            all.remove(&self.key);
        }
    }
}
