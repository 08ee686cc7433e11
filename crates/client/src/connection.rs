use std::io::ErrorKind;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering};
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use klamm_protocol::messages::{ApiKey, ApiVersionsRequest};
use klamm_protocol::namespaces::EnterNamespaceRequest;
use klamm_protocol::{
    ErrorCode, Message, PeerVersions, Request, StrBytes, VersionRange, decode_response,
    encode_request, spoken_versions,
};
use klamm_security::Dialer;
use tokio::net::TcpStream;
use tokio::sync::{Mutex, mpsc, oneshot};
use tokio::time::{Instant, timeout};

use crate::socket::{self, Awaited, Outgoing, Peer};
use crate::{ClientError, Options, check};

/// One socket to one broker. Requests leave in the order they are sent and may overlap, but a
/// broker answers them in that order too: give a long poll a connection of its own.
pub struct Connection {
    peer: Arc<Peer>,
    queue: mpsc::Sender<Outgoing>,
    versions: PeerVersions,
    client_id: StrBytes,
    pub(crate) request_timeout: Duration,
    next_correlation_id: AtomicI32,
    security: Dialer,
    /// When to log in again, if the session ends. Whoever sends a request holds it.
    renewal: Option<Mutex<Option<Instant>>>,
}

/// A request that has been sent.
pub struct Pending<R> {
    peer: Arc<Peer>,
    version: i16,
    frame: oneshot::Receiver<Bytes>,
    api: PhantomData<fn() -> R>,
}

impl Connection {
    /// Connects to `HOST:PORT`, learns which versions the broker serves, and logs in.
    pub async fn open(address: &str, options: &Options) -> Result<Self, ClientError> {
        let unreachable = |cause| ClientError::Connect { address: address.to_owned(), cause };
        let connect = async {
            let security = &options.security;
            let misfit = |cause: String| {
                unreachable(format!("{cause}; is it a {} Kafka listener?", security.protocol()))
            };
            let tcp = TcpStream::connect(address).await;
            let tcp = tcp.map_err(|error| unreachable(error.to_string()))?;
            let stream =
                security.secure(address, tcp).await.map_err(|error| match error.kind() {
                    ErrorKind::InvalidData => unreachable(error.to_string()),
                    _ => misfit(error.to_string()),
                })?;
            let (peer, queue) = socket::spawn(address, stream, options.request_timeout);
            let mut connection = Self {
                peer,
                queue,
                versions: PeerVersions::default(),
                client_id: options.client_id.clone().into(),
                request_timeout: options.request_timeout,
                next_correlation_id: AtomicI32::new(0),
                security: security.clone(),
                renewal: None,
            };
            connection.versions = connection.ask_versions().await.map_err(|error| match error {
                ClientError::Lost { cause, .. } => misfit(cause),
                error => error,
            })?;
            if let Some(credentials) = security.credentials() {
                connection.renewal =
                    connection.log_in(credentials).await?.map(|due| Some(due).into());
            }
            if let Some(namespace) = &options.namespace {
                connection.enter(namespace).await?;
            }
            Ok(connection)
        };
        let after = options.connect_timeout;
        let outcome = timeout(after, connect).await;
        outcome.map_err(|_| ClientError::Timeout { address: address.to_owned(), after })?
    }

    async fn ask_versions(&self) -> Result<PeerVersions, ClientError> {
        let request = ApiVersionsRequest::default()
            .with_client_software_name("klamm".into())
            .with_client_software_version(env!("CARGO_PKG_VERSION").into());
        let mut version = ApiVersionsRequest::VERSIONS.max;
        let mut frame = self.send(version, &request, Duration::ZERO).await?.frame().await?;
        // The error code follows the correlation id in every layout, even one that we cannot read.
        let code = frame.get(4..).and_then(|mut rest| rest.try_get_i16().ok());
        if code == Some(ErrorCode::UnsupportedVersion.code()) {
            version = 0;
            frame = self.send(version, &request, Duration::ZERO).await?.frame().await?;
        }
        let response = decode_response::<ApiVersionsRequest>(frame, version)
            .map_err(|error| self.peer.bad_reply(error))?;
        check(&self.peer.address, response.error_code, None)?;
        Ok(PeerVersions::new(&response))
    }

    async fn enter(&self, namespace: &str) -> Result<(), ClientError> {
        let request = EnterNamespaceRequest { namespace: namespace.to_owned().into() };
        let reply = self.call_at(0, &request).await.map_err(|error| match error {
            ClientError::Lost { .. } => self.bad_reply(
                "it hung up when asked for a namespace; it is not Klamm, or it asks for a login",
            ),
            other => other,
        })?;
        check(format_args!("namespace {namespace}"), reply.error_code, Some(&reply.error_message))
    }

    pub fn address(&self) -> &str {
        &self.peer.address
    }

    pub fn is_closed(&self) -> bool {
        self.queue.is_closed()
    }

    pub fn peer_versions(&self) -> &PeerVersions {
        &self.versions
    }

    /// The highest version of `R` that both ends speak.
    pub fn version<R: Request>(&self) -> Result<i16, ClientError> {
        self.version_up_to::<R>(i16::MAX)
    }

