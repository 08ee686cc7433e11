//! Carries openraft's requests: both the side that asks and the side that answers.

use std::sync::Arc;
use std::time::Duration;

use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{RPCOption, RaftNetworkFactory, RaftNetworkV2};
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::{SnapshotOf, VoteOf};
use tokio::time::timeout;

use crate::lines::Lines;
use crate::node::Node;
use crate::snapshot::Snapshot;
use crate::stored::{Member, Peer, Types};
use crate::wire::{RaftCall, Reply, Request};

/// An append is answered after a sync, which a busy disk takes its time over.
const APPEND_TIMEOUT: Duration = Duration::from_secs(3);
const SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) struct Network(pub(crate) Arc<Lines>);

pub(crate) struct Line {
    lines: Arc<Lines>,
    member: Member,
    peer: Peer,
}

fn unreachable() -> Unreachable<Types> {
    Unreachable::new(&std::io::Error::other("the member did not answer"))
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Line;

    async fn new_client(&mut self, member: Member, peer: &Peer) -> Line {
        Line { lines: Arc::clone(&self.0), member, peer: peer.clone() }
    }
}

impl Line {
    async fn call(&self, call: RaftCall, patience: Duration) -> Option<Reply> {
        let route = self.lines.route(self.member, &self.peer);
        let reply = self.lines.call(&route, Request::Raft(self.member, call));
        timeout(patience, reply).await.ok()?.ok()
    }

    async fn ask_vote(
        &self,
        request: VoteRequest<Types>,
        is_trial: bool,
        option: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        let (vote, last) = (request.vote.into(), request.last_log_id.map(Into::into));
        let call =
            RaftCall::Vote { vote, last, is_trial, is_transfer: request.leadership_transfer };
        match self.call(call, option.hard_ttl()).await {
            Some(Reply::Voted { vote, is_granted, last }) => {
                Ok(VoteResponse::new(VoteOf::<Types>::from(vote), last.map(Into::into), is_granted))
            }
            _ => Err(unreachable().into()),
        }
    }
}

impl RaftNetworkV2<Types> for Line {
    type SnapshotData = Snapshot;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendEntriesResponse<Types>, RPCError<Types>> {
        let call = RaftCall::Append {
            vote: request.vote.into(),
            after: request.prev_log_id.map(Into::into),
            entries: request.entries.into_iter().map(Into::into).collect(),
            committed: request.leader_commit.map(Into::into),
        };
        Ok(match self.call(call, APPEND_TIMEOUT).await {
            Some(Reply::Appended) => AppendEntriesResponse::Success,
            Some(Reply::AppendedUpTo(last)) => {
                AppendEntriesResponse::PartialSuccess(last.map(Into::into))
            }
            Some(Reply::Conflict) => AppendEntriesResponse::Conflict,
            Some(Reply::Seen(vote)) => AppendEntriesResponse::HigherVote(vote.into()),
            _ => return Err(unreachable().into()),
        })
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        option: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask_vote(request, false, option).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        option: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask_vote(request, true, option).await
    }

    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        snapshot: SnapshotOf<Types, Snapshot>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let call = RaftCall::Snapshot { vote: vote.into(), file: snapshot.snapshot.into_bytes() };
        tokio::select! {
            closed = cancel => Err(closed.into()),
            reply = self.call(call, SNAPSHOT_TIMEOUT) => match reply {
                Some(Reply::Seen(vote)) => Ok(SnapshotResponse::new(vote.into())),
                _ => Err(unreachable().into()),
            },
        }
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        option: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        let call = RaftCall::TakeOver {
            vote: (*request.from_leader()).into(),
            successor: *request.to_node_id(),
            last: request.last_log_id().copied().map(Into::into),
        };
        match self.call(call, option.hard_ttl()).await {
            Some(Reply::Appended) => Ok(Ok(())),
            _ => Err(unreachable().into()),
        }
    }
}

impl Node {
    /// `None` if Raft has stopped, or will not do it.
    pub(crate) async fn answer_raft(&self, call: RaftCall) -> Option<Reply> {
        Some(match call {
            RaftCall::Append { vote, after, entries, committed } => {
                // A node that was rolled back just as the cluster was finalized.
                if entries.iter().any(|it| it.format_after(self.settings.newest_format).is_some()) {
                    return None;
                }
                let request = AppendEntriesRequest {
                    vote: vote.into(),
                    prev_log_id: after.map(Into::into),
                    entries: entries.iter().map(Into::into).collect(),
                    leader_commit: committed.map(Into::into),
                };
                match self.raft.append_entries(request).await.ok()? {
                    AppendEntriesResponse::Success => Reply::Appended,
                    AppendEntriesResponse::PartialSuccess(last) => {
                        Reply::AppendedUpTo(last.map(Into::into))
                    }
                    AppendEntriesResponse::Conflict => Reply::Conflict,
                    AppendEntriesResponse::HigherVote(vote) => Reply::Seen(vote.into()),
                }
            }
            RaftCall::Vote { vote, last, is_trial, is_transfer } => {
                let (vote, last_log_id) = (vote.into(), last.map(Into::into));
                let request = VoteRequest { vote, last_log_id, leadership_transfer: is_transfer };
                let response = match is_trial {
                    true => self.raft.pre_vote(request).await.ok()?,
                    false => self.raft.vote(request).await.ok()?,
                };
                let (vote, last) = (response.vote.into(), response.last_log_id.map(Into::into));
                Reply::Voted { vote, is_granted: response.vote_granted, last }
            }
            RaftCall::Snapshot { vote, file } => {
                let snapshot = Snapshot::parse(file, &self.machine.folder).ok()?;
                let whole =
                    SnapshotOf::<Types, _> { meta: snapshot.progress.snapshot_meta(), snapshot };
                Reply::Seen(
                    self.raft.install_full_snapshot(vote.into(), whole).await.ok()?.vote.into(),
                )
            }
            RaftCall::TakeOver { vote, successor, last } => {
                let request =
                    TransferLeaderRequest::new(vote.into(), successor, last.map(Into::into));
                self.raft.handle_transfer_leader(request).await.ok()?.ok()?;
                Reply::Appended
            }
        })
    }
}
