//! A link's own group on its source.

use std::collections::HashMap;
use std::time::Duration;

use klamm_client::{ClientError, Commit, Identity, Metadata};
use klamm_links::{Bookmark, own_group};
use klamm_protocol::PartitionId;
use klamm_protocol::batch::Origin;
use tokio::time::{Instant, sleep, timeout};

use super::board::{Mark, Warning};
use super::pull::Trouble;
use super::{Run, SOURCE_PATIENCE};

/// Commits that are not repeated expire on the source.
const RENEWAL: Duration = Duration::from_secs(3_600);

/// The commits by topic and partition, as far as they could be read.
#[derive(Default)]
pub(super) struct Bookmarks {
    commits: HashMap<(String, i32), Commit>,
    /// Why some may be missing for now.
    gap: Option<String>,
}

impl Bookmarks {
    /// If it `is_needed`, the log does not know where the link has come to.
    pub(super) fn find(
        &self,
        topic: &str,
        id: PartitionId,
        origin: Origin,
        is_needed: bool,
    ) -> Result<Option<Bookmark>, Trouble> {
        match (self.commits.get(&(topic.to_owned(), id.index)), &self.gap) {
            (None, Some(why)) if is_needed => Err(Trouble::Passing(format!(
                "cannot read the link's position on the source: {why}"
            ))),
            (commit, _) => Ok(commit.and_then(|commit| Bookmark::read(commit, id.topic, origin))),
        }
    }
}

impl Run {
    pub(super) async fn read_bookmarks(&self, source: &Metadata) -> Bookmarks {
        let group = own_group(&self.link);
        let topics: Vec<_> = source.topics.iter().filter(|it| self.selection.takes(it)).collect();
        let read = async {
            self.source()?.coordinator(&group).await?.commits(&group, &topics, false).await
        };
        let found = match timeout(SOURCE_PATIENCE, read).await {
            Ok(Ok(found)) => found,
            Ok(Err(error)) => vec![Err((String::new(), error))],
            Err(_) => {
                return Bookmarks {
                    gap: Some("it does not answer".into()),
                    ..Bookmarks::default()
                };
            }
        };
        let mut bookmarks = Bookmarks::default();
        for found in found {
            match found {
                Ok(commit) => {
                    drop(bookmarks.commits.insert((commit.topic.clone(), commit.index), commit))
                }
                Err((_, error)) if error.is_retriable() => bookmarks.gap = Some(error.to_string()),
                // With no right to the group, nothing was committed either.
                Err(_) => {}
            }
        }
        bookmarks
    }

    /// Commits each partition's position once what it has appended is safe here.
    pub(super) async fn keep_bookmarks(&self) {
        let (mut committed, mut renewed) = (HashMap::new(), Instant::now());
        // A mark that was not safe stays until it is, or a busy partition might never have one.
        let (mut waiting, mut failures) = (HashMap::<PartitionId, Mark>::new(), 0);
        loop {
            sleep(self.engine.settings.link_interval).await;
            if renewed.elapsed() > RENEWAL {
                (committed, renewed) = (HashMap::new(), Instant::now());
            }
            let is_safe = |id, mark: &Mark| {
                let partition = self.engine.partition(id);
                partition.and_then(|it| it.has_committed(mark.appended)).unwrap_or(false)
            };
            let (mut earlier, mut safe) = (std::mem::take(&mut waiting), Vec::new());
            for (id, mark) in self.marks_other_than(&committed) {
                let earlier = earlier.remove(&id);
                if is_safe(id, &mark) {
                    safe.push((id, mark));
                } else if let Some(earlier) = earlier.as_ref().filter(|it| is_safe(id, it)) {
                    safe.push((id, earlier.clone()));
                    waiting.insert(id, mark);
                } else {
                    waiting.insert(id, earlier.unwrap_or(mark));
                }
            }
            if safe.is_empty() {
                continue;
            }
            match self.commit(&safe).await {
                Ok(()) => {
                    committed.extend(safe);
                    failures = 0;
                    self.board.warn(Warning::Bookmarks, None);
                }
                // The first commit makes a source create its topic for them.
                Err(error) if error.is_retriable() && failures < 10 => failures += 1,
                Err(error) => {
                    let text = format!("the link's position is not stored on the source: {error}");
                    self.board.warn(Warning::Bookmarks, Some(text));
                }
            }
        }
    }

    fn marks_other_than(&self, known: &HashMap<PartitionId, Mark>) -> Vec<(PartitionId, Mark)> {
        let partitions = self.board.partitions.lock();
        // One whose topic has gone from the source would make the whole commit fail.
        let sound = partitions.iter().filter(|(_, progress)| progress.error.is_none());
        let marks = sound.filter_map(|(id, progress)| Some((*id, progress.mark.as_ref()?)));
        marks
            .filter(|(id, mark)| known.get(id) != Some(mark))
            .map(|(id, it)| (id, it.clone()))
            .collect()
    }

    async fn commit(&self, marks: &[(PartitionId, Mark)]) -> Result<(), ClientError> {
        let commit = |(id, mark): &(PartitionId, Mark)| Commit {
            topic: mark.source_topic.to_string(),
            index: id.index,
            offset: mark.bookmark.position.get(),
            metadata: mark
                .origin
                .map(|it| mark.bookmark.metadata(id.topic, it))
                .unwrap_or_default(),
        };
        let mut commits: Vec<_> = marks.iter().map(commit).collect();
        commits.sort_by(|a, b| a.topic.cmp(&b.topic));
        self.source()?.commit(&own_group(&self.link), &Identity::OUTSIDER, &commits).await
    }
}
