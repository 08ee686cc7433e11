//! A node's data directory, as the commands that work on its files see it.

use std::fs::{File, TryLockError};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, bail, ensure};
use klamm_quorum::Stored;

pub(crate) fn metadata(dir: &Path) -> anyhow::Result<Stored> {
    let folder = dir.join("metadata");
    ensure!(folder.is_dir(), "{} is no data directory of Klamm: name its log.dirs", dir.display());
    Ok(Stored::read(&folder)?)
}

/// Keeps the node from starting until the file is dropped.
pub(crate) fn lock(dir: &Path) -> anyhow::Result<File> {
    let lock = File::open(dir.join("lock"));
    let lock = lock.with_context(|| format!("cannot use {} as a data directory", dir.display()))?;
    let owner = lock.metadata()?.uid();
    ensure!(
        owner == rustix::process::geteuid().as_raw(),
        "run this as user {owner}, or the node could not use the files that it writes"
    );
    match lock.try_lock() {
        Ok(()) => Ok(lock),
        Err(TryLockError::WouldBlock) => bail!("{} is in use: stop its node first", dir.display()),
        Err(TryLockError::Error(cause)) => Err(cause.into()),
    }
}
