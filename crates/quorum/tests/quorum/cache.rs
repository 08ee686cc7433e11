//! Whatever happens to sled's folder, nothing is lost and nothing comes back.

use std::fs;

use crate::{Disk, copy_tree};

#[tokio::test]
async fn a_cache_that_was_rolled_back_catches_up() {
    let (disk, backup) = (Disk::new(), Disk::new());
    disk.live(&["a"]).await;
    copy_tree(&disk.file("cache"), &backup.file("cache"));

    disk.live(&["b"]).await;
    copy_tree(&backup.file("cache"), &disk.file("cache"));
    assert_eq!(disk.live(&[]).await, ["a", "b"]);

    disk.live_long("c").await;
    copy_tree(&backup.file("cache"), &disk.file("cache"));
    assert_eq!(disk.live(&[]).await, ["a", "b", "c"]);
}

#[tokio::test]
async fn a_cache_from_elsewhere_or_from_the_future_is_not_believed() {
    let (disk, other) = (Disk::new(), Disk::new());
    disk.live(&["mine"]).await;
    other.live(&["theirs"]).await;
    copy_tree(&other.file("cache"), &disk.file("cache"));
    assert_eq!(disk.live(&[]).await, ["mine"]);

    let older_log = fs::read(disk.file("log")).unwrap();
    disk.live(&["undone"]).await;
    fs::write(disk.file("log"), older_log).unwrap();
    assert_eq!(disk.live(&[]).await, ["mine"]);
}

#[tokio::test]
async fn a_ruined_cache_is_rebuilt() {
    let ruins: [fn(&mut Vec<u8>); 4] = [
        |bytes| bytes.clear(),
        |bytes| bytes.truncate(150),
        |bytes| bytes.iter_mut().for_each(|byte| *byte = !*byte),
        |bytes| bytes.iter_mut().skip(100).step_by(61).for_each(|byte| *byte ^= 4),
    ];
    let disk = Disk::new();
    disk.live(&["a", "b"]).await;
    for (ruin, file) in
        ruins.into_iter().flat_map(|ruin| [(ruin, "cache/db"), (ruin, "cache/conf")])
    {
        let mut bytes = fs::read(disk.file(file)).unwrap();
        ruin(&mut bytes);
        fs::write(disk.file(file), bytes).unwrap();
        assert_eq!(disk.live(&[]).await, ["a", "b"]);
    }
}
