//! What a handler knows about the request that it answers.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use bytes::{Bytes, BytesMut};
use klamm_coordinator::transactions::TransactionError;
use klamm_coordinator::{GroupError, Text};
use klamm_engine::{AdminError, Client, Engine, Partition, PartitionError};
use klamm_metadata::{Broker, Endpoint, Image, Namespace};
use klamm_protocol::{
    ErrorCode, Release, Request, RequestHead, StrBytes, decode_request, encode_response,
};
use parking_lot::Mutex;

use crate::codes::{admin_code, group_code, transaction_code, wire_code};
use crate::connection::{Hangup, Outgoing, Refusals, RequestMemory};
use crate::meters::Meters;

/// What all connections share.
pub(crate) struct Server {
    pub(crate) engine: Arc<Engine>,
    pub(crate) meters: Meters,
    pub(crate) request_memory: RequestMemory,
}

impl Server {
    pub(crate) fn new(engine: Arc<Engine>) -> Self {
        let request_memory = RequestMemory::new(engine.settings().max_queued_request_bytes);
        Self { meters: Meters::new(engine.meters()), request_memory, engine }
    }
}

/// One connection.
pub(crate) struct Peer {
    pub(crate) server: Arc<Server>,
    pub(crate) address: SocketAddr,
    /// The name of the listener that it arrived on.
    pub(crate) listener: Arc<str>,
    /// The Kafka release to whose versions that listener keeps.
    pub(crate) release: Option<Release>,
    pub(crate) namespace: Namespace,
    pub(crate) client: Client,
    pub(crate) refusals: Mutex<Refusals>,
}

impl Peer {
    /// Whether it came in on the listener that brokers use among themselves, in a cluster.
    pub(crate) fn is_between_brokers(&self) -> bool {
        let engine = &self.server.engine;
        *self.listener == *engine.settings().replication.listener
            && engine.image().brokers().len() > 1
    }
}

/// One request. Dropping it counts the request and its duration.
pub(crate) struct Context {
    pub(crate) peer: Arc<Peer>,
    pub(crate) version: i16,
    /// Points into the request's frame.
    pub(crate) client_id: StrBytes,
    pub(crate) key: i16,
    pub(crate) correlation_id: i32,
    began: Instant,
}

impl Context {
    pub(crate) fn new(peer: &Arc<Peer>, head: RequestHead) -> Self {
        let RequestHead { key, version, correlation_id } = head;
        let (peer, client_id) = (Arc::clone(peer), StrBytes::new());
        Self { peer, version, client_id, key, correlation_id, began: Instant::now() }
    }

    pub(crate) fn engine(&self) -> &Arc<Engine> {
        &self.peer.server.engine
    }

    pub(crate) fn namespace(&self) -> &Namespace {
        &self.peer.namespace
    }

    /// The client id, as far as a group's record can hold it.
    pub(crate) fn client_name(&self) -> Text {
        self.client_id[..self.client_id.floor_char_boundary(i16::MAX as usize)].into()
    }

    /// In Java's spelling, which tools expect.
    pub(crate) fn client_host(&self) -> Text {
        format!("/{}", self.peer.address.ip().to_canonical()).into()
    }

    pub(crate) fn partition(&self, topic: &str, index: i32) -> Result<Partition, PartitionError> {
        self.engine().topic_named(self.namespace(), topic)?.partition(index)
    }

    /// The brokers that are up and have the listener that this client came in on, each with its address there.
    pub(crate) fn reachable_brokers<'a>(
        &self,
        image: &'a Image,
    ) -> impl Iterator<Item = (&'a Broker, &'a Endpoint)> {
        image
            .brokers()
            .filter(|broker| !broker.is_fenced())
            .filter_map(|broker| Some((&**broker, broker.endpoint(&self.peer.listener)?)))
    }

    /// The number to put in a reply. Every error passes through here, to be counted.
    pub(crate) fn code(&self, error: ErrorCode) -> i16 {
        self.peer.server.meters.count_error(self.key, error);
        error.code()
    }

    pub(crate) fn partition_code(&self, error: &PartitionError) -> i16 {
        if let PartitionError::Disk(cause) = error {
            self.peer.server.meters.disk_failed(cause);
        }
        self.code(wire_code(error, self.key, self.version))
    }

    pub(crate) fn group_code(&self, error: &GroupError) -> i16 {
        self.code(group_code(error, self.key, self.version))
    }

    pub(crate) fn group_result<T>(&self, result: &Result<T, GroupError>) -> i16 {
        result.as_ref().err().map_or(0, |error| self.group_code(error))
    }

    pub(crate) fn transaction_result<T>(&self, result: &Result<T, TransactionError>) -> i16 {
        let code = |error| self.code(transaction_code(error, self.key, self.version));
        result.as_ref().err().map_or(0, code)
    }

    /// The code and the message.
    pub(crate) fn admin_result<T>(
        &self,
        result: &Result<T, AdminError>,
    ) -> (i16, Option<StrBytes>) {
        match result {
            Ok(_) => (0, None),
            Err(error) => {
                (self.code(admin_code(error, self.version)), Some(error.to_string().into()))
            }
        }
    }

    pub(crate) fn decode<R: Request>(&mut self, frame: Bytes) -> Result<R, Hangup> {
        let (client_id, request) = decode_request(frame)?;
        self.peer.client.asked(&client_id, self.key, self.version);
        self.client_id = client_id;
        Ok(request)
    }

    pub(crate) fn encode<R: Request>(&self, response: &R::Response) -> Result<Outgoing, Hangup> {
        let mut bytes = BytesMut::with_capacity(256);
        encode_response::<R>(&mut bytes, self.correlation_id, self.version, response)?;
        Ok(Outgoing { bytes, ..Outgoing::default() })
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        self.peer.server.meters.count_request(self.key, self.version, self.began.elapsed());
    }
}
