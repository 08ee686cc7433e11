//! The one table of what is served. It drives dispatch, ApiVersions and the docs.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use klamm_engine::{NotAdmitted, Pace};
use klamm_metadata::QuotaKind;
use klamm_protocol::messages::ApiKey;
use klamm_protocol::{Release, RequestHead};

use crate::connection::{Hangup, Outgoing};
use crate::context::Context;
use crate::meters::api_name;
use crate::peer::Peer;

/// An [`Api`] whose handler is an `async fn(&Context, Request) -> Response`. The handler may be
/// dropped at any await, when its client goes away. `untimed` is for a reply with no throttle time.
macro_rules! api {
    ($key:ident, $request:ty, $versions:expr, $handle:path) => {
        api!(@ $key, $request, $versions, $handle, |cx, reply| reply.with_throttle_time_ms(cx.throttle_ms()))
    };
    ($key:ident, $request:ty, $versions:expr, $handle:path, untimed) => {
        api!(@ $key, $request, $versions, $handle, |cx, reply| reply)
    };
    (@ $key:ident, $request:ty, $versions:expr, $handle:path, |$cx:ident, $reply:ident| $finished:expr) => {
        $crate::api::Api::new(
            klamm_protocol::messages::ApiKey::$key as i16,
            $versions,
            |mut $cx, frame| {
                Box::pin(async move {
                    let request = $cx.decode::<$request>(frame)?;
                    let $reply = $handle(&$cx, request).await;
                    $cx.encode::<$request>(&$finished).map($crate::api::Reply::Now)
                })
            },
        )
    };
}

mod acls;
mod add_offsets_to_txn;
mod add_partitions_to_txn;
mod alter_configs;
mod alter_partition_reassignments;
mod alter_share_group_offsets;
mod api_versions;
mod backup;
mod client_quotas;
mod configs;
mod consumer_group_describe;
mod consumer_group_heartbeat;
mod create_partitions;
mod create_topics;
mod delete_groups;
mod delete_records;
mod delete_share_group_offsets;
mod delete_topics;
mod describe_cluster;
mod describe_configs;
mod describe_groups;
mod describe_log_dirs;
mod describe_producers;
mod describe_quorum;
mod describe_share_group_offsets;
mod describe_topic_partitions;
mod describe_transactions;
mod elect_leaders;
mod end_txn;
mod enter_namespace;
mod fetch;
mod find_coordinator;
mod heartbeat;
mod incremental_alter_configs;
mod init_producer_id;
mod items;
mod join_group;
mod leader_hints;
mod leave_group;
mod list_clients;
mod list_config_resources;
mod list_groups;
mod list_offsets;
mod list_offsets_0;
mod list_partition_reassignments;
mod list_transactions;
mod metadata;
mod offset_commit;
mod offset_delete;
mod offset_fetch;
mod offset_for_leader_epoch;
mod operations;
mod partition_commands;
mod peer;
mod produce;
mod raft_voters;
mod sasl_authenticate;
mod sasl_handshake;
mod scram_credentials;
mod share_acknowledge;
mod share_fetch;
mod share_group_describe;
mod share_group_heartbeat;
mod share_requests;
mod sync_group;
mod txn_offset_commit;
mod unregister_broker;
mod update_features;
mod upgrade;
mod write_txn_markers;

/// In order of key.
pub(crate) static APIS: &[Api] = &[
    produce::API,
    fetch::API,
    list_offsets::API,
    metadata::API,
    offset_commit::API,
    offset_fetch::API,
    find_coordinator::API,
    join_group::API,
    heartbeat::API,
    leave_group::API,
    sync_group::API,
    describe_groups::API,
    list_groups::API,
    sasl_handshake::API,
    api_versions::API,
    create_topics::API,
    delete_topics::API,
    delete_records::API,
    init_producer_id::API,
    offset_for_leader_epoch::API,
    add_partitions_to_txn::API,
    add_offsets_to_txn::API,
    end_txn::API,
    write_txn_markers::API,
    txn_offset_commit::API,
    acls::DESCRIBE,
    acls::CREATE,
    acls::DELETE,
    describe_configs::API,
    alter_configs::API,
    describe_log_dirs::API,
    sasl_authenticate::API,
    create_partitions::API,
    delete_groups::API,
    elect_leaders::API,
    incremental_alter_configs::API,
    alter_partition_reassignments::API,
    list_partition_reassignments::API,
    offset_delete::API,
    client_quotas::DESCRIBE,
    client_quotas::ALTER,
    scram_credentials::DESCRIBE,
    scram_credentials::ALTER,
    describe_quorum::API,
    update_features::API,
    describe_cluster::API,
    describe_producers::API,
    unregister_broker::API,
    describe_transactions::API,
    list_transactions::API,
    consumer_group_heartbeat::API,
    consumer_group_describe::API,
    list_config_resources::API,
    describe_topic_partitions::API,
    share_group_heartbeat::API,
    share_group_describe::API,
    share_fetch::API,
    share_acknowledge::API,
    raft_voters::ADD,
    raft_voters::REMOVE,
    describe_share_group_offsets::API,
    alter_share_group_offsets::API,
    delete_share_group_offsets::API,
    list_clients::API,
    upgrade::API,
    peer::API,
    enter_namespace::API,
    backup::API,
];

