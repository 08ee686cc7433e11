//! Copies groups' offsets from the source to its mirrors.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use klamm_client::{ClientError, Commit, Connection, ListedGroup, Metadata, Topic as SourceTopic};
use klamm_links::named_groups;
use klamm_metadata::{GroupName, Topic};
use klamm_protocol::{ErrorCode, NodeId, Offset, PartitionId, TopicId};

use super::Run;
use super::board::Warning;
use super::steward::counterpart;
use crate::cluster::peers::{Call, Reply};
use crate::groups::{Followed, Following};

/// How many groups are read or written at once.
const WIDTH: usize = 16;
/// Offsets that are not written again expire here.
const RENEWAL: Duration = Duration::from_secs(3_600);

/// With their metadata.
type Offsets = HashMap<PartitionId, (Offset, String)>;

/// What the steward has read and written, so that it writes only what changes.
#[derive(Default)]
pub(super) struct Groups {
    all: HashMap<String, Group>,
    /// How far the mirrors are known to be committed.
    ends: HashMap<PartitionId, Offset>,
}

struct Group {
    is_share: bool,
    at_source: Offsets,
    written: Offsets,
    renewed: Instant,
}

/// The mirrors by their names at the source.
struct Subjects<'a> {
    ours: HashMap<&'a str, &'a Topic>,
    theirs: Vec<&'a SourceTopic>,
    ids: HashSet<TopicId>,
    is_final: bool,
}

impl Run {
    /// If it `is_final`, an offset that an open transaction may yet change is an error. One group's
    /// error does not stop the others.
    pub(super) async fn read_groups(
        &self,
        source: &Metadata,
        topics: &[&Topic],
        is_final: bool,
    ) -> Result<(), ClientError> {
        let pairs = || topics.iter().filter_map(|&ours| Some((counterpart(source, ours)?, ours)));
        let subjects = Subjects {
            ours: pairs().map(|(theirs, ours)| (&*theirs.name, ours)).collect(),
            theirs: pairs().map(|(theirs, _)| theirs).collect(),
            ids: pairs().map(|(_, ours)| ours.id).collect(),
            is_final,
        };
        if subjects.ids.is_empty() || self.link.options.groups.trim().is_empty() {
            return Ok(());
        }
        let brokers: Vec<_> =
            source.brokers.iter().map(|it| self.read_groups_at(it.id, &subjects)).collect();
        let listed: Vec<_> = join_all(brokers).await.into_iter().collect::<Result<_, _>>()?;
        let listed: HashSet<_> = listed.into_iter().flatten().collect();
        if !self.source()?.any().await?.lists_idle_groups() {
            return self.read_idle_groups(&listed, &subjects).await;
        }
        self.board.groups.lock().all.retain(|name, _| listed.contains(name));
        Ok(())
    }

    /// Those that were listed before, or that the link names.
    async fn read_idle_groups(
        &self,
        listed: &HashSet<String>,
        subjects: &Subjects<'_>,
    ) -> Result<(), ClientError> {
        let warning = "the source lists only groups that have members; name idle ones in --groups";
        self.board.warn(Warning::IdleGroups, Some(warning.into()));
        let mut names: HashSet<_> = self.board.groups.lock().all.keys().cloned().collect();
        names.extend(named_groups(&self.link).map(str::to_owned));
        let idle = names.difference(listed).map(|name| ListedGroup {
            name: name.clone(),
            state: String::new(),
            protocol_type: String::new(),
        });
        let read = async |group| {
            let ListedGroup { name, .. } = &group;
            let coordinator = self.source()?.coordinator(name).await?;
            self.read_group(&coordinator, &group, subjects).await
        };
        each(idle.filter(|group| self.selection.takes_group(group)).map(read).collect()).await
    }

    /// Returns their names.
    async fn read_groups_at(
        &self,
        broker: NodeId,
        subjects: &Subjects<'_>,
    ) -> Result<Vec<String>, ClientError> {
        let source = self.source()?;
        let mut groups = source.groups_at(broker).await?;
        groups.retain(|group| self.selection.takes_group(group));
        let connection = source.broker(broker).await?;
        let reads: Vec<_> =
            groups.iter().map(|group| self.read_group(&connection, group, subjects)).collect();
        each(reads).await?;
        Ok(groups.into_iter().map(|group| group.name).collect())
    }

    async fn read_group(
        &self,
        connection: &Connection,
        group: &ListedGroup,
        subjects: &Subjects<'_>,
    ) -> Result<(), ClientError> {
        let is_share = group.protocol_type == "share";
        let found = match is_share {
            true => starts(connection, &group.name).await,
            false => commits(connection, &group.name, subjects).await,
        };
        let commits = match found {
            // It has gone since it was listed, or is not this user's to see.
            Err(error)
                if matches!(
                    error.code(),
                    Some(ErrorCode::GroupIdNotFound | ErrorCode::GroupAuthorizationFailed)
                ) =>
            {
                Vec::new()
            }
            found => found?,
        };
        let offsets =
            commits.into_iter().filter_map(|Commit { topic, index, offset, metadata }| {
                let ours =
                    subjects.ours.get(&*topic).filter(|ours| ours.partition(index).is_some())?;
                Some((PartitionId { topic: ours.id, index }, (Offset::new(offset)?, metadata)))
            });
        let (at_source, written) = Default::default();
        let new = Group { is_share, at_source, written, renewed: Instant::now() };
        let mut groups = self.board.groups.lock();
        let known = groups.all.entry(group.name.clone()).or_insert(new);
        known.at_source.retain(|id, _| !subjects.ids.contains(&id.topic));
        known.at_source.extend(offsets);
        known.is_share = is_share;
        Ok(())
    }

