//! Where backups are kept: `backups/NUMBER` for each manifest, and the packs in `records/`.

use std::collections::HashMap;
use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use klamm_backup::{Manifest, Pack, Piece};
use klamm_protocol::crc32c;
use object_store::aws::AmazonS3Builder;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt, PutMode};

#[derive(Clone)]
pub(super) struct Place {
    store: Arc<dyn ObjectStore>,
    root: Path,
    pub(super) name: Arc<str>,
}

impl Place {
    /// Reads `s3://BUCKET/PREFIX` or a folder's path.
    pub(super) fn open(name: &str, may_create: bool) -> anyhow::Result<Self> {
        let (store, root): (Arc<dyn ObjectStore>, _) = match name.split_once("://") {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("s3") => {
                let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
                klamm_security::install_tls_provider();
                let store = AmazonS3Builder::from_env().with_bucket_name(bucket).build();
                (Arc::new(store.map_err(explain)?), Path::parse(prefix)?)
            }
            Some(_) => {
                bail!("{name:?} is no place for backups: write a folder or s3://BUCKET/PREFIX")
            }
            None => {
                // A backup holds credentials.
                let made =
                    may_create.then(|| DirBuilder::new().recursive(true).mode(0o700).create(name));
                made.transpose().with_context(|| format!("cannot make the folder {name}"))?;
                ensure!(std::path::Path::new(name).is_dir(), "there is no folder {name}");
                let store = LocalFileSystem::new_with_prefix(name).map_err(explain)?;
                (Arc::new(store.with_fsync(true)), Path::default())
            }
        };
        Ok(Self { store, root, name: name.into() })
    }

    fn manifest_path(&self, number: u32) -> Path {
        self.root.clone().join("backups").join(format!("{number:06}"))
    }

    fn pack_path(&self, pack: Pack) -> Path {
        self.root.clone().join("records").join(pack.to_string())
    }

    async fn list(&self, folder: &str) -> anyhow::Result<Vec<ObjectMeta>> {
        let all = self.store.list(Some(&self.root.clone().join(folder))).try_collect().await;
        all.map_err(explain).with_context(|| format!("cannot look into {}", self.name))
    }

    /// Oldest first.
    pub(super) async fn numbers(&self) -> anyhow::Result<Vec<u32>> {
        let number = |it: &ObjectMeta| {
            it.location.filename()?.parse().ok().filter(|&n| self.manifest_path(n) == it.location)
        };
        let mut numbers: Vec<_> = self.list("backups").await?.iter().filter_map(number).collect();
        numbers.sort_unstable();
        Ok(numbers)
    }

    /// With no number, the newest.
    pub(super) async fn choose(&self, number: Option<u32>) -> anyhow::Result<(u32, Manifest)> {
        let numbers = self.numbers().await?;
        let number = number.or(numbers.last().copied()).filter(|it| numbers.contains(it));
        let number = number.with_context(|| format!("{} has no such backup", self.name))?;
        Ok((number, self.manifest(number).await?))
    }

    pub(super) async fn manifest(&self, number: u32) -> anyhow::Result<Manifest> {
        let read = async {
            let found = self.store.get(&self.manifest_path(number)).await.map_err(explain)?;
            anyhow::Ok(Manifest::decode(&found.bytes().await.map_err(explain)?)?)
        };
        read.await.with_context(|| format!("cannot read backup {number} in {}", self.name))
    }

    /// Only now does the backup exist.
    pub(super) async fn put_manifest(
        &self,
        number: u32,
        manifest: &Manifest,
    ) -> anyhow::Result<()> {
        let (path, bytes) = (self.manifest_path(number), manifest.encode());
        match self.store.put_opts(&path, bytes.into(), PutMode::Create.into()).await {
            Err(object_store::Error::AlreadyExists { .. }) => {
                bail!("another backup to {} has ended meanwhile", self.name)
            }
            put => put.map(drop).map_err(explain).context("cannot write the backup's manifest"),
        }
    }

    /// Each with the time at which it was written.
    pub(super) async fn packs(&self) -> anyhow::Result<HashMap<Pack, i64>> {
        let pack = |it: ObjectMeta| {
            Some((Pack::parse(it.location.filename()?)?, it.last_modified.timestamp_millis()))
        };
        Ok(self.list("records").await?.into_iter().filter_map(pack).collect())
    }

    pub(super) async fn put_pack(&self, pack: Pack, bytes: Bytes) -> anyhow::Result<()> {
        let put = self.store.put(&self.pack_path(pack), bytes.into()).await;
        put.map(drop).map_err(explain).with_context(|| format!("cannot write to {}", self.name))
    }

    /// It is a task of its own, so that it goes on while its caller does something else.
    pub(super) async fn piece(&self, piece: Piece) -> anyhow::Result<Bytes> {
        let (store, path) = (Arc::clone(&self.store), self.pack_path(piece.pack));
        let read = tokio::spawn(async move {
            let start = u64::from(piece.position);
            let bytes = store.get_range(&path, start..start + u64::from(piece.bytes)).await;
            let bytes = bytes.map_err(explain)?;
            ensure!(crc32c(&[&bytes]) == piece.checksum, "it is damaged");
            Ok(bytes)
        });
        read.await?.with_context(|| format!("cannot read records/{} in {}", piece.pack, self.name))
    }

    /// The manifests go first, so that no backup is ever listed without its records.
    pub(super) async fn delete(&self, numbers: &[u32], packs: Vec<Pack>) -> anyhow::Result<()> {
        let manifests = numbers.iter().map(|&it| self.manifest_path(it)).collect::<Vec<_>>();
        for paths in [manifests, packs.into_iter().map(|it| self.pack_path(it)).collect()] {
            let deleted = self.store.delete_stream(stream::iter(paths).map(Ok).boxed());
            let deleted = deleted.try_for_each(async |_| Ok(())).await;
            deleted.map_err(explain).context("cannot delete an old backup")?;
        }
        Ok(())
    }
}

/// Its text repeats its causes already.
fn explain(error: object_store::Error) -> anyhow::Error {
    anyhow::anyhow!("{}", error.to_string().split_whitespace().collect::<Vec<_>>().join(" "))
}
