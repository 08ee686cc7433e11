//! The steward's copying of the source's schema registry.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use klamm_metadata::Compatibility;
use klamm_schema::{Catalog, Listed, Original, local_subject};
use klamm_security::{HttpSource, vault};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::time::sleep;

use super::Run;
use super::board::Concern;

const PAGE: usize = 200;
/// Several times what a namespace can hold, as many versions may have one schema.
const MAX_BYTES: usize = 256 << 20;
/// Levels take a request for each subject.
const ROUNDS_PER_LEVELS: usize = 30;
/// A pause is at least this many times as long as the round before it.
const RESTS: u32 = 4;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Config {
    compatibility_level: Option<Compatibility>,
}

impl Run {
    pub(super) async fn follow_schemas(&self) {
        if self.link.options.registry.is_none() || !self.is_copying() {
            return;
        }
        let mut rounds = 0;
        loop {
            let began = Instant::now();
            let is_copied = self.copy_schemas(rounds % ROUNDS_PER_LEVELS == 0).await.is_ok();
            let rest = began.elapsed() * if is_copied { RESTS } else { 0 };
            rounds += usize::from(is_copied);
            sleep(rest.max(self.engine.settings.link_interval)).await;
        }
    }

    /// An error unless all that the source had at the call is now here.
    pub(super) async fn copy_schemas(&self, with_levels: bool) -> Result<(), String> {
        let Some(registry) = self.link.options.registry.clone() else { return Ok(()) };
        let open = async || {
            let secret = self.engine.settings.link_secret.clone();
            let open = move || vault::open_http(&registry.url, &registry.client, secret.as_ref());
            self.engine.pool.run(open).await
        };
        let copied = async {
            let source = self.registry.get_or_try_init(open).await?;
            let mut original = read_registry(source, with_levels).await?;
            self.board
                .subjects
                .lock()
                .extend(original.versions.iter().map(|it| it.subject.clone()));
            original.rename(&self.link.renames);
            self.confirm_deletions(source, &mut original).await?;
            self.store_schemas(original).await
        };
        let copied = copied.await.map_err(|why| format!("schemas do not follow: {why}"));
        self.board.fail(Concern::Schemas, copied.clone().err());
        copied
    }

    /// Asks about each version that is live here and not in the list. It may have been deleted for good
    /// since the last round, or have slipped between two pages.
    async fn confirm_deletions(
        &self,
        source: &HttpSource,
        original: &mut Original,
    ) -> Result<(), String> {
        let name = |it: &Listed| (it.subject.clone(), it.draft.version);
        let live: BTreeSet<_> =
            original.versions.iter().filter(|it| !it.deleted).map(name).collect();
        let (image, subjects) = (self.engine.image(), self.board.subjects.lock().clone());
        let (catalog, _) =
            self.engine.catalog(&image, &self.namespace).map_err(|it| it.to_string())?;
        for subject in subjects {
            let here = catalog.versions(&local_subject(&subject, &self.link.renames), false);
            let doubted = here
                .into_iter()
                .flatten()
                .filter(|it| !live.contains(&(it.subject.clone(), Some(it.number))));
            let doubted: Vec<_> = doubted.map(Listed::from).collect();
            if doubted.is_empty() {
                continue;
            }
            let path =
                format!("/subjects/{}/versions", utf8_percent_encode(&subject, NON_ALPHANUMERIC));
            let (there, _) = get::<Vec<i32>>(source, &path).await?.unwrap_or_default();
            for version in doubted {
                let deleted = version.draft.version.is_some_and(|it| !there.contains(&it));
                match original.versions.iter_mut().find(|it| name(it) == name(&version)) {
                    Some(listed) => listed.deleted = deleted,
                    None => original.versions.push(Listed { deleted, ..version }),
                }
            }
        }
        Ok(())
    }

    async fn store_schemas(&self, original: Original) -> Result<(), String> {
        let original = Arc::new(original);
        let note = |summary: &str| tracing::info!("link {}: {summary}", self.link.name);
        loop {
            let original = Arc::clone(&original);
            let step = move |catalog: &Catalog| Ok(catalog.copy(&original));
            let copied = self.engine.edit_registry(&self.namespace, step, note).await;
            let copied = copied.map_err(|why| why.to_string())?;
            match &copied.problems[..] {
                _ if copied.has_more => {}
                [] => return Ok(()),
                all @ [first, ..] => {
                    return Err(format!("{} left out, such as {first}", all.len()));
                }
            }
        }
    }
}

async fn read_registry(source: &HttpSource, with_levels: bool) -> Result<Original, String> {
    // Not every registry marks deleted versions. One that is newer than the first list waits a round.
    let mut versions = list_schemas(source, true, usize::MAX).await?;
    let name = |it: &Listed| (it.subject.clone(), it.draft.version);
    let live = list_schemas(source, false, usize::MAX).await?;
    let live: BTreeSet<_> = live.iter().map(name).collect();
    versions.iter_mut().for_each(|it| it.deleted = !live.contains(&name(it)));

    let mut levels = BTreeMap::new();
    let subjects: BTreeSet<_> = live.into_iter().map(|(subject, _)| Some(subject)).collect();
    for subject in subjects.into_iter().chain([None]).filter(|_| with_levels) {
        let path = match &subject {
            Some(name) => format!("/config/{}", utf8_percent_encode(name, NON_ALPHANUMERIC)),
            None => "/config".to_owned(),
        };
        let config = get::<Config>(source, &path).await?;
        levels.insert(subject, config.and_then(|(config, _)| config.compatibility_level));
    }
    Ok(Original { versions, levels })
}

/// Stops early once it has `enough`.
pub(super) async fn list_schemas(
    source: &HttpSource,
    deleted: bool,
    enough: usize,
) -> Result<Vec<Listed>, String> {
    let (mut all, mut bytes) = (Vec::new(), 0);
    while all.len() < enough {
        let path = format!("/schemas?deleted={deleted}&offset={}&limit={PAGE}", all.len());
        let page = get::<Vec<Listed>>(source, &path).await?;
        let (page, size) = page.ok_or("the source has no route /schemas")?;
        bytes += size;
        // A registry may allow fewer than were asked for, so only an empty page is the last.
        if page.is_empty() {
            break;
        } else if bytes > MAX_BYTES {
            return Err(format!("the source lists over {} MiB of schemas", MAX_BYTES >> 20));
        }
        all.extend(page);
    }
    Ok(all)
}

/// With the size of the reply.
async fn get<T: DeserializeOwned>(
    source: &HttpSource,
    path: &str,
) -> Result<Option<(T, usize)>, String> {
    let Some(body) = source.get(path).await? else { return Ok(None) };
    let parsed = serde_json::from_slice(&body);
    let parsed = parsed.or(Err("the source does not answer as a schema registry does"))?;
    Ok(Some((parsed, body.len())))
}
