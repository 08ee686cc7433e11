//! The shell of the schema registry. Any node decides a change, and the controller stores it unless
//! another came first.

use std::sync::Arc;
use std::time::Duration;

use klamm_metadata::{
    Command, Image, LinkState, Namespace, Operation, Refusal, SchemaChange, Space,
};
use klamm_protocol::batch::CheckedBatch;
use klamm_protocol::{Offset, crc32c};
use klamm_schema::{Budget, Catalog, Changed, Compiler, Fault, topic_of};
use klamm_security::{Resource, Session};
use tokio::sync::{Mutex, Semaphore};
use tokio::time::timeout;

use crate::summary::summarize;
use crate::{Denied, Engine, Partition, PartitionError, SubmitError};

/// After this, a reader makes do with what this node has.
const PATIENCE: Duration = Duration::from_secs(1);
const TRIES: usize = 50;
const LANES: usize = 8;

#[derive(Clone, Debug, thiserror::Error)]
pub enum SchemaError {
    #[error(transparent)]
    Fault(#[from] Fault),
    #[error(transparent)]
    Submit(#[from] SubmitError),
    #[error("It was not found, but this node cannot reach the controller and may be behind.")]
    InDoubt,
}

pub(crate) struct Registries {
    compiler: Arc<Compiler>,
    /// A namespace's changes take turns, or all but one would be decided in vain.
    lanes: [Mutex<()>; LANES],
    /// A job holds its permit to its end, even if its client has hung up.
    comparing: Arc<Semaphore>,
}

impl Default for Registries {
    fn default() -> Self {
        Self {
            compiler: Arc::default(),
            lanes: Default::default(),
            comparing: Semaphore::new(LANES).into(),
        }
    }
}

impl Engine {
    /// With no subject, the right is that on the namespace.
    pub fn authorize_subject(
        &self,
        session: &Session,
        operation: Operation,
        subject: Option<&str>,
    ) -> Result<(), Denied> {
        let resource = subject.map_or(Resource::Namespace, |it| Resource::Topic(topic_of(it)));
        self.authorize(session, operation, resource)
    }

    /// Answers from a registry that has every change which any node has confirmed, if the controller
    /// can be reached. If not, what it finds still holds, but not what it misses.
    pub async fn read_schemas<T>(
        &self,
        namespace: &Namespace,
        read: impl AsyncFnOnce(Catalog) -> Result<T, SchemaError>,
    ) -> Result<T, SchemaError> {
        use Fault::{UnknownSchema, UnknownSubject, UnknownVersion};
        let is_current = self.catch_up_briefly().await;
        match read(self.catalog(&self.image(), namespace)?.0).await {
            Err(SchemaError::Fault(UnknownSchema | UnknownSubject(_) | UnknownVersion(_)))
                if !is_current =>
            {
                Err(SchemaError::InDoubt)
            }
            result => result,
        }
    }

    /// As this node has them just now.
    pub fn known_schemas(&self, namespace: &Namespace) -> Option<Catalog> {
        Some(self.catalog(&self.image(), namespace).ok()?.0)
    }

    /// For work that is too slow for an async thread, such as parsing or comparing a schema.
    pub async fn compare_schemas<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, SchemaError> {
        let turn = Arc::clone(&self.registries.comparing).acquire_owned().await;
        Ok(self.pool.run(move || (work(), turn).0).await?)
    }

    /// The rights are the caller's to check.
    pub async fn change_schemas<T: Send + 'static>(
        &self,
        session: &Session,
        decide: impl Fn(&Catalog) -> Changed<T> + Send + Sync + 'static,
    ) -> Result<T, SchemaError> {
        let note = |summary: &str| self.note_change(session, summary);
        self.edit_registry(session.namespace(), decide, note).await
    }

    pub(crate) async fn edit_registry<T: Send + 'static>(
        &self,
        namespace: &Namespace,
        decide: impl Fn(&Catalog) -> Changed<T> + Send + Sync + 'static,
        note: impl Fn(&str),
    ) -> Result<T, SchemaError> {
        self.catch_up_briefly().await;
        let lane = crc32c(&[namespace.as_str().as_bytes()]) as usize % LANES;
        let (_turn, decide) = (self.registries.lanes[lane].lock().await, Arc::new(decide));
        for _ in 0..TRIES {
            let (image, decide) = (self.image(), Arc::clone(&decide));
            let (catalog, space) = self.catalog(&image, namespace)?;
            let (answer, edits) = self.compare_schemas(move || decide(&catalog)).await?;
            if edits.is_empty() {
                return Ok(answer);
            }
            let change = SchemaChange { basis: (space.id, space.registry.revision()), edits };
            let command = Command::ChangeSchemas(namespace.clone(), change);
            let summary = summarize(&image, &command);
            match self.quorum.submit(command).await {
                Ok(_) => {
                    note(&summary);
                    return Ok(answer);
                }
                Err(SubmitError::Refused(Refusal::Outdated)) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Err(SubmitError::Refused(Refusal::Outdated).into())
    }

    pub async fn catch_up_briefly(&self) -> bool {
        self.quorum.is_in_touch()
            && matches!(timeout(PATIENCE, self.quorum.catch_up()).await, Ok(Ok(())))
    }

    pub(crate) fn catalog<'a>(
        &self,
        image: &'a Image,
        namespace: &Namespace,
    ) -> Result<(Catalog, &'a Space), SubmitError> {
        let space = image.tenancy().space(namespace).ok_or(Refusal::UnknownNamespace)?;
        let mut links = space.links.values();
        let link = links.find(|it| it.options.registry.is_some() && it.state != LinkState::Ended);
        let catalog = Catalog {
            registry: Arc::clone(&space.registry),
            compiler: Arc::clone(&self.registries.compiler),
            link: link.map(|link| link.name.clone()),
        };
        Ok((catalog, space))
    }

    /// This may take as long as a schema does to compile.
    pub(crate) fn check_payloads(
        &self,
        partition: &Partition,
        batch: &CheckedBatch,
        budget: &mut Budget,
    ) -> Result<(), PartitionError> {
        if !partition.settings.checks_payloads {
            return Ok(());
        }
        let image = self.image();
        let topic = &image.topic_by_id(partition.id().topic).ok_or(PartitionError::Unknown)?.name;
        let (catalog, _) =
            self.catalog(&image, topic.namespace()).or(Err(PartitionError::Unknown))?;
        let records = batch.records_at(Offset::ZERO)?;
        // The batch has been checked, so each of its records can be read.
        Ok(catalog.check(topic.as_str(), records.iter().flatten(), budget)?)
    }
}
