mod backups;
mod configs;
mod leaders;
mod links;
mod reference;
mod security;
mod settings;
mod tenancy;
mod topics;

use std::sync::Arc;

use klamm_metadata::*;
use klamm_protocol::{NodeId, TopicId};

/// An image that commands are decided against and applied to.
struct Cluster {
    image: Image,
}

impl Cluster {
    fn with_brokers(ids: &[i32]) -> Self {
        let mut cluster = Self { image: Image::default() };
        ids.iter().for_each(|&id| cluster.register(id));
        cluster
    }

    fn run(&mut self, command: Command) -> Result<Outcome, Refusal> {
        let decision = decide(&self.image, command)?;
        self.image.apply(self.image.version() + 1, &decision.records);
        Ok(decision.outcome)
    }

    fn register(&mut self, id: i32) {
        let id = NodeId::new(id).unwrap();
        self.register_as(Registration { id, ..Registration::default() });
    }

    fn register_as(&mut self, new: Registration) {
        let (after, process) = (self.image.broker(new.id).map(|it| it.epoch), self.image.version());
        self.run(Command::RegisterBroker(Registration { after, process, ..new })).unwrap();
    }

    fn create(&mut self, name: &str, layout: Layout) -> Result<Arc<Topic>, Refusal> {
        let name = TopicName::new(&Namespace::public_default(), name).unwrap();
        let new = NewTopic { id: TopicId::random(), name, layout, overrides: Overrides::new() };
        match self.run(Command::CreateTopic(new))? {
            Outcome::Created(topic) => Ok(topic),
            other => panic!("{other:?}"),
        }
    }

    fn topic(&self, name: &str) -> &Arc<Topic> {
        self.image.topic(&Namespace::public_default(), name).unwrap()
    }
}

fn spread(partitions: i32) -> Layout {
    Layout::Spread { partitions, replication_factor: 1 }
}

fn load(properties: &str) -> Result<(NodeSettings, Vec<String>), String> {
    let mut sources = klamm_metadata::settings::Sources::default();
    sources
        .add_properties("server.properties", properties.as_bytes())
        .map_err(|e| e.to_string())?;
    NodeSettings::load(&sources).map_err(|error| error.to_string())
}
