//! `klamm clients` shows who is connected, so that stragglers are found before an upgrade.

use std::collections::{BTreeMap, BTreeSet};

use klamm_client::{Broker, ClientError, Cluster};
use klamm_protocol::clients::{ClientConnection, ListClientsRequest, ListClientsResponse};
use klamm_protocol::{NodeId, Release, api_name};
use serde::Serialize;

use crate::connect::Connect;
use crate::output::{Output, optional, table};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Only the clients that use a version which this Kafka release, such as 4.0, does not serve
    #[arg(long)]
    release: Option<Release>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connect: Connect,
}

/// The connections that look like one program.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct Identity {
    /// Both are null before the login.
    namespace: Option<String>,
    user: Option<String>,
    host: String,
    client_id: String,
    software_name: Option<String>,
    software_version: Option<String>,
    listener: String,
}

#[derive(Default)]
struct Activity {
    brokers: BTreeSet<NodeId>,
    connections: usize,
    versions: BTreeSet<(i16, i16)>,
}

#[derive(Serialize)]
struct Client {
    #[serde(flatten)]
    identity: Identity,
    brokers: BTreeSet<NodeId>,
    connections: usize,
    /// The oldest Kafka release that is as new as every version used.
    speaks: Option<String>,
    apis: Vec<Used>,
}

#[derive(Serialize)]
struct Used {
    key: i16,
    name: &'static str,
    version: i16,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let cluster = args.connect.cluster().await?;
    let mut found = BTreeMap::<_, Activity>::new();
    for broker in cluster.retry(|| cluster.metadata(Some(&[]))).await?.brokers {
        for connection in connections(&cluster, &broker).await? {
            let ClientConnection { host, listener, client_id, .. } = connection;
            let known = |text: String| Some(text).filter(|text| !text.is_empty());
            let software_name = known(connection.software_name);
            let software_version = known(connection.software_version);
            let (namespace, user) = (known(connection.namespace), known(connection.user));
            let identity = Identity {
                namespace,
                user,
                host,
                client_id,
                software_name,
                software_version,
                listener,
            };
            let activity = found.entry(identity).or_default();
            activity.brokers.insert(broker.id);
            activity.connections += 1;
            activity.versions.extend(connection.versions);
        }
    }
    let clients =
        found.into_iter().filter_map(|(who, activity)| client(who, activity, args.release));
    args.output.print(&clients.collect::<Vec<_>>(), |clients| render(clients))
}

async fn connections(cluster: &Cluster, broker: &Broker) -> anyhow::Result<Vec<ClientConnection>> {
    match cluster.broker(broker.id).await?.call_at(0, &ListClientsRequest {}).await {
        Err(ClientError::Lost { address, .. }) => {
            anyhow::bail!("{address} hung up when asked for its clients, which only Klamm can list")
        }
        Ok(ListClientsResponse { refusal: Some(cause), .. }) => {
            anyhow::bail!("cannot list the clients: {cause}")
        }
        response => Ok(response?.connections),
    }
}

/// With a release, only the versions that it lacks are kept, and only a client that has some.
fn client(identity: Identity, activity: Activity, release: Option<Release>) -> Option<Client> {
    let Activity { brokers, connections, versions } = activity;
    let firsts = versions.iter().filter_map(|&(key, version)| Release::first_with(key, version));
    let speaks = firsts.max().map(|release| release.to_string());
    let is_shown = |&(key, version): &(i16, i16)| {
        release.is_none_or(|release| !is_negotiation(key) && !release.serves(key, version))
    };
    let used = |(key, version)| Used { key, name: api_name(key).unwrap_or("UNKNOWN"), version };
    let apis: Vec<_> = versions.into_iter().filter(is_shown).map(used).collect();
    (release.is_none() || !apis.is_empty()).then_some(Client {
        identity,
        brokers,
        connections,
        speaks,
        apis,
    })
}

/// Every broker answers every version of ApiVersions, if only to say that it is too new.
fn is_negotiation(key: i16) -> bool {
    key == klamm_protocol::messages::ApiKey::ApiVersions as i16
}

fn render(clients: &[Client]) -> String {
    let rows = clients.iter().map(|Client { identity: who, connections, speaks, apis, .. }| {
        let apis: Vec<_> = apis.iter().map(|api| format!("{}:{}", api.name, api.version)).collect();
        [
            who.host.clone(),
            who.client_id.clone(),
            optional(who.software_name.as_ref()),
            optional(who.software_version.as_ref()),
            who.listener.clone(),
            optional(who.namespace.as_ref()),
            optional(who.user.as_ref()),
            connections.to_string(),
            optional(speaks.as_ref()),
            apis.join(","),
        ]
    });
    let header = [
        "HOST",
        "CLIENT",
        "SOFTWARE",
        "VERSION",
        "LISTENER",
        "NAMESPACE",
        "USER",
        "CONNECTIONS",
        "SPEAKS",
        "APIS",
    ];
    table(header, rows)
}
