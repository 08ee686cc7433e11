//! What a handler knows about the request that it answers.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use bytes::{Bytes, BytesMut};
use klamm_coordinator::transactions::TransactionError;
use klamm_coordinator::{GroupError, Text};
use klamm_engine::{AdminError, Denied, Engine, Partition, PartitionError};
use klamm_metadata::{Broker, Command, Endpoint, Image, Namespace, Operation, Outcome, QuotaKind};
use klamm_protocol::{ErrorCode, Request, RequestHead, StrBytes, decode_request, encode_response};
use klamm_security::{Resource, Rights, Session};

use crate::codes::{admin_code, denial_code, group_code, transaction_code, wire_code};
use crate::connection::{Hangup, Outgoing};
use crate::meters::Meters;
use crate::peer::Peer;

/// What all connections share.
pub(crate) struct Server {
    pub(crate) engine: Arc<Engine>,
    pub(crate) meters: Meters,
}

impl Server {
    pub(crate) fn new(engine: Arc<Engine>) -> Self {
        Self { meters: Meters::new(engine.meters()), engine }
    }
}

/// One request. Dropping it counts the request and its duration.
pub(crate) struct Context {
    pub(crate) peer: Arc<Peer>,
    /// `None` before the login, when only the open APIs are served.
    pub(crate) session: Option<Arc<Session>>,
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
        Self {
            session: peer.session(),
            peer,
            version,
            client_id,
            key,
            correlation_id,
            began: Instant::now(),
        }
    }

    pub(crate) fn engine(&self) -> &Arc<Engine> {
        &self.peer.server.engine
    }

    pub(crate) fn session(&self) -> &Session {
        self.session.as_ref().expect("only an open API is served before the login")
    }

    pub(crate) fn namespace(&self) -> &Namespace {
        self.session().namespace()
    }

    /// For what is only left out of a reply, which is not audited.
    pub(crate) fn rights(&self) -> Rights<'_> {
        self.engine().rights(self.session())
    }

    pub(crate) fn authorize(
        &self,
        operation: Operation,
        resource: Resource<'_>,
    ) -> Result<(), Denied> {
        self.engine().authorize(self.session(), operation, resource)
    }

    /// The code to refuse with, unless the client has the right.
    pub(crate) fn refusal(&self, operation: Operation, resource: Resource<'_>) -> Option<i16> {
        self.denial(operation, resource).map(|(code, _)| code)
    }

    /// The same, with a message.
    pub(crate) fn denial(
        &self,
        operation: Operation,
        resource: Resource<'_>,
    ) -> Option<(i16, Option<StrBytes>)> {
        let denied = self.authorize(operation, resource).err()?;
        Some((self.code(denial_code(denied)), Some(denied.to_string().into())))
    }

    /// For a change that is not one of the metadata, which the engine would note by itself.
    pub(crate) fn note_change(&self, summary: std::fmt::Arguments<'_>) {
        self.engine().note_change(self.session(), &format!("in {}, {summary}", self.namespace()));
    }

    /// What the reply says of the time for which the connection will not be read.
    pub(crate) fn throttle_ms(&self) -> i32 {
        self.peer.pace.lock().spend_time();
        self.peer.muted_for().as_millis() as i32
    }

    /// Has a connection's first request wait for what others owe.
    pub(crate) async fn await_turn(&self, kind: QuotaKind) {
        if !self.peer.has_had_turn.swap(true, Relaxed) {
            let owed = self.peer.pace.lock().first_wait(kind);
            if !owed.is_zero() {
                tokio::time::sleep(owed).await;
            }
        }
    }

    /// The client id, as far as a group's record can hold it.
    pub(crate) fn client_name(&self) -> Text {
        self.client_id[..self.client_id.floor_char_boundary(i16::MAX as usize)].into()
    }

    /// In Java's spelling, which tools expect.
    pub(crate) fn client_host(&self) -> Text {
        format!("/{}", self.peer.address.ip().to_canonical()).into()
    }

    pub(crate) fn partition(
        &self,
        operation: Operation,
        topic: &str,
        index: i32,
    ) -> Result<Partition, PartitionError> {
        self.authorize(operation, Resource::Topic(topic))?;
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

    /// The number to put in a reply. It counts the error for the metrics.
    pub(crate) fn code(&self, error: ErrorCode) -> i16 {
        self.peer.server.meters.count_error(self.key, error);
        error.code()
    }

    pub(crate) fn partition_code(&self, error: &PartitionError) -> i16 {
        if let PartitionError::Disk(cause) = error {
            self.engine().disk_failed(cause);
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

    pub(crate) async fn administer(
        &self,
        commands: Vec<Result<Command, AdminError>>,
        validate_only: bool,
    ) -> Vec<Result<Outcome, AdminError>> {
        self.engine().administer(self.session(), commands, validate_only).await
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
        if let Some(session) = &self.session {
            self.peer.pace.lock().follow(self.engine(), session, &client_id);
        }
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
