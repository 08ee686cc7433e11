//! One node goes between two releases. `compat-tests/cluster/test_upgrades.py` has a cluster do it.

use std::fs;

use klamm_metadata::ClusterFormat;
use klamm_metadata::settings::QuorumSettings;
use klamm_quorum::{Options, Quorum};

use crate::Disk;

const FORMAT_AT: usize = 11;

async fn start_older(disk: &Disk) -> Result<ClusterFormat, String> {
    let settings = QuorumSettings { newest_format: ClusterFormat::FIRST, ..Default::default() };
    let quorum = Quorum::start(Options { settings, ..disk.options() }).await;
    let quorum = quorum.map_err(|error| error.to_string())?;
    quorum.shutdown().await;
    Ok(quorum.image().format())
}

async fn finalize(disk: &Disk) -> (u32, u32) {
    let quorum = disk.start().await;
    let versions = quorum.upgrade(true).await.unwrap();
    quorum.shutdown().await;
    (versions.format_before, versions.format)
}

#[tokio::test]
async fn a_newer_release_stores_the_older_format_until_it_is_finalized() {
    let disk = Disk::new();
    start_older(&disk).await.unwrap();
    disk.live_long("before").await;
    let plain = fs::read(disk.file("snapshot")).unwrap();
    assert_eq!(plain[FORMAT_AT], 1);
    assert_eq!(start_older(&disk).await, Ok(ClusterFormat::FIRST));

    assert_eq!([finalize(&disk).await, finalize(&disk).await], [(1, 2), (2, 2)]);
    let log = fs::read(disk.file("log")).unwrap();
    let refusal = start_older(&disk).await.unwrap_err();
    assert!(refusal.contains("log has format 2, which this node lacks"), "{refusal}");
    assert!(fs::read(disk.file("log")).unwrap() == log);

    disk.live_long("later").await;
    let packed = fs::read(disk.file("snapshot")).unwrap();
    assert_eq!((packed[FORMAT_AT], packed.len() < plain.len() / 10), (2, true));
    let refusal = start_older(&disk).await.unwrap_err();
    assert!(refusal.contains("snapshot has format 2, which this node lacks"), "{refusal}");
    fs::remove_dir_all(disk.file("cache")).unwrap();
    assert_eq!(disk.live(&[]).await, ["before", "later"]);
}

#[tokio::test]
async fn a_snapshot_that_names_another_format_than_its_own_is_damaged() {
    let disk = Disk::new();
    disk.live_long("wide").await;
    let mut snapshot = fs::read(disk.file("snapshot")).unwrap();
    snapshot[FORMAT_AT] -= 1;
    fs::write(disk.file("snapshot"), snapshot).unwrap();
    fs::remove_dir_all(disk.file("cache")).unwrap();
    assert!(disk.refusal().await.contains("not of the format that it names"));
}
