//! A seeded disk that tears writes, fails syncs, fills up, and forgets in a power cut whatever was
//! not synced: any sector, any size and any name, each by itself.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind, IoSlice};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use klamm_storage::disk::{Disk, DiskFile, OpenMode};

/// Far smaller than a real one, so that small batches tear too.
const SECTOR: usize = 64;

type Meanwhile = Arc<dyn Fn(&Path) + Send + Sync>;

#[derive(Clone)]
pub(crate) struct SimDisk(Arc<Mutex<Sim>>);

pub(crate) struct Sim {
    rng: fastrand::Rng,
    inodes: Vec<Inode>,
    names: BTreeMap<PathBuf, Node>,
    durable_names: BTreeMap<PathBuf, Node>,
    whole_disk_error: bool,
    /// The process dies at this many further changes; from then on every call fails.
    pub dies_in: Option<u32>,
    pub capacity: usize,
    pub sync_failures_per_1000: u32,
    pub write_failures_per_1000: u32,
    pub can_sync_everything: bool,
    /// Runs during each sync of a file, as another thread would.
    pub meanwhile: Option<Meanwhile>,
    pub failed_syncs: u32,
    pub syncs: u32,
    pub bytes_read: usize,
    pub open_files: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Node {
    Dir,
    File(usize),
}

#[derive(Default)]
struct Inode {
    cached: Vec<u8>,
    durable: Vec<u8>,
    unreported_error: bool,
}

/// An inode, and the name it was opened by.
struct SimFile(SimDisk, usize, PathBuf);

impl SimDisk {
    pub(crate) const ROOT: &str = "/data";

    pub(crate) fn new(seed: u64) -> Self {
        let names = BTreeMap::from([(Self::ROOT.into(), Node::Dir)]);
        Self(Arc::new(Mutex::new(Sim {
            rng: fastrand::Rng::with_seed(seed),
            inodes: Vec::new(),
            durable_names: names.clone(),
            names,
            whole_disk_error: false,
            dies_in: None,
            capacity: usize::MAX,
            sync_failures_per_1000: 0,
            write_failures_per_1000: 0,
            can_sync_everything: true,
            meanwhile: None,
            failed_syncs: 0,
            syncs: 0,
            bytes_read: 0,
            open_files: 0,
        })))
    }

    pub(crate) fn sim(&self) -> MutexGuard<'_, Sim> {
        self.0.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    fn changing(&self) -> io::Result<MutexGuard<'_, Sim>> {
        let mut sim = self.sim();
        sim.dies_in = sim.dies_in.map(|left| left.saturating_sub(1));
        if sim.is_dead() { Err(io::Error::other("the process is dead")) } else { Ok(sim) }
    }
}

impl Sim {
    pub(crate) fn is_dead(&self) -> bool {
        self.dies_in == Some(0)
    }

    pub(crate) fn power_cut(&mut self) {
        for inode in &mut self.inodes {
            inode.lose_some(&mut self.rng, true);
        }
        self.forget_errors();
        let paths: BTreeSet<_> = self.names.keys().chain(self.durable_names.keys()).collect();
        let mut kept = BTreeMap::new();
        for path in paths {
            let view = if self.rng.bool() { &self.names } else { &self.durable_names };
            let has_parent = path == SimDisk::ROOT || kept.contains_key(path.parent().unwrap());
            kept.extend(view.get(path).filter(|_| has_parent).map(|&node| (path.clone(), node)));
        }
        (self.names, self.durable_names) = (kept.clone(), kept);
    }

    pub(crate) fn forget_errors(&mut self) {
        self.whole_disk_error = false;
        self.inodes.iter_mut().for_each(|inode| inode.unreported_error = false);
    }

    pub(crate) fn used(&self) -> usize {
        let size =
            |node: &Node| if let Node::File(n) = node { self.inodes[*n].cached.len() } else { 0 };
        self.names.values().map(size).sum()
    }

    pub(crate) fn files(&self, suffix: &str) -> Vec<PathBuf> {
        self.names.keys().filter(|path| path.to_str().unwrap().ends_with(suffix)).cloned().collect()
    }

