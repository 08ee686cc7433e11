//! The file that makes a backup. It lists every piece, also those that earlier backups have copied.

use std::collections::BTreeMap;
use std::fmt;

use klamm_metadata::{Image, Record};
use klamm_protocol::{LeaderEpoch, Offset, PartitionId, crc32c};
use serde::{Deserialize, Serialize};

use crate::{Cut, Extent, GroupOffsets, Want};

const MAGIC: &[u8; 8] = b"KLAMMBAK";
const VERSION: u32 = 1;

/// A stored format.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest {
    pub id: u64,
    pub taken_ms: i64,
    pub records: Vec<Record>,
    pub partitions: BTreeMap<PartitionId, Stored>,
    pub groups: Vec<GroupOffsets>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stored {
    pub start: Offset,
    pub end: Offset,
    last_epoch: Option<LeaderEpoch>,
    /// In order of offset.
    pub pieces: Vec<Piece>,
}

/// Whole batches of one partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Piece {
    pub pack: Pack,
    pub position: u32,
    pub bytes: u32,
    pub checksum: u32,
    /// The offset after its last batch.
    pub next: Offset,
}

/// A file of pieces, with nothing between them. Its format is that of the manifests that list it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Pack {
    pub backup: u64,
    pub number: u32,
}

impl fmt::Display for Pack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}-{:08x}", self.backup, self.number)
    }
}

impl Pack {
    pub fn parse(name: &str) -> Option<Self> {
        let (backup, number) = name.split_once('-')?;
        let (backup, number) = (u64::from_str_radix(backup, 16), u32::from_str_radix(number, 16));
        Some(Self { backup: backup.ok()?, number: number.ok()? })
            .filter(|it| it.to_string() == name)
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error("it is damaged, or no backup of Klamm")]
    Damaged,
    #[error("it is in format {0}, and this Klamm reads up to format {VERSION}; run a newer Klamm")]
    Newer(u32),
}

impl Manifest {
    /// A backup of `cut` that has what still holds of the one before, and what it has yet to copy.
    pub fn begin(
        id: u64,
        cut: Cut,
        earlier: Option<&Self>,
        has_pack: impl Fn(Pack) -> bool,
    ) -> (Self, Vec<Want>) {
        let Cut { taken_ms, records, extents, groups } = cut;
        let (mut partitions, mut wants) = (BTreeMap::new(), Vec::new());
        for (partition, extent) in extents {
            let Extent { start, end, last_epoch, .. } = extent;
            let before = earlier.and_then(|it| {
                let stored = it.partitions.get(&partition)?;
                stored.leads_up_to(&extent, taken_ms - it.taken_ms).then_some(stored)
            });
            let kept = |it: &&Stored| it.pieces_after(start).iter().all(|it| has_pack(it.pack));
            let (from, pieces) = match before.filter(kept) {
                Some(before) => (before.end, before.pieces_after(start).to_vec()),
                None => (start, Vec::new()),
            };
            wants.extend((from < end).then_some(Want { partition, from, until: end }));
            partitions.insert(partition, Stored { start, end, last_epoch, pieces });
        }
        (Self { id, taken_ms, records, partitions, groups }, wants)
    }

    pub fn image(&self) -> Image {
        let mut image = Image::default();
        image.apply(0, &self.records);
        image
    }

    pub fn pieces(&self) -> impl Iterator<Item = &Piece> {
        self.partitions.values().flat_map(|stored| &stored.pieces)
    }

    pub fn encode(&self) -> Vec<u8> {
        let head = [&MAGIC[..], &VERSION.to_be_bytes()].concat();
        let mut bytes = postcard::to_extend(self, head).expect("plain data always serializes");
        bytes.extend(crc32c(&[&bytes]).to_be_bytes());
        bytes
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Unreadable> {
        let whole =
            bytes.split_last_chunk().filter(|(it, sum)| crc32c(&[it]).to_be_bytes() == **sum);
        let parts = whole.and_then(|(it, _)| it.strip_prefix(MAGIC)?.split_first_chunk());
        let (version, payload) = parts.ok_or(Unreadable::Damaged)?;
        match u32::from_be_bytes(*version) {
            VERSION => postcard::from_bytes(payload).or(Err(Unreadable::Damaged)),
            other => Err(Unreadable::Newer(other)),
        }
    }
}

impl Stored {
    /// Those that hold `offset` or a later one.
    pub fn pieces_after(&self, offset: Offset) -> &[Piece] {
        &self.pieces[self.pieces.partition_point(|piece| piece.next <= offset)..]
    }

