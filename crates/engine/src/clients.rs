//! Who is connected, with which software, and which API versions they use.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::sync::Arc;

use klamm_metadata::{Namespace, Tenancy};
use klamm_protocol::clients::ClientConnection;
use klamm_security::Session;
use parking_lot::Mutex;

/// What a client calls itself is cut to this length.
const MAX_NAME_BYTES: usize = 255;

type Entry = Arc<Mutex<ClientConnection>>;

#[derive(Clone, Default)]
pub struct Clients(Arc<Mutex<Registry>>);

#[derive(Default)]
struct Registry {
    entries: BTreeMap<u64, Entry>,
    /// The connections of each namespace and of each tenant. Only a namespace's name has a '/'.
    counts: HashMap<String, usize>,
}

impl Registry {
    fn count(&self, holder: &str) -> usize {
        self.counts.get(holder).copied().unwrap_or(0)
    }

    /// Before its login a connection has the empty namespace, which is not counted.
    fn recount(&mut self, namespace: &str, change: isize) {
        let holders = namespace.split_once('/').map(|(tenant, _)| [namespace, tenant]);
        for holder in holders.into_iter().flatten() {
            match self.count(holder).strict_add_signed(change) {
                0 => self.counts.remove(holder),
                count => self.counts.insert(holder.into(), count),
            };
        }
    }
}

#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error(
    "The {holder} has {limit} connections to this broker, all that klamm.quota.connections allows."
)]
pub struct Crowded {
    holder: &'static str,
    limit: usize,
}

/// One connection, which is listed until this is dropped.
pub struct Client {
    all: Clients,
    number: u64,
    entry: Entry,
}

impl Clients {
    pub fn admit(&self, host: IpAddr, listener: &str) -> Client {
        let (host, listener) = (host.to_canonical().to_string(), listener.to_owned());
        let entry = Arc::new(Mutex::new(ClientConnection { host, listener, ..Default::default() }));
        let entries = &mut self.0.lock().entries;
        let number = entries.last_key_value().map_or(0, |(last, _)| last + 1);
        entries.insert(number, Arc::clone(&entry));
        Client { all: self.clone(), number, entry }
    }

    pub fn count_in(&self, namespace: &Namespace) -> usize {
        self.0.lock().count(namespace.as_str())
    }

    /// Oldest first.
    pub fn list(&self) -> Vec<ClientConnection> {
        self.list_without(None)
    }

    fn list_without(&self, left_out: Option<u64>) -> Vec<ClientConnection> {
        let entries = self.0.lock().entries.clone();
        let listed = entries.into_iter().filter(|(number, _)| Some(*number) != left_out);
        listed.map(|(_, entry)| entry.lock().clone()).collect()
    }
}

impl Client {
    /// Counts the connection in the session's namespace, and no longer in another. It is refused if
    /// that passes one of the limits in `limits`.
    pub fn seat(&self, session: &Session, limits: Option<&Tenancy>) -> Result<(), Crowded> {
        let (mut all, mut entry) = (self.all.0.lock(), self.entry.lock());
        let namespace = session.namespace();
        all.recount(&entry.namespace, -1);
        let space = limits.and_then(|tenancy| tenancy.space(namespace));
        let mut limits = space.into_iter().flat_map(|space| {
            [
                ("namespace", namespace.as_str(), space.limits.connections),
                ("tenant", namespace.tenant(), space.tenant_limits.connections),
            ]
        });
        let crowded = limits.find_map(|(holder, name, limit)| {
            limit.filter(|&limit| all.count(name) >= limit).map(|limit| Crowded { holder, limit })
        });
        if crowded.is_none() {
            entry.namespace = namespace.to_string();
            entry.user = shortened(&session.user().to_string()).into();
        }
        all.recount(&entry.namespace, 1);
        crowded.map_or(Ok(()), Err)
    }

    pub fn runs(&self, software_name: &str, software_version: &str) {
        let mut entry = self.entry.lock();
        shortened(software_name).clone_into(&mut entry.software_name);
        shortened(software_version).clone_into(&mut entry.software_version);
    }

    pub fn asked(&self, client_id: &str, key: i16, version: i16) {
        let mut entry = self.entry.lock();
        shortened(client_id).clone_into(&mut entry.client_id);
        if let Err(place) = entry.versions.binary_search(&(key, version)) {
            entry.versions.insert(place, (key, version));
        }
    }

    pub fn others(&self) -> Vec<ClientConnection> {
        self.all.list_without(Some(self.number))
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let mut all = self.all.0.lock();
        all.entries.remove(&self.number);
        all.recount(&self.entry.lock().namespace, -1);
    }
}

fn shortened(name: &str) -> &str {
    &name[..name.floor_char_boundary(MAX_NAME_BYTES)]
}
