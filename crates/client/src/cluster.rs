use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use klamm_protocol::messages::metadata_request::MetadataRequestTopic;
use klamm_protocol::messages::{FindCoordinatorRequest, MetadataRequest, TopicName};
use klamm_protocol::{ErrorCode, NodeId};
use parking_lot::Mutex;

use crate::{Backoff, Broker, ClientError, Connection, Metadata, Options, Topic, check};

/// How long a topic that was asked into being may stay unknown. A broker that does not create
/// topics on first use gives the very same answer, for ever.
const CREATION_PATIENCE: Duration = Duration::from_secs(3);

/// Finds brokers, leaders and coordinators, and keeps one shared connection to each broker used.
///
/// Each method makes one attempt. Put the lookup and the request that depends on it inside
/// [`Cluster::retry`], so that a retry goes to the right broker.
pub struct Cluster {
    bootstrap: Vec<String>,
    options: Options,
    addresses: Mutex<BTreeMap<NodeId, String>>,
    connections: Mutex<HashMap<String, Arc<Connection>>>,
}

impl Cluster {
    /// Fails at once if no bootstrap address answers, since that is most often a typing error.
    pub async fn connect(bootstrap: Vec<String>, options: Options) -> Result<Self, ClientError> {
        let cluster = Self::new(bootstrap, options);
        cluster.any().await?;
        Ok(cluster)
    }

    /// Connects only when it is used.
    pub fn new(bootstrap: Vec<String>, options: Options) -> Self {
        let (addresses, connections) = Default::default();
        Self { bootstrap, options, addresses, connections }
    }

    pub fn options(&self) -> &Options {
        &self.options
    }

    pub fn backoff(&self) -> Backoff {
        Backoff::new(self.options.retry_timeout)
    }

    /// The cause of an error, where that is a listener's demand for a login that was not given.
    pub async fn explain(&self, error: ClientError) -> ClientError {
        match &error {
            ClientError::Lost { address, .. } if self.options.security.credentials().is_none() => {
                Connection::missing_login(address, &self.options).await.unwrap_or(error)
            }
            _ => error,
        }
    }

    /// Repeats `attempt` while it fails in a way that may pass, up to the retry timeout.
    pub async fn retry<T, F: Future<Output = Result<T, ClientError>>>(
        &self,
        mut attempt: impl FnMut() -> F,
    ) -> Result<T, ClientError> {
        let mut backoff = self.backoff();
        let mut may_lack_login = self.options.security.credentials().is_none();
        loop {
            match attempt().await {
                Ok(value) => return Ok(value),
                Err(error) => {
                    if let ClientError::Lost { address, .. } = &error
                        && std::mem::take(&mut may_lack_login)
                        && let Some(cause) = Connection::missing_login(address, &self.options).await
                    {
                        return Err(cause);
                    }
                    backoff.after(error).await?;
                }
            }
        }
    }