    pub(crate) fn holds(&self, bytes: &[u8]) -> bool {
        let holds = |file: &[u8]| file.windows(bytes.len()).any(|window| window == bytes);
        self.names.values().any(|it| matches!(it, Node::File(n) if holds(&self.inodes[*n].cached)))
    }

    /// The file's size as of its last sync.
    pub(crate) fn synced_size(&self, path: &Path) -> usize {
        let Node::File(number) = self.names[path] else { panic!("{path:?} is a folder") };
        self.inodes[number].durable.len()
    }

    /// Changes a file behind the store's back.
    pub(crate) fn edit<T>(&mut self, path: &Path, edit: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        let Node::File(number) = self.names[path] else { panic!("{path:?} is a folder") };
        let inode = &mut self.inodes[number];
        let result = edit(&mut inode.cached);
        inode.durable.clone_from(&inode.cached);
        result
    }

    fn sync_fails(&mut self) -> bool {
        self.syncs += 1;
        let fails = self.rng.u32(..1000) < self.sync_failures_per_1000;
        self.failed_syncs += u32::from(fails);
        fails
    }

    fn room(&self) -> usize {
        if self.capacity == usize::MAX {
            usize::MAX
        } else {
            self.capacity.saturating_sub(self.used())
        }
    }
}

impl Inode {
    fn lose_some(&mut self, rng: &mut fastrand::Rng, size_too: bool) {
        if self.cached == self.durable {
            return;
        }
        let (new, old) = (self.cached.len(), self.durable.len());
        let sizes = [new, new, old, rng.usize(new.min(old)..=new.max(old))];
        let mut mixed = self.durable.clone();
        mixed.resize(if size_too { rng.choice(sizes).unwrap() } else { new }, 0);
        let keep_per_100 = rng.choice([0, 50, 95, 100]).unwrap();
        for (sector, fresh) in mixed.chunks_mut(SECTOR).zip(self.cached.chunks(SECTOR)) {
            if rng.u32(..100) < keep_per_100 {
                let shared = sector.len().min(fresh.len());
                sector[..shared].copy_from_slice(&fresh[..shared]);
            }
        }
        (self.cached, self.durable) = (mixed.clone(), mixed);
    }
}

impl Disk for SimDisk {
    fn open(&self, path: &Path, mode: OpenMode) -> io::Result<Arc<dyn DiskFile>> {
        let mut sim = self.changing()?;
        let number = match sim.names.get(path) {
            Some(&Node::File(number)) => number,
            None if mode != OpenMode::Existing
                && sim.names.contains_key(path.parent().unwrap()) =>
            {
                let number = sim.inodes.len();
                sim.inodes.push(Inode::default());
                sim.names.insert(path.into(), Node::File(number));
                number
            }
            _ => return Err(ErrorKind::NotFound.into()),
        };
        if mode == OpenMode::Replace {
            sim.inodes[number].cached.clear();
        }
        sim.open_files += 1;
        Ok(Arc::new(SimFile(self.clone(), number, path.into())))
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        self.changing()?.names.insert(path.into(), Node::Dir);
        Ok(())
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        let sim = self.sim();
        sim.names.get(dir).ok_or(ErrorKind::NotFound)?;
        let children = sim.names.keys().filter(|path| path.parent() == Some(dir));
        Ok(children.map(|path| path.file_name().unwrap().to_str().unwrap().into()).collect())
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut sim = self.changing()?;
        let node = sim.names.remove(from).ok_or(ErrorKind::NotFound)?;
        sim.names.insert(to.into(), node);
        // A rename is atomic, so both names never lead to one file.
        sim.durable_names.remove(from);
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.changing()?.names.remove(path).map(drop).ok_or(ErrorKind::NotFound.into())
    }

    fn remove_dir_all(&self, dir: &Path) -> io::Result<()> {
        let doomed: Vec<_> =
            self.sim().names.keys().filter(|p| p.starts_with(dir)).cloned().collect();
        doomed.iter().rev().try_for_each(|path| self.remove(path))
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        let sim = &mut *self.changing()?;
        sim.names.get(dir).ok_or(ErrorKind::NotFound)?;
        if sim.sync_fails() {
            return Err(io::Error::other("injected failure of a sync"));
        }
        sim.durable_names.retain(|path, _| path.parent() != Some(dir));
        let children = sim.names.iter().filter(|(path, _)| path.parent() == Some(dir));
        sim.durable_names.extend(children.map(|(path, &node)| (path.clone(), node)));
        Ok(())
    }