type Serving = BoxFuture<'static, Result<Reply, Hangup>>;
type Serve = fn(Context, Bytes) -> Serving;
pub(crate) type Pending = BoxFuture<'static, Result<Outgoing, Hangup>>;

pub(crate) struct Api {
    pub(crate) key: i16,
    pub(crate) versions: RangeInclusive<i16>,
    /// Klamm's own APIs are served on every listener, and advertised on none.
    is_own: bool,
    /// Whether it is served before the login.
    is_open: bool,
    /// Whether a request may begin while earlier ones wait for their replies.
    pub(crate) overlaps: bool,
    serve: Serve,
}

pub(crate) enum Reply {
    Now(Outgoing),
    /// The request has taken effect, and its reply has to wait.
    Later(Pending),
    /// The connection ends after it.
    Last(Outgoing, Box<Hangup>),
    Nothing,
}

impl Api {
    const fn new(key: i16, versions: RangeInclusive<i16>, serve: Serve) -> Self {
        Self { key, versions, is_own: false, is_open: false, overlaps: false, serve }
    }

    /// The one way to a handler, so that none can forget the login or the quota on its time.
    pub(crate) fn begin(&self, cx: Context, frame: Bytes) -> Result<Serving, Hangup> {
        cx.peer.check_turn(self.key)?;
        match &cx.session {
            None if !self.is_open => return Err(Hangup::NotLoggedIn(api_name(self.key))),
            // Nobody is ever put out of `public/default`.
            Some(it) if !it.namespace().is_public_default() && !cx.rights().is_admitted() => {
                return Err(NotAdmitted.into());
            }
            _ => {}
        }
        let is_timed = cx.peer.pace.lock().is_limited(QuotaKind::RequestTime);
        if !is_timed || cx.peer.replicates.load(Relaxed) {
            return Ok((self.serve)(cx, frame));
        }
        let (peer, serving) = (Arc::clone(&cx.peer), (self.serve)(cx, frame));
        Ok(Box::pin(async move { Pace::timing(&peer.pace, serving).await }))
    }

    /// What a listener serves that keeps to `release`. It may be nothing.
    fn versions_in(&self, release: Option<Release>) -> RangeInclusive<i16> {
        let (min, max) = self.versions.clone().into_inner();
        match release.filter(|_| !self.is_own).map(|release| release.versions(self.key)) {
            None => min..=max,
            Some(Some(theirs)) => min.max(theirs.min)..=max.min(theirs.max),
            Some(None) => max + 1..=max,
        }
    }
}

/// As in Kafka, a request that is not served ends its connection: no reply could be understood.
pub(crate) fn find(head: RequestHead, peer: &Peer) -> Result<&'static Api, Hangup> {
    let (RequestHead { key, version, .. }, release) = (head, peer.release);
    match (APIS.iter().find(|api| api.key == key), release) {
        (Some(api), _) if key == ApiKey::ApiVersions as i16 => Ok(api),
        (Some(api), Some(_)) if fetch::may_be_followers(head, peer) => Ok(api),
        (Some(api), _) if api.versions_in(release).contains(&version) => Ok(api),
        (Some(api), Some(release)) if api.versions.contains(&version) => {
            let name = api_name(key);
            let lack =
                format!("Kafka {release} (klamm.protocol.release) lacks {name} version {version}");
            Err(Hangup::NotServed(lack))
        }
        _ => Err(not_served(key, version)),
    }
}

/// Each of Kafka's APIs that a listener serves, by key and in order, with its versions.
pub fn served_versions(
    release: Option<Release>,
) -> impl Iterator<Item = (i16, RangeInclusive<i16>)> {
    let all = APIS.iter().filter(|api| !api.is_own);
    all.map(move |api| (api.key, api.versions_in(release))).filter(|(_, range)| !range.is_empty())
}

fn not_served(key: i16, version: i16) -> Hangup {
    Hangup::NotServed(format!("{} version {version} is not served", api_name(key)))
}
