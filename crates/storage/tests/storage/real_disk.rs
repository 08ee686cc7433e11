//! The real file system, with Linux's calls and with the portable ones.

use std::io::Read;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use klamm_protocol::Compression;
use klamm_storage::disk::{OsDisk, OsDiskOptions};
use klamm_storage::*;

use crate::rig::*;

#[test]
fn both_kinds_of_calls_store_the_same() {
    for portable in [false, true] {
        let folder = tempfile::tempdir().unwrap();
        let open = || {
            let disk = OsDisk::new(folder.path(), OsDiskOptions { portable, skip_syncs: false });
            let options = StoreOptions {
                journal_file_bytes: 1 << 20,
                reserve_bytes: 300_000,
                ..Default::default()
            };
            Store::open(Arc::new(disk.unwrap()), folder.path().into(), options, |_| false, 0)
                .unwrap()
        };
        let store = open();
        for index in 0..40 {
            let batch = batch(&[row("k", &index.to_string())], Compression::Zstd, None);
            store.log(partition(0, index)).unwrap().append(&batch, &APPEND, 0).unwrap();
        }
        store.run_round(|_| {});
        drop(store);

        let log = alone(&open(), partition(0, 39));
        assert_eq!(read_all(&log), [(0, row("k", "39"))]);
        assert_eq!(folder.path().join("reserve").metadata().unwrap().len(), 300_000);

        let (near, mut far) = UnixStream::pair().unwrap();
        let piece = log.read(offset(0), 999, true, Isolation::Uncommitted).unwrap();
        let sent = piece.slice.clone().unwrap().send(near.as_fd());
        assert_eq!(sent.is_some(), !portable && cfg!(target_os = "linux"));
        if sent.is_some() {
            drop(near);
            let mut received = Vec::new();
            far.read_to_end(&mut received).unwrap();
            assert_eq!(received, bytes_of(piece));
        }
    }
}
