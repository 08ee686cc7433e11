//! How a node comes to be in a cluster, with no format step.
//!
//! A cluster is founded only when every listed voter answers and has an empty disk. With less, two
//! emptied disks could found a second cluster beside the first.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use crate::StartError;
use crate::lines::Route;
use crate::node::Node;
use crate::stored::{Member, Peer};
use crate::wire::{Reply, Request};

const ASK_TIMEOUT: Duration = Duration::from_millis(500);
const PAUSE: Duration = Duration::from_millis(50);
const COMPLAIN_EVERY: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Identity {
    member: Member,
    peer: Peer,
    is_blank: bool,
    /// Empty if it is blank, or its cluster has no name yet.
    cluster: String,
}

#[derive(Debug, PartialEq, Eq)]
enum Verdict {
    Found,
    Join(String),
    /// Most of the voters are in this cluster, and the node may not be.
    Foreign(String),
    Wait,
}

/// `own` is the cluster that the node belongs to or is told to, and may be empty.
fn judge(me: Member, own: &str, answers: &[Option<Identity>]) -> Verdict {
    let mut counts = BTreeMap::<&str, usize>::new();
    for answer in answers.iter().flatten().filter(|it| !it.cluster.is_empty()) {
        *counts.entry(&answer.cluster).or_default() += 1;
    }
    let majority = counts.iter().find(|(_, count)| **count * 2 > answers.len()).map(|(id, _)| *id);
    let have_all_answered = answers.iter().all(Option::is_some);
    let answers = || answers.iter().flatten();
    match (majority, counts.keys().next()) {
        (Some(id), _) if !own.is_empty() && id != own => Verdict::Foreign(id.into()),
        (Some(id), _) => Verdict::Join(id.into()),
        _ if counts.contains_key(own) => Verdict::Join(own.into()),
        _ if !have_all_answered => Verdict::Wait,
        // A single node that is growing.
        (_, Some(only)) if counts.len() == 1 && own.is_empty() => Verdict::Join((*only).into()),
        _ if answers().all(|it| it.is_blank) && answers().map(|it| it.member).min() == Some(me) => {
            Verdict::Found
        }
        _ => Verdict::Wait,
    }
}

impl Node {
    pub(crate) fn identity(&self) -> Identity {
        let is_blank = self.log.last().is_none();
        let cluster = if is_blank { String::new() } else { self.stored_cluster_id() };
        Identity { member: self.me, peer: self.peer.lock().clone(), is_blank, cluster }
    }

    /// Returns once the node knows which cluster to ask for membership, or is in one.
    pub(crate) async fn find_cluster(&self) -> Result<(), StartError> {
        let mut complained = Instant::now();
        loop {
            let is_blank = self.log.last().is_none();
            let answers = match self.lines.contacts.is_empty() {
                true => vec![Some(self.identity())],
                false => self.ask_voters().await,
            };
            let own = self.lines.cluster.lock().clone();
            match judge(self.me, &own, &answers) {
                Verdict::Foreign(theirs) => return Err(StartError::Foreign { own, theirs }),
                Verdict::Join(cluster) => {
                    *self.lines.cluster.lock() = cluster;
                    return Ok(());
                }
                _ if !is_blank => return Ok(()),
                Verdict::Found => {
                    let voter = |it: Identity| (it.member, Peer { aspires: false, ..it.peer });
                    let voters: BTreeMap<_, _> = answers.into_iter().flatten().map(voter).collect();
                    return self.raft.initialize(voters).await.map_err(StartError::raft);
                }
                Verdict::Wait if complained.elapsed() > COMPLAIN_EVERY => {
                    complained = Instant::now();
                    let contacts = self.lines.contacts.iter().zip(&answers);
                    let silent = contacts.filter(|(_, answer)| answer.is_none());
                    let silent: Vec<_> = silent.map(|(it, _)| it.address.to_string()).collect();
                    let clusters: Vec<_> = answers.iter().flatten().map(|it| &it.cluster).collect();
                    tracing::warn!(
                        ?silent,
                        ?clusters,
                        "waiting for all voters to be up and to agree on a cluster"
                    );
                }
                Verdict::Wait => {}
            }
            sleep(PAUSE).await;
        }
    }

    /// A node that has another id than the settings give it counts as silent.
    async fn ask_voters(&self) -> Vec<Option<Identity>> {
        let answers = join_all(self.lines.contacts.iter().map(|contact| async move {
            let route = Route::Address(contact.address.to_string());
            let reply = timeout(ASK_TIMEOUT, self.lines.call(&route, Request::Identify)).await;
            let Ok(Ok(Reply::Identity(it))) = reply else { return None };
            contact.id.is_none_or(|id| id == it.member.node).then_some(it)
        }));
        let answers = answers.await;
        let is_listed = answers.iter().flatten().any(|answer| answer.member == self.me);
        self.peer.lock().aspires |= is_listed && self.settings.is_controller;
        answers
    }
}

#[cfg(test)]
mod tests {
    use klamm_protocol::NodeId;

    use super::*;

    fn member(id: i32) -> Member {
        Member { node: NodeId::new(id).unwrap(), directory: Default::default() }
    }

    /// Each voter is silent (-), blank (0), or in the cluster that its letter names.
    fn verdict(me: i32, own: &str, voters: &str) -> Verdict {
        let answer = |(id, state): (i32, char)| {
            let cluster = if state == '0' { String::new() } else { state.into() };
            let (member, peer) = (member(id), Peer::default());
            (state != '-').then_some(Identity { member, peer, is_blank: state == '0', cluster })
        };
        judge(member(me), own, &(1..).zip(voters.chars()).map(answer).collect::<Vec<_>>())
    }

    #[test]
    fn only_the_first_voter_founds_and_only_when_all_are_blank() {
        assert_eq!(verdict(1, "", "000"), Verdict::Found);
        assert_eq!(verdict(1, "a", "000"), Verdict::Found);
        assert_eq!(verdict(2, "", "000"), Verdict::Wait);
        assert_eq!(verdict(0, "", "000"), Verdict::Wait);
        assert_eq!(verdict(1, "", "00-"), Verdict::Wait);
        assert_eq!(verdict(1, "", "00a"), Verdict::Join("a".into()));
    }

    #[test]
    fn a_stranger_among_the_voters_draws_nobody_to_its_cluster() {
        assert_eq!(verdict(3, "b", "aab"), Verdict::Foreign("a".into()));
        assert_eq!(verdict(1, "a", "a-b"), Verdict::Join("a".into()));
        assert_eq!(verdict(4, "", "aab"), Verdict::Join("a".into()));
        assert_eq!(verdict(2, "", "-0b"), Verdict::Wait);
        assert_eq!(verdict(2, "", "a0b"), Verdict::Wait);
    }
}
