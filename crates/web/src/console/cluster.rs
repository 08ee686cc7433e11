//! Brokers, namespaces, clients and links.

use std::collections::BTreeMap;

use klamm_engine::now_ms;
use klamm_engine::overview::{Crowd, Pulse, Traffic};
use klamm_metadata::settings::Limits;
use klamm_metadata::{BrokerState, Operation, Refusal};
use klamm_protocol::{NodeId, Release, api_name};
use klamm_security::Resource;
use serde_json::{Value, json};

use super::{Holder, Inside, MAX_ROWS, Search};
use crate::admin::json::{Json, Query};
use crate::admin::{Reply, links};

#[derive(Clone, Copy, Default)]
struct Duties {
    leads: usize,
    replicas: usize,
    behind: usize,
}

pub(super) fn traffic(it: Traffic) -> Value {
    json!({"recordsIn": it.records_in, "bytesIn": it.bytes_in, "bytesOut": it.bytes_out, "storedBytes": it.stored_bytes})
}

pub(super) async fn brokers(holder: Holder) -> Reply<Value> {
    let engine = &holder.engine;
    engine.authorize(holder.session(), Operation::Describe, Resource::Cluster)?;
    let (pulses, image, quorum) = (engine.pulses().await, engine.image(), engine.quorum().status());
    let (mut duties, mut thin, mut leaderless) = (BTreeMap::<NodeId, Duties>::new(), 0, 0);
    for (_, _, partition) in image.partitions() {
        thin += usize::from(partition.in_sync.len() < partition.original().len());
        leaderless += usize::from(partition.leader.is_none());
        for node in partition.replicas.iter() {
            let own = duties.entry(*node).or_default();
            own.replicas += 1;
            own.leads += usize::from(partition.leader == Some(*node));
            own.behind += usize::from(!partition.in_sync.contains(node));
        }
    }
    let brokers = image.brokers().map(|broker| {
        let Duties { leads, replicas, behind } =
            duties.get(&broker.id).copied().unwrap_or_default();
        let addresses = broker.endpoints.iter().map(|it| [it.listener.clone(), it.address()]);
        json!({
            "id": broker.id,
            "state": match broker.state {
                BrokerState::Active => "active",
                BrokerState::Stopping => "stopping",
                BrokerState::Fenced => "fenced",
            },
            "rack": broker.rack,
            "addresses": addresses.collect::<Vec<_>>(),
            "leads": leads,
            "replicas": replicas,
            "behind": behind,
            "pulse": pulses.get(&broker.id).map(pulse),
        })
    });
    let voters = quorum.members.iter().filter(|it| it.votes).map(|it| it.node);
    Ok(Json(json!({
        "at": now_ms(),
        "clusterId": image.cluster_id(),
        "controller": quorum.leader,
        "voters": voters.collect::<Vec<_>>(),
        "isInTouch": engine.quorum().is_in_touch(),
        "topics": image.topics().count(),
        "partitions": image.partition_count(),
        "underReplicated": thin,
        "leaderless": leaderless,
        "brokers": brokers.collect::<Vec<_>>(),
    })))
}

fn pulse(it: &Pulse) -> Value {
    json!({
        "version": it.version,
        "uptimeSeconds": it.uptime_seconds,
        "isHealthy": it.is_healthy,
        "isDiskFull": it.is_disk_full,
        "disk": it.disk.map(|(total, usable)| json!({"total": total, "usable": usable})),
        "failedLogs": it.failed_logs,
        "connections": it.connections.values().sum::<usize>(),
        "traffic": traffic(it.traffic),
    })
}

/// Those whose settings the caller may see.
pub(super) async fn namespaces(holder: Holder, Query(search): Query<Search>) -> Json<Value> {
    let (engine, image) = (&holder.engine, holder.engine.image());
    let pulses = engine.pulses().await;
    let mut tenant_bytes = BTreeMap::<_, u64>::new();
    for (name, _) in image.tenancy().spaces() {
        *tenant_bytes.entry(name.tenant()).or_default() += engine.stored_bytes(name).unwrap_or(0);
    }
    let seen = image.tenancy().spaces().filter(|(name, _)| {
        let inside = search.finds(name.as_str()).then(|| holder.peek_into(name)).flatten();
        inside.is_some_and(|it| {
            engine.rights(&it).allows(Operation::DescribeConfigs, Resource::Namespace)
        })
    });
    let (seen, rights): (Vec<_>, _) = (seen.collect(), engine.rights(holder.session()));
    let rows = seen.iter().take(MAX_ROWS).map(|(name, space)| {
        let on_each = pulses.values().filter_map(|it| it.connections.get(name.as_str()));
        // What the tenant stores tells of its other namespaces.
        let sees_tenant = rights.administers_tenant(name.tenant());
        json!({
            "name": name.as_str(),
            "topics": image.topics_in(name).filter(|it| !it.name.is_internal()).count(),
            "partitions": image.partition_count_in(name),
            "connections": on_each.clone().sum::<usize>(),
            "mostConnections": on_each.max().unwrap_or(&0),
            "storedBytes": engine.stored_bytes(name),
            "tenantStoredBytes": sees_tenant.then(|| tenant_bytes[name.tenant()]),
            "limits": limits(&space.limits),
            "tenantLimits": limits(&space.tenant_limits),
        })
    });
    Json(json!({"total": seen.len(), "rows": rows.collect::<Vec<_>>()}))
}

fn limits(it: &Limits) -> Value {
    json!({
        "bytes": it.bytes,
        "partitions": it.partitions,
        "connections": it.connections,
        "producerRate": it.producer_byte_rate,
        "consumerRate": it.consumer_byte_rate,
    })
}

/// Those of the namespace. The cluster's operators see all from `public/default`.
pub(super) async fn clients(inside: Inside, Query(search): Query<Search>) -> Reply<Value> {
    inside.authorize(Operation::Describe, Resource::Namespace)?;
    let sees_all = inside.namespace().is_public_default()
        && inside.allows(Operation::Describe, Resource::Cluster);
    let mut crowds = inside.engine.crowds(Some(inside.namespace()).filter(|_| !sees_all)).await;
    crowds.retain(|(_, Crowd { client: it, .. })| {
        [&it.client_id, &it.host, &it.user, &it.software_name].iter().any(|it| search.finds(it))
    });
    let rows = crowds.iter().take(MAX_ROWS).map(|(broker, Crowd { client, connections })| {
        let used = client.versions.iter().copied();
        let speaks = used.clone().filter_map(|(key, version)| Release::first_with(key, version)).max();
        json!({
            "broker": broker,
            "connections": connections,
            "host": client.host,
            "listener": client.listener,
            "namespace": client.namespace,
            "user": client.user,
            "clientId": client.client_id,
            "software": client.software_name,
            "version": client.software_version,
            "speaks": speaks.map(|it| it.to_string()),
            "apis": used.filter_map(|(key, version)| Some((api_name(key)?, version))).collect::<Vec<_>>(),
        })
    });
    Ok(Json(json!({"total": crowds.len(), "rows": rows.collect::<Vec<_>>()})))
}

pub(super) async fn links(inside: Inside) -> Reply<Vec<Value>> {
    inside.authorize(Operation::Describe, Resource::Namespace)?;
    let image = inside.engine.image();
    let space = image.tenancy().space(inside.namespace()).ok_or(Refusal::UnknownNamespace)?;
    let describe = |link| links::describe(&inside.engine, inside.namespace(), link);
    let each: Vec<_> = space.links.values().map(|link| describe(link)).collect();
    Ok(Json(futures_util::future::join_all(each).await))
}
