//! The steward's rounds: it compares the source's topics with those here, and has the controller
//! make up the difference.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use klamm_client::{ClientError, Config, Metadata, Topic as SourceTopic};
use klamm_links::{Plan, Step, followed_settings, is_source_of};
use klamm_metadata::settings::Layers;
use klamm_metadata::{
    Image, Layout, LinkEdit, LinkMode, LinkState, NewTopic, Overrides, Phase, Refusal, Topic,
    TopicName,
};
use klamm_protocol::TopicId;
use tokio::time::{sleep, timeout};

use super::board::{Concern, Warning};
use super::cutover::Quiet;
use super::{Run, SOURCE_PATIENCE};
use crate::{SubmitError, now_ms};

/// Settings are the costliest thing to ask for, and the rarest to change.
const ROUNDS_PER_SETTINGS: u32 = 10;
/// Within the time for which a promotion waits.
const HASTY_ROUNDS_PER_SETTINGS: u32 = 4;
const TOPICS_PER_DESCRIPTION: usize = 200;
/// Between two rounds while a cut-over is under way.
const HASTY: Duration = Duration::from_millis(200);

/// By the name at the source. `None` from a broker that cannot tell them.
type Described<'a> = HashMap<&'a str, Result<Option<Vec<Config>>, ClientError>>;

impl Run {
    pub(super) async fn steward(&self) {
        let (mut images, mut quiet) = (self.engine.quorum.watch(), Quiet::default());
        let (mut has_sealed, mut described) = (false, None::<Instant>);
        let interval = self.engine.settings.link_interval;
        loop {
            let cutting = self.cutting_over(&self.engine.image());
            let is_sealing = cutting.iter().any(|(_, phase)| *phase != Phase::Draining);
            if is_sealing {
                self.seal().await;
                has_sealed = true;
            }
            if self.link.state == LinkState::Ended && self.is_done(&self.engine.image()) {
                if has_sealed {
                    self.leave_source().await;
                }
                return;
            }
            let is_hasty = !cutting.is_empty() || self.link.state == LinkState::Promoting;
            let interval = if is_hasty { interval.min(HASTY) } else { interval };
            let work = async {
                if self.is_copying() {
                    let intervals =
                        if is_hasty { HASTY_ROUNDS_PER_SETTINGS } else { ROUNDS_PER_SETTINGS };
                    described.take_if(|last| last.elapsed() >= interval.saturating_mul(intervals));
                    let all_settings = described.is_none();
                    described.get_or_insert_with(Instant::now);
                    // A source that is silent must not hold up a failover.
                    let patience = if is_sealing { SOURCE_PATIENCE } else { Duration::MAX };
                    let _ = timeout(patience, self.round(all_settings, &mut quiet)).await;
                }
                sleep(interval).await;
            };
            tokio::select! {
                () = work => {}
                _ = images.wait_for(|image| self.cutting_over(image) != cutting) => {}
            }
        }
    }

    fn cutting_over(&self, image: &Image) -> Vec<(TopicId, Phase)> {
        let mirrors = image.mirrors(&self.namespace, self.link.id);
        let mirrors = mirrors.filter(|(_, it)| it.fault.is_none());
        let phases = mirrors.map(|(topic, mirror)| (topic.id, mirror.phase));
        phases.filter(|(_, phase)| !matches!(phase, Phase::Copying | Phase::Open)).collect()
    }

    fn is_done(&self, image: &Image) -> bool {
        image.mirrors(&self.namespace, self.link.id).all(|(_, mirror)| mirror.phase == Phase::Open)
    }

    async fn round(&self, all_settings: bool, quiet: &mut Quiet) {
        let source = self.survey().await;
        self.board.fail(Concern::Topics, source.as_ref().err().map(ToString::to_string));
        let image = self.engine.image();
        let source = match source {
            Ok(source) => source,
            // What the groups had at the source still counts, as far as it has since been copied.
            Err(_) => return drop(self.write_groups(&self.copied(&image)).await),
        };
        let plan = Plan::new(&image, &self.namespace, &self.link, &self.selection, &source);
        let is_complete = self.carry_out(&image, plan, all_settings).await;
        if self.link.mode == LinkMode::Merge {
            return;
        }
        let image = self.engine.image();
        let copied = self.copied(&image);
        let read =
            self.read_groups(&source, &copied, false).await.map_err(|error| error.to_string());
        let failure = read.and(self.write_groups(&copied).await).err();
        self.board.fail(
            Concern::Groups,
            failure.map(|why| format!("groups' offsets do not follow: {why}")),
        );
        self.drain(&source, &copied, quiet).await;
        if self.link.state == LinkState::Promoting && is_complete && self.is_done(&image) {
            self.leave_source().await;
            self.submit(vec![LinkEdit::End]).await;
        }
    }

