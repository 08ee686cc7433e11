//! Who is connected, with which software, and which API versions they use.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use klamm_protocol::clients::ClientConnection;
use parking_lot::Mutex;

/// What a client calls itself is cut to this length.
const MAX_NAME_BYTES: usize = 255;

type Entry = Arc<Mutex<ClientConnection>>;

#[derive(Clone, Default)]
pub struct Clients(Arc<Mutex<BTreeMap<u64, Entry>>>);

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
        let mut entries = self.0.lock();
        let number = entries.last_key_value().map_or(0, |(last, _)| last + 1);
        entries.insert(number, Arc::clone(&entry));
        Client { all: self.clone(), number, entry }
    }

    /// Oldest first.
    pub fn list(&self) -> Vec<ClientConnection> {
        self.list_without(None)
    }

    fn list_without(&self, left_out: Option<u64>) -> Vec<ClientConnection> {
        let entries = self.0.lock().clone();
        let listed = entries.into_iter().filter(|(number, _)| Some(*number) != left_out);
        listed.map(|(_, entry)| entry.lock().clone()).collect()
    }
}

impl Client {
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
        self.all.0.lock().remove(&self.number);
    }
}

fn shortened(name: &str) -> &str {
    &name[..name.floor_char_boundary(MAX_NAME_BYTES)]
}
