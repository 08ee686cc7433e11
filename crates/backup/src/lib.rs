//! What a backup holds, what the next one has to copy, and what the commands ask of brokers. Free of
//! I/O and clocks. `docs/backup.md` is the manual.

mod calls;
mod manifest;

pub use calls::{
    Answer, Ask, Blueprint, Cut, Extent, Got, GroupOffsets, HoldStep, Kept, Placed, Want,
};
pub use manifest::{Manifest, Pack, Piece, Stored, Unreadable};
