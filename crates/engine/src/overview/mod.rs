//! The cluster as a whole, for somebody who asks one node. That node asks the others.
//!
//! Nothing here checks a right, and nothing is gathered until it is asked for.

mod browsing;
mod groups;
mod nodes;

use std::sync::Arc;

use futures_util::future::join_all;
use klamm_metadata::{GroupName, Namespace};
use klamm_protocol::{NodeId, Offset, PartitionId};
use serde::{Deserialize, Serialize};

pub(crate) use self::browsing::Browsers;
pub use self::browsing::{Excerpt, Field, Glimpse, Window};
pub use self::groups::{GroupOverview, Participant};
pub use self::nodes::{Crowd, Holding, Pulse, Traffic};
use crate::Engine;
use crate::cluster::peers::{Call, Reply};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Question {
    Pulse,
    Traffic(Namespace),
    Holdings(Vec<PartitionId>),
    Crowds(Option<Namespace>),
    Groups(Namespace),
    Group(GroupName),
    Commit(GroupName, Vec<(PartitionId, Offset)>),
    Browse(Vec<(PartitionId, Window)>),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Answer {
    Pulse(Pulse),
    Traffic(Vec<(klamm_protocol::TopicId, Traffic)>),
    Holdings(Vec<Option<Holding>>),
    Crowds(Vec<Crowd>),
    Groups(Option<Vec<GroupOverview>>),
    Committed(Result<(), klamm_coordinator::SteeringError>),
    Excerpts(Vec<Result<Excerpt, String>>),
}

fn answer_in(reply: Option<Reply>) -> Option<Answer> {
    match reply? {
        Reply::Overview(answer) => Some(answer),
        _ => None,
    }
}

impl Engine {
    async fn inquire(self: &Arc<Self>, node: NodeId, question: Question) -> Option<Answer> {
        answer_in(self.ask(node, Call::Overview(question)).await)
    }

    /// Of each broker that is not fenced. One that does not answer has `None`.
    async fn inquire_of_all(self: &Arc<Self>, question: Question) -> Vec<(NodeId, Option<Answer>)> {
        let image = self.image();
        let ask = async |node| (node, self.inquire(node, question.clone()).await);
        let nodes: Vec<_> = image.brokers().filter(|it| !it.is_fenced()).map(|it| it.id).collect();
        join_all(nodes.into_iter().map(ask).collect::<Vec<_>>()).await
    }

    pub(crate) async fn answer_for_overview(self: &Arc<Self>, question: Question) -> Answer {
        let engine = Arc::clone(self);
        match question {
            Question::Pulse => Answer::Pulse(self.pulse_here().await),
            Question::Traffic(namespace) => {
                Answer::Traffic(self.pool.run(move || engine.traffic_here(&namespace)).await)
            }
            Question::Holdings(ids) => {
                let each = move || ids.into_iter().map(|id| engine.holding_here(id)).collect();
                Answer::Holdings(self.pool.run(each).await)
            }
            Question::Crowds(namespace) => {
                Answer::Crowds(self.pool.run(move || engine.crowds_here(namespace.as_ref())).await)
            }
            Question::Groups(namespace) => Answer::Groups(self.overviews_here(&namespace).await),
            Question::Group(group) => Answer::Groups(self.overview_here(&group).await),
            Question::Commit(group, offsets) => {
                Answer::Committed(self.commit_here(&group, offsets).await)
            }
            Question::Browse(windows) => {
                // The job keeps its turn, since it goes on when its caller has gone.
                let turn = self.browsers.turn().await;
                Answer::Excerpts(self.pool.run(move || (engine.browse_here(windows), turn).0).await)
            }
        }
    }
}