    fn sync_everything(&self) -> Option<io::Result<()>> {
        let can = self.sim().can_sync_everything;
        can.then(|| {
            let sim = &mut *self.changing()?;
            let fails = sim.sync_fails();
            for inode in sim.inodes.iter_mut().filter(|inode| inode.cached != inode.durable) {
                if fails && sim.rng.bool() {
                    inode.lose_some(&mut sim.rng, false);
                    inode.unreported_error = true;
                }
                inode.durable.clone_from(&inode.cached);
            }
            if std::mem::take(&mut sim.whole_disk_error) || fails {
                return Err(io::Error::other("injected failure of a sync"));
            }
            sim.durable_names.clone_from(&sim.names);
            Ok(())
        })
    }

    fn free_bytes(&self) -> io::Result<u64> {
        Ok(self.sim().room() as u64)
    }
}

impl DiskFile for SimFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.0.sim().inodes[self.1].cached.len() as u64)
    }

    fn read_exact_at(&self, buffer: &mut [u8], at: u64) -> io::Result<()> {
        let mut sim = self.0.sim();
        sim.bytes_read += buffer.len();
        let range = at as usize..at as usize + buffer.len();
        buffer
            .copy_from_slice(sim.inodes[self.1].cached.get(range).ok_or(ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn write_all_at(&self, parts: &mut [IoSlice<'_>], at: u64) -> io::Result<()> {
        let mut bytes = parts.iter().map(|part| &part[..]).collect::<Vec<_>>().concat();
        let sim = &mut *self.0.changing()?;
        let (at, whole) = (at as usize, bytes.len());
        let fitting = sim.inodes[self.1].cached.len().saturating_add(sim.room()).saturating_sub(at);
        let mut outcome = Ok(());
        if sim.dies_in == Some(1) || sim.rng.u32(..1000) < sim.write_failures_per_1000 {
            bytes.truncate(sim.rng.usize(..whole).min(fitting));
            outcome = Err(io::Error::other("injected failure of a write"));
        } else if fitting < whole {
            bytes.truncate(fitting);
            outcome = Err(ErrorKind::StorageFull.into());
        }
        let file = &mut sim.inodes[self.1].cached;
        file.resize(file.len().max(at + bytes.len()), 0);
        file[at..at + bytes.len()].copy_from_slice(&bytes);
        outcome
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        let sim = &mut *self.0.changing()?;
        let inode = &mut sim.inodes[self.1];
        // The kernel may have written back, unasked, what is now cut off.
        if (size as usize) < inode.cached.len() && sim.rng.bool() {
            inode.durable.clone_from(&inode.cached);
        }
        inode.cached.resize(size as usize, 0);
        Ok(())
    }

    fn allocate(&self, size: u64) -> io::Result<()> {
        let mut sim = self.0.changing()?;
        let (room, file) = (sim.room(), &mut sim.inodes[self.1].cached);
        file.resize((size as usize).clamp(file.len(), file.len().saturating_add(room)), 0);
        if file.len() < size as usize { Err(ErrorKind::StorageFull.into()) } else { Ok(()) }
    }

    fn sync(&self) -> io::Result<()> {
        let mut guard = self.0.changing()?;
        let sim = &mut *guard;
        let fails = sim.sync_fails();
        let inode = &mut sim.inodes[self.1];
        if fails {
            inode.lose_some(&mut sim.rng, false);
            sim.whole_disk_error = true;
        }
        inode.durable.clone_from(&inode.cached);
        let failed = std::mem::take(&mut inode.unreported_error) || fails;
        let meanwhile = sim.meanwhile.clone();
        drop(guard);
        meanwhile.inspect(|run| run(&self.2));
        if failed { Err(io::Error::other("injected failure of a sync")) } else { Ok(()) }
    }
}

impl Drop for SimFile {
    fn drop(&mut self) {
        self.0.sim().open_files -= 1;
    }
}
