use klamm_metadata::{BackupChange, Command};

use crate::Cluster;

#[test]
fn a_backup_past_the_limit_is_told_that_limit() {
    let mut cluster = Cluster::with_brokers(&[1]);
    let hold = |backup, is_renewal| {
        Command::ForBackup(BackupChange::Hold { backup, until_ms: 10, now_ms: 0, is_renewal })
    };
    for backup in 0..100 {
        cluster.run(hold(backup, false)).unwrap();
    }

    let refusal = cluster.run(hold(100, false)).unwrap_err();
    assert_eq!(refusal.to_string(), "There can be at most 100 backups at a time.");
    cluster.run(hold(99, true)).unwrap();
}
