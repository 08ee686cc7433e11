use std::collections::{BTreeMap, BTreeSet};

use klamm_client::{ClientError, Cluster, Connection, check};
use klamm_protocol::ErrorCode;
use klamm_protocol::messages::{
    ConsumerGroupDescribeRequest, DescribeGroupsRequest, ShareGroupDescribeRequest,
};
use serde::Serialize;

use super::consumer_protocol::{Assignment, PROTOCOL_TYPE, decode_assignment};
use super::{commits, cursors, no_such_group, wire_id};
use crate::offsets::{Offsets, Place, locate_available};
use crate::output::{joined, optional, table};

#[derive(Serialize)]
pub(crate) struct Description {
    pub group: String,
    #[serde(flatten)]
    pub membership: Membership,
    total_lag: i64,
    pub offsets: Vec<Progress>,
}

#[derive(Serialize)]
pub(crate) struct Membership {
    pub state: String,
    pub assignor: String,
    pub members: Vec<Member>,
    #[serde(skip)]
    pub is_share: bool,
}

#[derive(Serialize)]
pub(crate) struct Member {
    pub member_id: String,
    instance_id: Option<String>,
    pub client_id: String,
    pub host: String,
    pub assignment: Assignment,
}

#[derive(Serialize)]
pub(crate) struct Progress {
    pub topic: String,
    pub partition: i32,
    pub committed_offset: Option<i64>,
    pub end_offset: Option<i64>,
    pub lag: Option<i64>,
    pub member_id: Option<String>,
}

pub(crate) async fn describe(cluster: &Cluster, group: &str) -> anyhow::Result<Description> {
    let membership = membership(cluster, group).await?;
    let is_share = membership.as_ref().is_some_and(|found| found.is_share);
    let commits = match is_share {
        true => cursors::fetch(cluster, group).await?,
        false => commits::fetch(cluster, group).await?,
    };
    // Kafka 0.10.0 forgets a group with its last member, and keeps only its offsets.
    let empty = Membership {
        state: "Empty".into(),
        assignor: String::new(),
        members: Vec::new(),
        is_share,
    };
    let membership = membership.or((!commits.is_empty()).then_some(empty));
    let membership = membership.ok_or_else(|| no_such_group(group))?;
    let mut owners = BTreeMap::<&String, BTreeMap<i32, &String>>::new();
    // A share group's partitions are every member's.
    for member in membership.members.iter().filter(|_| !is_share) {
        for (topic, partitions) in &member.assignment {
            let owned = partitions.iter().map(|&index| (index, &member.member_id));
            owners.entry(topic).or_default().extend(owned);
        }
    }
    let mut offsets = Vec::new();
    for topic in commits.keys().chain(owners.keys().copied()).collect::<BTreeSet<_>>() {
        let ends = match cluster.retry(|| cluster.topic(topic)).await {
            Err(ClientError::NoSuchTopic(_)) => Offsets::new(),
            found => locate_available(cluster, &found?, Place::End).await?,
        };
        let committed = commits.get(topic).cloned().unwrap_or_default();
        let owners = owners.get(topic).cloned().unwrap_or_default();
        for &partition in committed.keys().chain(owners.keys()).collect::<BTreeSet<_>>() {
            let (done, end) = (committed.get(&partition).copied(), ends.get(&partition).copied());
            offsets.push(Progress {
                topic: topic.clone(),
                partition,
                committed_offset: done,
                end_offset: end,
                lag: end.zip(done).map(|(end, done)| end - done),
                member_id: owners.get(&partition).map(ToString::to_string),
            });
        }
    }
    // An offset past the end shows as negative lag, and must not hide the lag of the others.
    let total_lag = offsets.iter().filter_map(|progress| progress.lag).map(|lag| lag.max(0)).sum();
    Ok(Description { group: group.to_owned(), membership, total_lag, offsets })
}

/// `None` if there is no such group.
pub(crate) async fn membership(
    cluster: &Cluster,
    group: &str,
) -> Result<Option<Membership>, ClientError> {
    let attempt = || async {
        let coordinator = cluster.coordinator(group).await?;
        let is_missing = |found: &Result<_, ClientError>| {
            found.as_ref().is_err_and(|error| error.code() == Some(ErrorCode::GroupIdNotFound))
        };
        // Each protocol's groups are seen by its own API alone.
        let mut found = classic(&coordinator, group).await;
        if is_missing(&found) && coordinator.version::<ConsumerGroupDescribeRequest>().is_ok() {
            found = broker_assigned(&coordinator, group).await;
        }
        if is_missing(&found) && coordinator.version::<ShareGroupDescribeRequest>().is_ok() {
            match share(&coordinator, group).await {
                // The cluster has the API, and the feature is off.
                Err(error) if error.code() == Some(ErrorCode::UnsupportedVersion) => {}
                other => found = other,
            }
        }
        if is_missing(&found) { Ok(None) } else { found.map(Some) }
    };
    cluster.retry(attempt).await
}

