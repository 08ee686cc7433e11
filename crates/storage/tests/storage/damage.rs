//! Damage inside synced data is reported with its file and place, and never cut away.

use std::path::Path;

use klamm_protocol::crc32c;
use klamm_storage::disk::Disk;
use klamm_storage::*;

use crate::rig::*;

fn flip(rig: &Rig, path: &Path, at: usize) {
    rig.disk.sim().edit(path, |bytes| bytes[at] ^= 0x40);
}

fn assert_damaged<T>(outcome: Result<T, StorageError>, file: &Path, at: u64) {
    match outcome {
        Err(StorageError::Damaged { path, position, .. }) => {
            assert_eq!((&*path, position), (file, at))
        }
        other => panic!("expected damage, got {:?}", other.err()),
    }
}

#[test]
fn a_flipped_bit_past_the_checkpoint_takes_only_its_log_offline_until_repaired() {
    let mut rig = Rig::with(StoreOptions { bulk_bytes: 1, ..Rig::new().options });
    let neighbour = partition(0, 1);
    rig.try_write(&alone(&rig.store, neighbour), &[row("k", "unharmed")]).unwrap();
    (0..3).for_each(|_| _ = rig.write(&[row("k", "v")]));
    let segment = rig.files("/0-00000000000000000000-0.log").remove(0);
    flip(&rig, &segment, 16 + 70 + 65);
    for _ in 0..2 {
        rig.reopen();
        assert_damaged(rig.log().bounds(), &segment, 16 + 70);
        assert_eq!(read_all(&alone(&rig.store, neighbour)).len(), 1);
    }
    flip(&rig, &segment, 16 + 70 + 65);
    rig.reopen();
    assert_eq!(rig.offsets(), [0, 1, 2]);
}

#[test]
fn the_journal_heals_what_it_covers() {
    let mut rig = Rig::new();
    (0..3).for_each(|_| _ = rig.write(&[row("k", "v")]));
    rig.disk.remove(&rig.files(".log")[0]).unwrap();
    rig.reopen();
    assert_eq!(rig.offsets(), [0, 1, 2]);
}

#[test]
fn a_checkpointed_segment_that_is_short_or_missing_is_named() {
    let mut rig = Rig::new();
    rig.write(&[row("k", "v")]);
    rig.store.close(0).unwrap();
    let segment = rig.files(".log").remove(0);
    rig.disk.sim().edit(&segment, |bytes| bytes.truncate(40));
    rig.reopen();
    assert_damaged(rig.log().bounds(), &segment, 40);
    rig.disk.remove(&segment).unwrap();
    rig.reopen();
    assert_damaged(rig.log().bounds(), &segment, 0);
}

#[test]
fn a_read_that_meets_a_broken_header_names_it() {
    let rig = Rig::new();
    (0..2).for_each(|_| _ = rig.write(&[row("k", "v")]));
    let segment = rig.files(".log").remove(0);
    flip(&rig, &segment, 16 + 70 + 8);
    let Err(ReadError::Storage(error)) =
        rig.log().read(offset(1), 999, true, Isolation::Uncommitted)
    else {
        panic!()
    };
    assert_damaged(Err::<(), _>(error), &segment, 16 + 70);
}

#[test]
fn a_synced_journal_entry_that_is_damaged_stops_the_start() {
    let rig = Rig::new();
    (0..3).for_each(|_| _ = rig.write(&[row("k", "v")]));
    let journal = rig.files("journal/0").remove(0);
    flip(&rig, &journal, 52 + 100);
    assert_damaged(Rig::open(&rig.disk, rig.options), &journal, 52);
}

#[test]
fn a_damaged_or_missing_manifest_stops_the_start() {
    let rig = Rig::new();
    let manifest = rig.files("manifest").remove(0);
    let second_frame = rig.disk.sim().edit(&manifest, |bytes| bytes.len());
    for _ in 0..2 {
        rig.write(&[row("k", "v")]);
        rig.checkpoint();
    }
    flip(&rig, &manifest, second_frame + 20);
    assert_damaged(Rig::open(&rig.disk, rig.options), &manifest, second_frame as u64);
    rig.disk.remove(&manifest).unwrap();
    assert_damaged(Rig::open(&rig.disk, rig.options), &manifest, 0);
}

#[test]
fn a_newer_format_is_refused_by_name() {
    for suffix in ["manifest", "journal/0", ".log"] {
        let rig = Rig::new();
        rig.write(&[row("k", "v")]);
        rig.checkpoint();
        let path = rig.files(suffix).remove(0);
        rig.disk.sim().edit(&path, |bytes| {
            bytes[11] = 2;
            let checksum = crc32c(&[&bytes[..12]]);
            bytes[12..16].copy_from_slice(&checksum.to_be_bytes());
        });
        let refusal = Rig::open(&rig.disk, rig.options).err().unwrap().to_string();
        assert!(refusal.starts_with(&format!("{} is in format 2", path.display())), "{refusal}");
    }
}