    fn copied<'a>(&self, image: &'a Image) -> Vec<&'a Topic> {
        let mirrors = image.mirrors(&self.namespace, self.link.id);
        mirrors.filter(|(_, mirror)| mirror.is_copied()).map(|(topic, _)| topic).collect()
    }

    /// False if some topic is still to be created.
    async fn carry_out(&self, image: &Image, plan: Plan<'_>, all_settings: bool) -> bool {
        let Plan { steps, displaced } = plan;
        let warning = |names| {
            format!("the source's {names} is left out, since another topic is renamed to that")
        };
        let displaced = Some(displaced.join(", ")).filter(|names| !names.is_empty());
        self.board.warn(Warning::Displaced, displaced.map(warning));
        let follows = all_settings && self.link.mode == LinkMode::Mirror;
        let wanted = steps.values().filter_map(|step| match step {
            Step::Create(_, theirs) => Some(&*theirs.name),
            Step::Keep(_, theirs) if follows => Some(&*theirs.name),
            _ => None,
        });
        let described = self.describe(&wanted.collect::<Vec<_>>()).await;
        let is_complete = !steps.values().any(|step| matches!(step, Step::Create(..)));
        let (mut edits, mut errors) = (Vec::new(), BTreeMap::new());
        for (name, step) in steps {
            let settings =
                |ours: &TopicName, theirs: &SourceTopic| match described.get(&*theirs.name)? {
                    Ok(configs) => Some(Ok(self.settings(image, ours, configs.as_deref()))),
                    Err(error) => {
                        Some(Err(format!("cannot read the settings of the source's {error}")))
                    }
                };
            let mut edit = |edit| edits.push((name, edit));
            let outcome = match step {
                Step::Create(ours, theirs) => settings(&ours, theirs)
                    .expect("it was asked about")
                    .map(|settings| edit(self.creation(image, ours, theirs, settings))),
                Step::Keep(ours, theirs) => {
                    let (topic, total) = (ours.id, theirs.partitions.len() as i32);
                    if total > ours.partition_count() {
                        edit(LinkEdit::Grow { topic, total });
                    }
                    settings(&ours.name, theirs).transpose().map(|settings| {
                        let is_new =
                            |it: &_| ours.mirror.as_ref().is_some_and(|m| m.settings != *it);
                        settings
                            .filter(is_new)
                            .into_iter()
                            .for_each(|settings| edit(LinkEdit::Follow { topic, settings }));
                    })
                }
                Step::Stop(topic, fault) => {
                    edit(LinkEdit::Stop { topic, fault });
                    Ok(())
                }
                Step::Wait(why) => Err(why),
            };
            errors.extend(outcome.err().map(|why| (name.to_owned(), why)));
        }
        let (names, edits): (Vec<_>, _) = edits.into_iter().unzip();
        for (name, outcome) in names.into_iter().zip(self.submit(edits).await) {
            match outcome {
                // The next round sees what has come between.
                Ok(()) | Err(SubmitError::Refused(Refusal::Outdated | Refusal::TopicExists(_))) => {
                }
                Err(error) => drop(errors.insert(
                    name.to_owned(),
                    format!("cannot make {name} here as it is at the source: {error}"),
                )),
            }
        }
        self.board.fail_topics(errors);
        is_complete
    }

    async fn describe<'a>(&self, topics: &[&'a str]) -> Described<'a> {
        let mut described = Described::new();
        for some in topics.chunks(TOPICS_PER_DESCRIPTION) {
            let found = async { self.source()?.any().await?.topic_configs(some).await };
            let found: Vec<_> = match found.await {
                Ok(each) => each.into_iter().map(|configs| configs.map(Some)).collect(),
                Err(ClientError::Version(_)) => vec![Ok(None); some.len()],
                Err(error) => vec![Err(error); some.len()],
            };
            described.extend(some.iter().copied().zip(found));
        }
        described
    }

    fn settings(&self, image: &Image, name: &TopicName, configs: Option<&[Config]>) -> Overrides {
        let warn = |text| self.board.warn(Warning::Settings(name.shared_str().clone()), text);
        let Some(configs) = configs else {
            let name = name.as_str();
            warn(Some(format!(
                "the source is too old to tell the settings of {name}, so it got retention.ms=-1"
            )));
            return [("retention.ms".to_owned(), "-1".to_owned())].into();
        };
        let settings =
            followed_settings(configs, Layers::of_topic(&self.engine.settings, image, name));
        let left_out = Some(settings.left_out.join(", ")).filter(|all| !all.is_empty());
        warn(left_out.map(|all| format!("{} cannot have its source's {all} here", name.as_str())));
        settings.overrides
    }

    fn creation(
        &self,
        image: &Image,
        name: TopicName,
        theirs: &SourceTopic,
        mut overrides: Overrides,
    ) -> LinkEdit {
        if self.link.mode == LinkMode::Mirror {
            // A memory log skips offsets when it is restarted.
            overrides.insert("klamm.storage".to_owned(), "disk".to_owned());
        }
        let usual = usize::try_from(self.engine.settings.default_replication_factor).unwrap_or(1);
        let copies = theirs.partitions[0].replicas.len().max(usual).min(image.brokers().len());
        let layout = Layout::Spread {
            partitions: theirs.partitions.len() as i32,
            replication_factor: copies as i16,
        };
        let topic = NewTopic { id: TopicId::random(), name, layout, overrides };
        let source_name = theirs.name.as_str().into();
        LinkEdit::Create { topic, source_name, source_id: theirs.id, now_ms: now_ms() }
    }
}

/// A mirror's topic at the source, unless that has gone.
pub(super) fn counterpart<'a>(source: &'a Metadata, topic: &Topic) -> Option<&'a SourceTopic> {
    let mirror = topic.mirror.as_ref()?;
    let theirs = source.topic(&mirror.source_name)?;
    is_source_of(mirror, theirs).then_some(theirs)
}