async fn classic(coordinator: &Connection, group: &str) -> Result<Membership, ClientError> {
    let request = DescribeGroupsRequest::default().with_groups(vec![wire_id(group)]);
    let found = coordinator.only(coordinator.call(&request).await?.groups)?;
    check(format_args!("group {group:?}"), found.error_code, found.error_message.as_ref())?;
    // This is how versions before 6 say that there is no such group.
    if found.group_state == *"Dead" {
        return Err(ClientError::refused(group, ErrorCode::GroupIdNotFound));
    }
    let members = found.members.iter().map(|member| Member {
        member_id: member.member_id.to_string(),
        instance_id: member.group_instance_id.as_deref().map(str::to_owned),
        client_id: member.client_id.to_string(),
        host: member.client_host.to_string(),
        assignment: decode_assignment(&member.member_assignment)
            .filter(|_| found.protocol_type == *PROTOCOL_TYPE)
            .unwrap_or_default(),
    });
    Ok(Membership {
        state: found.group_state.to_string(),
        assignor: found.protocol_data.to_string(),
        members: members.collect(),
        is_share: false,
    })
}

async fn broker_assigned(coordinator: &Connection, group: &str) -> Result<Membership, ClientError> {
    let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![wire_id(group)]);
    let found = coordinator.only(coordinator.call(&request).await?.groups)?;
    check(format_args!("group {group:?}"), found.error_code, found.error_message.as_ref())?;
    let members = found.members.into_iter().map(|member| Member {
        member_id: member.member_id.to_string(),
        instance_id: member.instance_id.as_deref().map(str::to_owned),
        client_id: member.client_id.to_string(),
        host: member.client_host.to_string(),
        assignment: (member.assignment.topic_partitions.into_iter())
            .map(|topic| (topic.topic_name.to_string(), topic.partitions))
            .collect(),
    });
    Ok(Membership {
        state: found.group_state.to_string(),
        assignor: found.assignor_name.to_string(),
        members: members.collect(),
        is_share: false,
    })
}

async fn share(coordinator: &Connection, group: &str) -> Result<Membership, ClientError> {
    let request = ShareGroupDescribeRequest::default().with_group_ids(vec![wire_id(group)]);
    let found = coordinator.only(coordinator.call(&request).await?.groups)?;
    check(format_args!("group {group:?}"), found.error_code, found.error_message.as_ref())?;
    let members = found.members.into_iter().map(|member| Member {
        member_id: member.member_id.to_string(),
        instance_id: None,
        client_id: member.client_id.to_string(),
        host: member.client_host.to_string(),
        assignment: (member.assignment.topic_partitions.into_iter())
            .map(|topic| (topic.topic_name.to_string(), topic.partitions))
            .collect(),
    });
    Ok(Membership {
        state: found.group_state.to_string(),
        assignor: found.assignor_name.to_string(),
        members: members.collect(),
        is_share: true,
    })
}

pub(super) fn render(description: &Description) -> String {
    let Description { group, membership, total_lag, offsets } = description;
    let Membership { state, assignor, members, .. } = membership;
    let head = [group, state, assignor, &members.len().to_string(), &total_lag.to_string()];
    let mut tables =
        vec![table(["GROUP", "STATE", "ASSIGNOR", "MEMBERS", "LAG"], [head.map(String::clone)])];
    if !offsets.is_empty() {
        let rows = offsets.iter().map(|p| {
            [
                p.topic.clone(),
                p.partition.to_string(),
                optional(p.committed_offset),
                optional(p.end_offset),
                optional(p.lag),
                optional(p.member_id.as_ref()),
            ]
        });
        tables.push(table(["TOPIC", "PARTITION", "COMMITTED", "END", "LAG", "MEMBER"], rows));
    }
    tables.extend(render_members(members));
    tables.join("\n\n")
}

pub(crate) fn render_members(members: &[Member]) -> Option<String> {
    let rows = members.iter().map(|m| {
        let topics = m.assignment.iter().map(|(name, own)| format!("{name}:{}", joined(own)));
        [
            m.member_id.clone(),
            optional(m.instance_id.as_ref()),
            m.client_id.clone(),
            m.host.clone(),
            topics.collect::<Vec<_>>().join(" "),
        ]
    });
    (!members.is_empty())
        .then(|| table(["MEMBER", "INSTANCE", "CLIENT", "HOST", "PARTITIONS"], rows))
}
