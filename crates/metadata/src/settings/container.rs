//! The defaults of a node that runs where one of Kafka's images did.

use std::collections::BTreeMap;

use super::{Address, Scope, Setting, Sources, split_list};

const ORIGIN: &str = "the defaults for a container";
const CLUSTER_ID_VARIABLES: [&str; 3] =
    ["CLUSTER_ID", "KAFKA_CLUSTER_ID", "KAFKA_KRAFT_CLUSTER_ID"];
const MEMORY_BUDGETS: [&str; 5] = [
    "klamm.groups.max.bytes",
    "klamm.memory.max.bytes",
    "klamm.subscriptions.max.bytes",
    "klamm.transactions.max.bytes",
    "queued.max.request.bytes",
];
/// The budgets' defaults add up to two thirds of this.
const AMPLE_MEMORY_BYTES: u64 = 5 << 30;

impl Sources {
    /// Fills in what is still unset, so call it last.
    pub fn add_container_defaults(
        &mut self,
        variables: &BTreeMap<String, String>,
        memory_limit: Option<u64>,
    ) {
        for name in CLUSTER_ID_VARIABLES {
            if let Some(id) =
                variables.get(name).filter(|_| self.value("klamm.cluster.id").is_none())
            {
                self.set("klamm.cluster.id", id, format_args!("the variable {name}"));
            }
        }
        // Bitnami's image binds this port whatever is advertised, and advertises its host's name.
        if variables.keys().any(|name| name.starts_with("KAFKA_CFG_")) {
            self.default_to("listeners", "PLAINTEXT://:9092");
        }
        if !self.has("klamm.http.listener") {
            self.set("klamm.http.listener", "0.0.0.0:9644", ORIGIN);
        }
        if self.value("listeners").is_none() {
            self.default_to("advertised.listeners", "PLAINTEXT://localhost:9092");
            let advertised = self.value("advertised.listeners").unwrap_or_default();
            let bound = Vec::from_iter(split_list(advertised).map(on_every_interface));
            self.set("listeners", &bound.join(","), "advertised.listeners");
        }
        if self.value("log.dir").is_none() {
            self.default_to("log.dirs", "/var/lib/kafka/data");
        }
        let Some(limit) = memory_limit.filter(|&it| it < AMPLE_MEMORY_BYTES) else { return };
        for key in MEMORY_BUDGETS {
            let ample = Setting::find(Scope::Broker, key).and_then(|it| it.default?.parse().ok());
            let ample: u64 = ample.expect("each budget has a default");
            self.default_to(key, &(ample * limit / AMPLE_MEMORY_BYTES).to_string());
        }
    }

    fn default_to(&mut self, key: &str, value: &str) {
        if self.value(key).is_none() {
            self.set(key, value, ORIGIN);
        }
    }
}

/// A malformed one is left for the check of `listeners` to name.
fn on_every_interface(listener: &str) -> String {
    let parts = listener.split_once("://").and_then(|(name, it)| Some((name, Address::parse(it)?)));
    parts.map_or(listener.into(), |(name, address)| format!("{name}://0.0.0.0:{}", address.port))
}