    pub fn version_up_to<R: Request>(&self, max: i16) -> Result<i16, ClientError> {
        self.version_within::<R>(0, max)
    }

    pub fn version_within<R: Request>(&self, min: i16, max: i16) -> Result<i16, ClientError> {
        let api = ApiKey::try_from(R::KEY).expect("every request has a known key");
        let ours = spoken_versions(R::KEY, R::VERSIONS).intersect(&VersionRange { min, max });
        Ok(self.versions.highest_common(api, ours)?)
    }

    /// Sends a request at the highest common version, and waits for its reply.
    pub async fn call<R: Request>(&self, request: &R) -> Result<R::Response, ClientError> {
        self.call_at(self.version::<R>()?, request).await
    }

    pub async fn call_at<R: Request>(
        &self,
        version: i16,
        request: &R,
    ) -> Result<R::Response, ClientError> {
        self.send(version, request, Duration::ZERO).await?.reply().await
    }

    /// Sends without waiting for the reply. `wait` is how long the request lets the broker hold it.
    pub async fn send<R: Request>(
        &self,
        version: i16,
        request: &R,
        wait: Duration,
    ) -> Result<Pending<R>, ClientError> {
        let _session = self.session().await?;
        self.send_now(version, request, wait).await
    }

    /// Logs in again if that is due. No login begins until the result is dropped.
    async fn session(&self) -> Result<Option<impl Sized>, ClientError> {
        let Some((renewal, credentials)) = self.renewal.as_ref().zip(self.security.credentials())
        else {
            return Ok(None);
        };
        let mut renewal = renewal.lock().await;
        if renewal.is_some_and(|due| due <= Instant::now()) {
            *renewal = self.log_in(credentials).await?;
        }
        Ok(Some(renewal))
    }

    pub(crate) async fn call_in_login<R: Request>(
        &self,
        version: i16,
        request: &R,
    ) -> Result<R::Response, ClientError> {
        self.send_now(version, request, Duration::ZERO).await?.reply().await
    }

    /// Sends a frame that has no header, and returns the next that comes.
    pub(crate) async fn call_bare(&self, message: &[u8]) -> Result<Bytes, ClientError> {
        let (reply, answer) = oneshot::channel();
        let frame = [&(message.len() as u32).to_be_bytes()[..], message].concat().into();
        let awaited = Some(Awaited { correlation_id: None, patience: self.request_timeout, reply });
        self.queue.send(Outgoing { frame, awaited }).await.map_err(|_| self.peer.failure())?;
        answer.await.map_err(|_| self.peer.failure())
    }

    async fn send_now<R: Request>(
        &self,
        version: i16,
        request: &R,
        wait: Duration,
    ) -> Result<Pending<R>, ClientError> {
        let (reply, frame) = oneshot::channel();
        let patience = self.request_timeout + wait;
        self.enqueue(version, request, |correlation_id| {
            Some(Awaited { correlation_id: Some(correlation_id), patience, reply })
        })
        .await?;
        Ok(Pending { peer: self.peer.clone(), version, frame, api: PhantomData })
    }

    /// Sends a request that gets no reply: a Produce with acks=0.
    pub async fn send_unanswered<R: Request>(
        &self,
        version: i16,
        request: &R,
    ) -> Result<(), ClientError> {
        let _session = self.session().await?;
        self.enqueue(version, request, |_| None).await
    }

    async fn enqueue<R: Request>(
        &self,
        version: i16,
        request: &R,
        awaited: impl FnOnce(i32) -> Option<Awaited>,
    ) -> Result<(), ClientError> {
        let correlation_id = self.next_correlation_id.fetch_add(1, Ordering::Relaxed);
        let mut frame = BytesMut::with_capacity(request.compute_size(version).unwrap_or(0) + 256);
        encode_request(&mut frame, correlation_id, &self.client_id, version, request)
            .map_err(|error| ClientError::BadRequest(error.to_string()))?;
        let outgoing = Outgoing { frame: frame.freeze(), awaited: awaited(correlation_id) };
        self.queue.send(outgoing).await.map_err(|_| self.peer.failure())
    }

    /// The error for a reply that decodes, but does not fit its request.
    pub fn bad_reply(&self, cause: &str) -> ClientError {
        self.peer.bad_reply(cause)
    }

    /// The result in a reply to a request about one thing.
    pub fn only<T>(&self, results: Vec<T>) -> Result<T, ClientError> {
        let count = results.len();
        let [result] = results.try_into().map_err(|_| {
            self.peer.bad_reply(format_args!("it gave {count} results in place of one"))
        })?;
        Ok(result)
    }
}

impl<R: Request> Pending<R> {
    pub async fn reply(self) -> Result<R::Response, ClientError> {
        let (peer, version) = (self.peer.clone(), self.version);
        decode_response::<R>(self.frame().await?, version).map_err(|error| peer.bad_reply(error))
    }

    async fn frame(self) -> Result<Bytes, ClientError> {
        self.frame.await.map_err(|_| self.peer.failure())
    }
}
