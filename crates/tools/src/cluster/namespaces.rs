//! A connection sees one namespace, and a broker holds the partitions of all. So these commands visit
//! each namespace in turn, and name a topic of any but the connection's own in full.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};

use futures_util::{StreamExt, TryStreamExt, stream};
use klamm_client::{ClientError, Cluster, Options, check};
use klamm_metadata::Namespace;
use klamm_protocol::namespaces::{EnterNamespaceRequest, EnterNamespaceResponse};

use crate::names::{full_topic, split_topic};

/// Connections to further namespaces are closed after each use, since files are scarce.
const MAX_KEPT: usize = 64;
const VISITS_AT_ONCE: usize = 8;

/// `None` is the namespace that the command connected to.
pub(super) type Place = Option<Namespace>;

pub(super) struct Namespaces {
    home: Arc<Cluster>,
    /// False for Apache Kafka, and under `--namespace`.
    has_others: bool,
    kept: Mutex<HashMap<Namespace, Arc<Cluster>>>,
}

impl Namespaces {
    pub(super) async fn of(home: Cluster) -> Result<Self, ClientError> {
        let has_others = home.options().namespace.is_none() && is_klamm(&home).await?;
        Ok(Self { home: Arc::new(home), has_others, kept: Mutex::default() })
    }

    /// Whether it is a cluster of Klamm, and no `--namespace` narrows the view.
    pub(super) fn is_all_of_klamm(&self) -> bool {
        self.has_others
    }

    /// For what concerns no topic.
    pub(super) fn home(&self) -> &Cluster {
        &self.home
    }

    /// Those that the user may enter now. For an administrator of the cluster, that is all.
    pub(super) async fn places(&self) -> Result<BTreeSet<Place>, ClientError> {
        let mut places = BTreeSet::from([None]);
        if self.has_others {
            let listed = self.home.retry(|| list(&self.home)).await?;
            let others = listed.namespaces.iter().filter(|name| **name != listed.namespace);
            places.extend(others.map(|name| Namespace::parse(name).ok()));
        }
        Ok(places)
    }

    /// Gives `None` if the namespace has been deleted since it was listed.
    pub(super) async fn visit<T>(
        &self,
        place: &Place,
        ask: impl AsyncFn(&Cluster) -> Result<T, ClientError>,
    ) -> Result<Option<T>, ClientError> {
        let attempt = || async {
            match async { ask(&*self.connect(place).await?).await }.await {
                Err(_) if place.is_some() && !self.places().await?.contains(place) => Ok(None),
                outcome => outcome.map(Some),
            }
        };
        self.home.retry(attempt).await
    }

    /// Gathers what `ask` finds in each place.
    pub(super) async fn visit_all<T>(
        &self,
        places: &BTreeSet<Place>,
        ask: impl AsyncFn(&Cluster, &Place) -> Result<Vec<T>, ClientError>,
    ) -> Result<Vec<T>, ClientError> {
        let ask = &ask;
        let visit =
            async |place| self.visit(place, async |cluster| ask(cluster, place).await).await;
        let visits = stream::iter(places).map(visit).buffered(VISITS_AT_ONCE);
        Ok(visits.try_collect::<Vec<_>>().await?.into_iter().flatten().flatten().collect())
    }

    async fn connect(&self, place: &Place) -> Result<Arc<Cluster>, ClientError> {
        let Some(namespace) = place else { return Ok(self.home.clone()) };
        let kept = || self.kept.lock().expect("nothing panics under this lock");
        if let Some(open) = kept().get(namespace) {
            return Ok(open.clone());
        }
        let brokers = self.home.metadata(Some(&[])).await?.brokers;
        let options =
            Options { namespace: Some(namespace.to_string()), ..self.home.options().clone() };
        let addresses = brokers.into_iter().map(|broker| broker.address).collect();
        let cluster = Arc::new(Cluster::connect(addresses, options).await?);
        if kept().len() < MAX_KEPT {
            kept().insert(namespace.clone(), cluster.clone());
        }
        Ok(cluster)
    }
}

async fn list(cluster: &Cluster) -> Result<EnterNamespaceResponse, ClientError> {
    let reply = cluster.any().await?.call_at(0, &EnterNamespaceRequest::default()).await?;
    check("cannot list the namespaces", reply.error_code, Some(&reply.error_message))?;
    Ok(reply)
}

/// Kafka hangs up on the question. So does a broker that dies, and to take that for Kafka would have
/// a drain leave replicas behind. It does not die twice, though, with a new login in between.
async fn is_klamm(cluster: &Cluster) -> Result<bool, ClientError> {
    for _ in 0..2 {
        cluster.retry(|| cluster.any()).await?;
        match list(cluster).await {
            Err(ClientError::Lost { .. }) => {}
            outcome => return outcome.map(|_| true),
        }
    }
    Ok(false)
}

pub(super) fn qualified(place: &Place, topic: &str) -> String {
    place.as_ref().map_or_else(|| topic.to_owned(), |namespace| full_topic(namespace, topic))
}

/// Undoes [`qualified`].
pub(super) fn located(topic: &str) -> (Place, &str) {
    split_topic(topic).unwrap_or((None, topic))
}

/// Cuts items that are in order of topic into runs of at most `most`, each within one namespace.
pub(super) fn batches<T>(
    items: &[T],
    most: usize,
    topic: fn(&T) -> &str,
) -> impl Iterator<Item = (Place, &[T])> {
    let place = move |item| located(topic(item)).0;
    let runs = items.chunk_by(move |a, b| located(topic(a)).0 == located(topic(b)).0);
    runs.flat_map(move |run| run.chunks(most)).map(move |batch| (place(&batch[0]), batch))
}
