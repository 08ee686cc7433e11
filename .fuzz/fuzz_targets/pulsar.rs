//! Pulsar's frames: whatever is let in becomes a sound batch, whose records can be delivered.

#![no_main]

use klamm_protocol::batch::{BatchError, CheckedBatch, Rules};

const LIMIT: usize = 1 << 20;
/// A SEND with its size. With no checksum after it, chance can find a message that passes.
const SEND: [u8; 8] = [0, 0, 0, 4, 0x08, 6, 0x32, 0];

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((&size, rest)) = data.split_first() else { return };
    for frame in [data.to_vec(), [&SEND[..], &[0, 0, 0, size], rest].concat()] {
        let Some((stored, frames)) = klamm_pulsar::rehearse(frame.into(), LIMIT) else { continue };
        assert!(!frames.is_empty());
        match CheckedBatch::new(stored, &Rules::LENIENT) {
            Ok(_) | Err(BatchError::BadTiming { .. } | BatchError::BadRoot { .. }) => {}
            Err(error) => panic!("{error}"),
        }
    }
});
