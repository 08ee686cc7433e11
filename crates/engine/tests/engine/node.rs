//! A node in a folder of its own.

use std::sync::Arc;

use klamm_engine::{Engine, Options};
use klamm_metadata::settings::Sources;
use klamm_metadata::{Command, Namespace, NodeSettings, TopicName};
use klamm_security::Session;

use crate::moody_disk::{Mood, Moody};

pub(crate) struct Node {
    pub(crate) engine: Arc<Engine>,
    pub(crate) mood: Arc<Mood>,
    pub(crate) namespace: Namespace,
    dir: tempfile::TempDir,
}

impl Node {
    /// It has the topic `orders`, and all groups in one partition.
    pub(crate) async fn new(settings: &[&str]) -> Self {
        let node = Self::start(tempfile::tempdir().unwrap(), settings).await;
        node.create_orders().await;
        node
    }

    pub(crate) async fn start(dir: tempfile::TempDir, settings: &[&str]) -> Self {
        let mut sources = Sources::default();
        sources.set("log.dirs", dir.path().to_str().unwrap(), "the test");
        sources.set("offsets.topic.num.partitions", "1", "the test");
        sources.add_properties("the test", settings.join("\n").as_bytes()).unwrap();
        let mood = Arc::default();
        let options = Options {
            settings: NodeSettings::load(&sources).unwrap().0,
            endpoints: Vec::new(),
            controller: None,
            meters: Arc::new(metrics::NoopRecorder),
            sync: true,
            disk: Some(Arc::new(Moody::new(dir.path(), &mood))),
        };
        Self {
            engine: Engine::start(options).await.unwrap(),
            mood,
            namespace: Namespace::public_default(),
            dir,
        }
    }

    pub(crate) async fn restart(self, settings: &[&str]) -> Self {
        assert!(self.engine.shutdown().await);
        Self::start(self.dir, settings).await
    }

    fn session(&self) -> Session {
        self.engine.admit_anonymous([127, 0, 0, 1].into(), None).unwrap()
    }

    pub(crate) async fn administer(&self, command: Command) {
        self.engine.administer(&self.session(), vec![Ok(command)], false).await.remove(0).unwrap();
    }

    pub(crate) async fn create_orders(&self) {
        let name = TopicName::new(&self.namespace, "orders").unwrap();
        self.engine
            .create_on_first_use(&self.session(), vec![name], &Default::default())
            .await
            .remove(0)
            .unwrap();
    }
}
