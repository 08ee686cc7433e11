//! The file that holds the whole image, so that the log before it can go.

use std::io;

use klamm_metadata::{Image, Record};

use crate::StartError;
use crate::format::{self, Folder, PREAMBLE_BYTES};
use crate::state_machine::Applied;
use crate::stored::Progress;

pub(crate) const NAME: &str = "snapshot";
const MAGIC: &[u8; 8] = b"KLAMMIMG";

/// The bytes of a snapshot file, with their checksums verified.
pub(crate) struct Snapshot {
    pub(crate) progress: Progress,
    bytes: Vec<u8>,
    records_at: usize,
}

impl Snapshot {
    pub(crate) fn of(applied: &Applied) -> Self {
        let mut bytes = [format::preamble(MAGIC), format::frame(&applied.progress)].concat();
        let records_at = bytes.len();
        bytes.extend(format::frame(&applied.image.records().collect::<Vec<_>>()));
        Self { progress: applied.progress.clone(), bytes, records_at }
    }

    pub(crate) fn read(folder: &Folder) -> Result<Option<Self>, StartError> {
        let Some(bytes) = folder.read(NAME)? else { return Ok(None) };
        let path = folder.path.join(NAME);
        format::check_preamble(&path, &bytes, MAGIC)?;
        let damaged = |position| {
            StartError::damaged(&path, position, "the part that starts there fails its checksum")
        };
        let (progress, size) =
            format::decode(&bytes[PREAMBLE_BYTES..]).ok_or_else(|| damaged(PREAMBLE_BYTES))?;
        let records_at = PREAMBLE_BYTES + size;
        format::unframe(&bytes[records_at..]).ok_or_else(|| damaged(records_at))?;
        Ok(Some(Self { progress, bytes, records_at }))
    }

    pub(crate) fn write(&self, folder: &Folder) -> io::Result<()> {
        folder.replace(NAME, &self.bytes)?;
        folder.sync_names()
    }

    pub(crate) fn size_bytes(&self) -> usize {
        self.bytes.len()
    }

    pub(crate) fn decode(&self, folder: &Folder) -> Result<Applied, StartError> {
        let (records, _): (Vec<Record>, _) = format::decode(&self.bytes[self.records_at..])
            .ok_or_else(|| {
                let what = "a record is of a kind that this Klamm does not know";
                StartError::damaged(&folder.path.join(NAME), self.records_at, what)
            })?;
        let mut image = Image::default();
        image.apply(self.progress.index().unwrap_or_default(), &records);
        Ok(Applied { progress: self.progress.clone(), image: image.into() })
    }
}
