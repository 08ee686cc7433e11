//! What a crash leaves behind is repaired; what a bad disk leaves behind is reported.

use std::fs;

use klamm_quorum::Quorum;

use crate::Disk;

const HEADER_BYTES: usize = 1024;

fn used_bytes(log: &[u8]) -> usize {
    let mut end = HEADER_BYTES;
    while log[end..end + 8] != [0; 8] {
        end += 8 + u32::from_be_bytes(log[end..end + 4].try_into().unwrap()) as usize;
    }
    end
}

#[tokio::test]
async fn a_first_start_that_is_cut_off_at_any_byte_can_be_finished() {
    let disk = Disk::new();
    let quorum =
        Quorum::start(klamm_quorum::Options { sync: false, ..disk.options() }).await.unwrap();
    quorum.shutdown().await;
    let whole = fs::read(disk.file("log")).unwrap();

    for cut in HEADER_BYTES..used_bytes(&whole) {
        let mut torn = whole.clone();
        torn[512..HEADER_BYTES].fill(0);
        torn[cut..].fill(0);
        fs::write(disk.file("log"), torn).unwrap();
        let quorum = Quorum::start(klamm_quorum::Options { sync: false, ..disk.options() }).await;
        let quorum = quorum.unwrap_or_else(|error| panic!("cut at {cut}: {error}"));
        assert!(!quorum.image().cluster_id().is_empty());
        quorum.shutdown().await;
    }
}

#[tokio::test]
async fn a_torn_write_is_cut_off_and_the_log_goes_on() {
    let disk = Disk::new();
    disk.live(&["kept"]).await;
    let mut log = fs::read(disk.file("log")).unwrap();
    let end = used_bytes(&log);
    log[end + 3..end + 900].fill(0x17);
    fs::write(disk.file("log"), log).unwrap();

    assert_eq!(disk.live(&["new"]).await, ["kept", "new"]);
    assert_eq!(disk.live(&[]).await, ["kept", "new"]);
}

#[tokio::test]
async fn damage_to_any_synced_entry_is_refused_and_left_in_place() {
    let disk = Disk::new();
    disk.live(&["precious"]).await;
    let sound = fs::read(disk.file("log")).unwrap();

    for position in HEADER_BYTES..used_bytes(&sound) {
        let mut log = sound.clone();
        log[position] ^= 0x20;
        fs::write(disk.file("log"), &log).unwrap();
        let error = disk.refusal().await;
        assert!(error.contains("metadata/log is damaged at byte 1"), "{position}: {error}");
        assert!(fs::read(disk.file("log")).unwrap() == log);
    }
    for length in [0, 20, 600, used_bytes(&sound) - 1] {
        fs::write(disk.file("log"), &sound[..length]).unwrap();
        assert!(disk.refusal().await.contains("is damaged"));
    }
}

#[tokio::test]
async fn a_missing_damaged_or_newer_file_is_named() {
    let disk = Disk::new();
    disk.live_long("wide").await;
    for name in ["log", "snapshot"] {
        let sound = fs::read(disk.file(name)).unwrap();
        for (position, byte, complaint) in
            [(11, 3, "has format 3,"), (22, sound[22] ^ 2, "is damaged at byte 12")]
        {
            let mut bytes = sound.clone();
            bytes[position] = byte;
            fs::write(disk.file(name), bytes).unwrap();
            assert!(disk.refusal().await.contains(&format!("{name} {complaint}")));
        }
        fs::remove_file(disk.file(name)).unwrap();
        assert!(disk.refusal().await.contains(&format!("{name} is missing")));
        fs::write(disk.file(name), sound).unwrap();
    }
    assert_eq!(disk.live(&[]).await, ["wide"]);
}