    /// Gives the groups here what was last read, but no offset that a mirror has not committed.
    pub(super) async fn write_groups(&self, topics: &[&Topic]) -> Result<(), String> {
        let topics: HashSet<_> = topics.iter().map(|topic| topic.id).collect();
        let ahead = self.board.groups.lock().ahead_of_ends(&topics);
        let endings = self.endings(ahead, Call::Endings).await;
        self.note_ends(endings.into_iter().map(|(id, ending)| (id, ending.committed)));
        let news = self.board.groups.lock().news(&topics);
        let writes: Vec<_> = news.into_iter().map(|news| self.write_group(news)).collect();
        each(writes).await
    }

    pub(super) fn note_ends(&self, ends: impl Iterator<Item = (PartitionId, Offset)>) {
        let known = &mut self.board.groups.lock().ends;
        for (id, end) in ends {
            // A new leader's high watermark starts behind the old one's.
            known.entry(id).and_modify(|known| *known = end.max(*known)).or_insert(end);
        }
    }

    async fn write_group(
        &self,
        (name, is_share, offsets): (String, bool, Vec<Followed>),
    ) -> Result<(), String> {
        let (group, kind) = (GroupName::new(&self.namespace, &name), Warning::Group(name.clone()));
        let call = Call::Follow { group, is_share, offsets: offsets.clone() };
        let reply = match self.engine.group_coordinator(&self.namespace, &name).await {
            Ok(coordinator) => self.engine.ask(coordinator, call).await,
            Err(_) => None,
        };
        let Some(Reply::Followed(Some(following))) = reply else {
            return Err(format!("group {name:?} has no coordinator here"));
        };
        match following {
            Following::Done => self.board.warn(kind, None),
            Following::Moved => return Ok(()),
            // That must not hold up a cut-over.
            Following::Refused(why) => {
                self.board.warn(kind, Some(format!("group {name:?} does not follow: {why}")));
                return Ok(());
            }
        }
        if let Some(group) = self.board.groups.lock().all.get_mut(&name) {
            group
                .written
                .extend(offsets.into_iter().map(|it| (it.partition, (it.offset, it.metadata))));
        }
        Ok(())
    }
}

impl Groups {
    fn ahead_of_ends(&self, topics: &HashSet<TopicId>) -> Vec<PartitionId> {
        let offsets = self.all.values().flat_map(|group| &group.at_source);
        let ahead = offsets.filter(|(id, (offset, _))| {
            topics.contains(&id.topic) && self.ends.get(id) < Some(offset)
        });
        ahead.map(|(id, _)| *id).collect::<HashSet<_>>().into_iter().collect()
    }

    fn news(&mut self, topics: &HashSet<TopicId>) -> Vec<(String, bool, Vec<Followed>)> {
        let mut news = Vec::new();
        for (name, group) in &mut self.all {
            let renews = group.renewed.elapsed() > RENEWAL;
            if renews {
                group.renewed = Instant::now();
            }
            let follow = |(&partition, (offset, metadata)): (_, &(Offset, String))| {
                let wanted = (*offset.min(self.ends.get(&partition)?), metadata.clone());
                let written = group.written.get(&partition);
                let ((offset, metadata), previous) = (wanted.clone(), written.map(|it| it.0));
                (topics.contains(&partition.topic) && (renews || written != Some(&wanted)))
                    .then_some(Followed { partition, offset, metadata, previous })
            };
            let offsets: Vec<_> = group.at_source.iter().filter_map(follow).collect();
            news.extend((!offsets.is_empty()).then(|| (name.clone(), group.is_share, offsets)));
        }
        news
    }
}

/// Does all, whichever fail.
async fn each<E>(jobs: Vec<impl Future<Output = Result<(), E>>>) -> Result<(), E> {
    let outcomes: Vec<_> = stream::iter(jobs).buffer_unordered(WIDTH).collect().await;
    outcomes.into_iter().collect()
}

async fn commits(
    connection: &Connection,
    group: &str,
    subjects: &Subjects<'_>,
) -> Result<Vec<Commit>, ClientError> {
    let found = connection.commits(group, &subjects.theirs, subjects.is_final).await?.into_iter();
    let matters = |it: &Result<_, (String, _)>| {
        it.as_ref().err().is_none_or(|it| subjects.ours.contains_key(&*it.0))
    };
    found.filter(matters).map(|commit| commit.map_err(|(_, error)| error)).collect()
}

async fn starts(connection: &Connection, group: &str) -> Result<Vec<Commit>, ClientError> {
    let topics = connection.cursors(group, Default::default()).await?;
    let starts = topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|it| Commit {
            topic: topic.topic_name.to_string(),
            index: it.partition_index,
            offset: it.start_offset,
            metadata: String::new(),
        })
    });
    Ok(starts.collect())
}
