//! `klamm backup` and `klamm restore`.

mod copying;
mod filling;
mod place;
pub(crate) mod restore;
pub(crate) mod take;

use bytes::Bytes;
use klamm_backup::{Answer, Ask};
use klamm_client::{ClientError, Cluster, Connection, check};
use klamm_protocol::backup::BackupRequest;
use klamm_protocol::{NodeId, PartitionId, StrBytes};

use crate::connect::Connect;

/// Kafka would just hang up on the first call.
async fn connect(options: &Connect) -> anyhow::Result<Cluster> {
    let cluster = options.cluster().await?;
    match call(&*cluster.any().await?, &Ask::Leaders(Vec::new()), Bytes::new()).await {
        Err(ClientError::Lost { address, .. }) => {
            anyhow::bail!("{address} has hung up: only Klamm can be backed up and restored")
        }
        Err(error) if !error.is_retriable() => Err(error.into()),
        _ => Ok(cluster),
    }
}

async fn call(
    connection: &Connection,
    ask: &Ask,
    batches: Bytes,
) -> Result<(Answer, Bytes), ClientError> {
    let ask = postcard::to_stdvec(ask).expect("plain data always serializes").into();
    let reply = connection.call_at(0, &BackupRequest { ask, batches }).await?;
    if reply.error_code != 0 {
        check(
            "the cluster",
            reply.error_code,
            StrBytes::from_utf8(reply.answer.clone()).ok().as_ref(),
        )?;
    }
    let answer = postcard::from_bytes(&reply.answer);
    Ok((answer.map_err(|_| connection.bad_reply("it is another version of Klamm"))?, reply.batches))
}

/// Of any broker, until one answers.
async fn ask(cluster: &Cluster, ask: &Ask) -> Result<Answer, ClientError> {
    let attempt = async || call(&*cluster.any().await?, ask, Bytes::new()).await;
    cluster.retry(attempt).await.map(|(answer, _)| answer)
}

fn unexpected() -> ClientError {
    ClientError::BadRequest("a broker has answered another question".into())
}

/// `None` for a partition that no longer exists, and `Some(None)` for one that has no leader now.
async fn leaders(
    cluster: &Cluster,
    partitions: Vec<PartitionId>,
) -> Result<Vec<Option<Option<NodeId>>>, ClientError> {
    let Answer::Leaders(leaders) = ask(cluster, &Ask::Leaders(partitions)).await? else {
        return Err(unexpected());
    };
    Ok(leaders)
}

/// One of its own, since a broker answers a connection in order.
async fn connect_to(cluster: &Cluster, broker: NodeId) -> Result<Connection, ClientError> {
    cluster.metadata(Some(&[])).await?;
    cluster.dedicated(broker).await
}

fn size(bytes: u64) -> String {
    bytesize::ByteSize(bytes).to_string()
}

fn time(unix_ms: i64) -> String {
    jiff::Timestamp::from_second(unix_ms / 1000).map(|it| it.to_string()).unwrap_or_default()
}