    /// Whether adding the log's newer records to it gives what the log holds.
    fn leads_up_to(&self, now: &Extent, age_ms: i64) -> bool {
        let is_same_log =
            (now.start + 1..=now.end).contains(&self.end) && self.last_epoch == now.earlier_epoch;
        // A tombstone that has come and gone would leave its key alive in the backup. The leader
        // knows only of those that it has dropped itself.
        is_same_log
            && now.purged_before <= self.end
            && now.tombstone_ms.is_none_or(|stays_ms| age_ms < stays_ms)
    }
}

#[cfg(test)]
mod tests {
    use klamm_protocol::TopicId;

    use super::*;

    fn at(offset: i64) -> Offset {
        Offset::new(offset).unwrap()
    }

    fn backup(
        partition: PartitionId,
        taken_ms: i64,
        extent: Extent,
        earlier: Option<&Manifest>,
    ) -> (Manifest, Vec<Want>) {
        let cut =
            Cut { taken_ms, records: vec![], extents: vec![(partition, extent)], groups: vec![] };
        Manifest::begin(1, cut, earlier, |pack| pack.number != 99)
    }

    /// It has offsets 0 to 20 in two pieces.
    fn first(partition: PartitionId, first_pack: u32) -> Manifest {
        let extent = Extent { end: at(20), last_epoch: LeaderEpoch::new(3), ..Extent::default() };
        let (mut manifest, _) = backup(partition, 0, extent, None);
        let piece = |(number, next)| Piece {
            pack: Pack { backup: 1, number },
            position: 0,
            bytes: 9,
            checksum: 0,
            next: at(next),
        };
        manifest.partitions.get_mut(&partition).unwrap().pieces =
            [(first_pack, 10), (1, 20)].map(piece).into();
        manifest
    }

    #[test]
    fn a_later_backup_keeps_only_pieces_that_still_lead_up_to_the_log() {
        let partition = PartitionId { topic: TopicId::random(), index: 0 };
        let grown = Extent { end: at(30), earlier_epoch: LeaderEpoch::new(3), ..Extent::default() };
        let cases = [
            ("grown", 0, grown, (Some(20), 2)),
            ("unchanged", 0, Extent { end: at(20), ..grown }, (None, 2)),
            ("trimmed", 0, Extent { start: at(10), ..grown }, (Some(20), 1)),
            ("trimmed past the backup", 0, Extent { start: at(25), ..grown }, (Some(25), 0)),
            ("cut back", 0, Extent { end: at(15), ..grown }, (Some(0), 0)),
            (
                "cut back and regrown",
                0,
                Extent { earlier_epoch: LeaderEpoch::new(4), ..grown },
                (Some(0), 0),
            ),
            ("tombstones stay", 0, Extent { tombstone_ms: Some(1_001), ..grown }, (Some(20), 2)),
            (
                "tombstones may have gone",
                0,
                Extent { tombstone_ms: Some(1_000), ..grown },
                (Some(0), 0),
            ),
            ("tombstones have gone", 0, Extent { purged_before: at(21), ..grown }, (Some(0), 0)),
            ("a pack is lost", 99, grown, (Some(0), 0)),
            ("a pack is lost and not needed", 99, Extent { start: at(10), ..grown }, (Some(20), 1)),
        ];
        for (name, first_pack, extent, expected) in cases {
            let (next, wants) =
                backup(partition, 1_000, extent, Some(&first(partition, first_pack)));
            assert_eq!(
                (wants.first().map(|it| it.from.get()), next.pieces().count()),
                expected,
                "{name}"
            );
        }
    }

    #[test]
    fn every_changed_byte_and_every_cut_is_noticed() {
        let manifest = first(PartitionId { topic: TopicId::random(), index: 0 }, 0);
        let bytes = manifest.encode();
        assert_eq!(Manifest::decode(&bytes), Ok(manifest));
        for position in 0..bytes.len() {
            let mut changed = bytes.clone();
            changed[position] ^= 1;
            assert_eq!(Manifest::decode(&changed), Err(Unreadable::Damaged));
            assert_eq!(Manifest::decode(&bytes[..position]), Err(Unreadable::Damaged));
        }
        let mut newer = [&MAGIC[..], &2u32.to_be_bytes()].concat();
        newer.extend(crc32c(&[&newer]).to_be_bytes());
        assert_eq!(Manifest::decode(&newer), Err(Unreadable::Newer(2)));
    }
}
