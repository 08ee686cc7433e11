//! Who is in the quorum. Every node is a member, and some members vote.
//!
//! A member is a node id together with its disk. So a node whose disk was emptied is a new member,
//! which takes the old one's vote by an ordinary change of the voters, once it has caught up.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use klamm_metadata::DirectoryId;
use klamm_protocol::NodeId;
use openraft::ChangeMembers;
use openraft::async_runtime::WatchReceiver;
use serde::{Deserialize, Serialize};

use crate::node::Node;
use crate::stored::{Member, Peer};

/// A silent member that neither votes nor is a broker is dropped after this long.
const FORGET_AFTER: Duration = Duration::from_secs(60);

type Change = ChangeMembers<Member, Peer>;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum VoterChange {
    Add(NodeId, DirectoryId),
    Remove(NodeId, DirectoryId),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum VoterError {
    #[error("Node {0} is already a voter.")]
    AlreadyVotes(NodeId),
    #[error("No voter has the id {0} and this directory id.")]
    NoSuchVoter(NodeId),
    #[error("Node {0} has not joined with this directory id, or has not caught up.")]
    NotCaughtUp(NodeId),
    #[error("Node {0} cannot vote: it needs the controller role and a controller listener.")]
    CannotVote(NodeId),
    #[error("Without node {0}, too few voters would be up for a quorum.")]
    Needed(NodeId),
    #[error("The quorum has no leader just now, or the leader has changed.")]
    Unavailable,
}

impl Node {
    /// One step toward the members that the heartbeats call for.
    pub(crate) fn next_change_of_members(&self) -> Option<Change> {
        let stored = self.members();
        let (members, image) = (stored.membership(), self.machine.image());
        let _nobody_else = self.changing_members.try_lock().ok()?;
        if members.get_joint_config().len() > 1 {
            // An earlier leader was in the middle of a change.
            return Some(Change::AddVoterIds(BTreeSet::new()));
        }
        let voters: BTreeSet<_> = members.voter_ids().collect();
        let mut office = self.office.lock();
        let office = office.as_mut()?;
        office
            .heard
            .retain(|member, (time, _)| time.elapsed() < FORGET_AFTER || *member == self.me);
        let is_up = |member: &Member| {
            let heard = office.heard.get(member);
            *member == self.me
                || heard.is_some_and(|(at, _)| at.elapsed() < self.settings.session_timeout)
        };
        for (&member, (_, peer)) in office.heard.iter().filter(|(member, _)| is_up(member)) {
            let Some(known) = members.get_node(&member) else {
                tracing::info!(node = %member.node, "a node joins the quorum");
                return Some(Change::AddNodes([(member, peer.clone())].into()));
            };
            let aspires = if known.can_vote { known.aspires } else { peer.aspires };
            let current = Peer { aspires, ..peer.clone() };
            if *known != current {
                return Some(Change::SetNodes([(member, current)].into()));
            }
            let mut earlier = members
                .nodes()
                .map(|(it, _)| *it)
                .filter(|it| it.node == member.node && !is_up(it));
            let earlier = earlier.next();
            if let Some(earlier) = earlier.filter(|it| !voters.contains(it)) {
                return Some(Change::RemoveNodes([earlier].into()));
            }
            let has_rival = voters.iter().any(|it| it.node == member.node && is_up(it));
            if (known.aspires || earlier.is_some())
                && peer.can_vote
                && !has_rival
                && self.has_caught_up(member)
            {
                tracing::info!(node = %member.node, "a node becomes a voter");
                let others = voters.iter().copied().filter(|it| it.node != member.node);
                return Some(with_voters(others.chain([member]).collect(), member, peer));
            }
        }
        let is_gone =
            |it: &Member| !office.heard.contains_key(it) && image.broker(it.node).is_none();
        let gone =
            members.learner_ids().find(is_gone).filter(|_| office.since.elapsed() > FORGET_AFTER);
        gone.map(|member| Change::RemoveNodes([member].into()))
    }

    /// A failure is left to the next step, or the next leader.
    pub(crate) async fn change_members(&self, change: Change) {
        let _alone = self.changing_members.lock().await;
        let _ = self.raft.change_membership(change, true).await;
    }

    pub(crate) async fn change_voters(&self, change: VoterChange) -> Result<(), VoterError> {
        let _alone = self.changing_members.lock().await;
        let members = self.members();
        let mut voters: BTreeSet<_> = members.voter_ids().collect();
        let (VoterChange::Add(node, directory) | VoterChange::Remove(node, directory)) = change;
        let member = Member { node, directory };
        let peer = members.membership().get_node(&member);
        let peer = match change {
            VoterChange::Add(..) if voters.iter().any(|voter| voter.node == node) => {
                return Err(VoterError::AlreadyVotes(node));
            }
            VoterChange::Add(..) if peer.is_some_and(|peer| !peer.can_vote) => {
                return Err(VoterError::CannotVote(node));
            }
            VoterChange::Add(..) => {
                voters.insert(member);
                peer.filter(|_| self.has_caught_up(member)).ok_or(VoterError::NotCaughtUp(node))?
            }
            VoterChange::Remove(..) => {
                let peer =
                    peer.filter(|_| voters.remove(&member)).ok_or(VoterError::NoSuchVoter(node))?;
                if 2 * voters.iter().filter(|&&voter| self.has_caught_up(voter)).count()
                    <= voters.len()
                {
                    return Err(VoterError::Needed(node));
                }
                peer
            }
        };
        let changed = self.raft.change_membership(with_voters(voters, member, peer), true).await;
        changed.or(Err(VoterError::Unavailable))?;
        tracing::info!(?change, "the voters have changed");
        if matches!(change, VoterChange::Remove(..)) && member == self.me {
            self.hand_over().await;
        }
        Ok(())
    }

    /// Whether it answers, and lacks no more than the entries that may be on their way.
    fn has_caught_up(&self, member: Member) -> bool {
        const IN_FLIGHT: u64 = 8;
        let status = self.status();
        let is_near = |end: u64| end > 0 && end + IN_FLIGHT >= status.committed_end;
        status.members.iter().any(|it| it.is(member) && it.is_in_touch && is_near(it.log_end))
    }

    /// Asks the voter that has most of the log to lead, and waits a moment for that.
    pub(crate) async fn hand_over(&self) {
        let status = self.status();
        let others =
            status.members.iter().filter(|it| it.votes && it.is_in_touch && !it.is(self.me));
        let Some(best) = others.max_by_key(|it| it.log_end).filter(|_| self.raft.is_leader())
        else {
            return;
        };
        let _ = self
            .raft
            .trigger()
            .transfer_leader(Member { node: best.node, directory: best.directory })
            .await;
        let changed = self.leader_changes_from(Some(self.me));
        let _ = tokio::time::timeout(self.settings.election_timeout, changed).await;
    }

    pub(crate) fn is_running(&self) -> bool {
        self.raft.metrics().borrow_watched().running_state.is_ok()
    }
}

/// From now on, only an operator decides whether `member` votes.
fn with_voters(voters: BTreeSet<Member>, member: Member, peer: &Peer) -> Change {
    let settled = BTreeMap::from([(member, Peer { aspires: false, ..peer.clone() })]);
    Change::Batch(vec![Change::SetNodes(settled), Change::ReplaceAllVoters(voters)])
}