    /// A connection to whichever broker answers.
    pub async fn any(&self) -> Result<Arc<Connection>, ClientError> {
        if let Some(open) = self.connections.lock().values().find(|c| !c.is_closed()) {
            return Ok(open.clone());
        }
        let known: Vec<_> = self.addresses.lock().values().cloned().collect();
        let mut first_error = None;
        for address in self.bootstrap.iter().chain(&known) {
            match self.shared(address).await {
                Ok(connection) => return Ok(connection),
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        Err(first_error.unwrap_or(ClientError::BadRequest("no bootstrap address".to_owned())))
    }

    pub async fn broker(&self, id: NodeId) -> Result<Arc<Connection>, ClientError> {
        self.shared(&self.address(id)?).await
    }

    /// A new connection that nobody shares, for long polls and bulk data.
    pub async fn dedicated(&self, id: NodeId) -> Result<Connection, ClientError> {
        Connection::open(&self.address(id)?, &self.options).await
    }

    /// The broker that takes changes to topics.
    pub async fn controller(&self) -> Result<Arc<Connection>, ClientError> {
        match self.metadata(Some(&[])).await?.controller {
            Some(id) => self.broker(id).await,
            None => Err(ClientError::refused("the cluster", ErrorCode::NotController)),
        }
    }

    pub async fn coordinator(&self, group: &str) -> Result<Arc<Connection>, ClientError> {
        let connection = self.any().await?;
        // Later versions only add a way to ask about many groups.
        let version = connection.version_up_to::<FindCoordinatorRequest>(3)?;
        let request = FindCoordinatorRequest::default().with_key(group.to_owned().into());
        let found = connection.call_at(version, &request).await?;
        check(format_args!("group {group:?}"), found.error_code, found.error_message.as_ref())?;
        self.shared(&Broker::address_of(&found.host, found.port)).await
    }

    /// Describes the named topics, or all of them but those that are just being made or deleted.
    pub async fn metadata(&self, topics: Option<&[&str]>) -> Result<Metadata, ClientError> {
        self.ask_metadata(&*self.any().await?, topics, false).await
    }

    pub async fn topic(&self, name: &str) -> Result<Topic, ClientError> {
        self.ask_topic(&*self.any().await?, name, false).await
    }

    /// One broker's view of a topic, which may lag behind the controller's.
    pub async fn topic_at(&self, id: NodeId, name: &str) -> Result<Topic, ClientError> {
        self.ask_topic(&*self.broker(id).await?, name, false).await
    }

    /// As [`Cluster::topic`], but lets a broker that creates topics on first use do so.
    pub async fn topic_or_create(&self, name: &str) -> Result<Topic, ClientError> {
        let mut backoff = Backoff::new(CREATION_PATIENCE);
        loop {
            match self.ask_topic(&*self.any().await?, name, true).await {
                Err(unknown @ ClientError::NoSuchTopic(_)) => {
                    let not_yet = ClientError::refused(name, ErrorCode::LeaderNotAvailable);
                    backoff.after(not_yet).await.map_err(|_| unknown)?;
                }
                outcome => return outcome,
            }
        }
    }

    async fn ask_topic(
        &self,
        connection: &Connection,
        name: &str,
        create: bool,
    ) -> Result<Topic, ClientError> {
        let topics = self.ask_metadata(connection, Some(&[name]), create).await?.topics;
        let topic = connection.only(topics)?;
        if topic.partitions.is_empty() {
            return Err(ClientError::refused(name, ErrorCode::LeaderNotAvailable));
        }
        Ok(topic)
    }

    async fn ask_metadata(
        &self,
        connection: &Connection,
        topics: Option<&[&str]>,
        create: bool,
    ) -> Result<Metadata, ClientError> {
        let version = connection.version_within::<MetadataRequest>(1, i16::MAX)?;
        let topic = |name: &&str| {
            MetadataRequestTopic::default().with_name(Some(TopicName(name.to_string().into())))
        };
        // Before version 4, naming a topic may create it, so it is picked from a list of all.
        let picked = topics.filter(|names| version < 4 && !create && !names.is_empty());
        let named = topics.filter(|_| picked.is_none());
        let request = MetadataRequest::default()
            .with_topics(named.map(|names| names.iter().map(topic).collect()))
            .with_allow_auto_topic_creation(create || version < 4);
        let mut response = connection.call_at(version, &request).await?;
        if let Some(names) = picked {
            let pick = |&name: &&str| {
                let found =
                    response.topics.iter().find(|t| t.name.as_ref().is_some_and(|n| **n == *name));
                found.cloned().ok_or_else(|| ClientError::NoSuchTopic(name.to_owned()))
            };
            response.topics = names.iter().map(pick).collect::<Result<_, _>>()?;
        }
        if topics.is_none() {
            response.topics.retain(|topic| topic.error_code == 0);
        }
        let metadata = Metadata::from_wire(response)?;
        let brokers = metadata.brokers.iter().map(|broker| (broker.id, broker.address.clone()));
        self.addresses.lock().extend(brokers);
        Ok(metadata)
    }

    fn address(&self, id: NodeId) -> Result<String, ClientError> {
        let address = self.addresses.lock().get(&id).cloned();
        address.ok_or_else(|| {
            ClientError::refused(format_args!("broker {id}"), ErrorCode::LeaderNotAvailable)
        })
    }

    async fn shared(&self, address: &str) -> Result<Arc<Connection>, ClientError> {
        if let Some(open) = self.connections.lock().get(address).filter(|c| !c.is_closed()) {
            return Ok(open.clone());
        }
        let connection = Arc::new(Connection::open(address, &self.options).await?);
        self.connections.lock().insert(address.to_owned(), connection.clone());
        Ok(connection)
    }
}
