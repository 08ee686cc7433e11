//! Creates topics on first use.

use klamm_metadata::{Command, Layout, NewTopic, Outcome, Overrides, TopicName};
use klamm_protocol::TopicId;
use klamm_security::Session;

use crate::{Engine, SubmitError};

impl Engine {
    /// Creates each topic with the broker's defaults, and returns a result for each.
    pub async fn create_on_first_use(
        &self,
        session: &Session,
        names: Vec<TopicName>,
        overrides: &Overrides,
    ) -> Vec<Result<(), SubmitError>> {
        let create = |name| {
            let layout = Layout::Spread {
                partitions: self.settings.default_partitions,
                replication_factor: self.settings.default_replication_factor,
            };
            let (id, overrides) = (TopicId::random(), overrides.clone());
            Command::CreateTopic(NewTopic { id, name, layout, overrides })
        };
        let outcomes = self.quorum.submit_all(names.into_iter().map(create).collect()).await;
        let note = |outcome| {
            if let Outcome::Created(topic) = outcome {
                self.note_change(
                    session,
                    &format!("created topic {} on first use, with id {}", topic.name, topic.id),
                );
            }
        };
        outcomes.into_iter().map(|outcome| outcome.map(note)).collect()
    }
}
