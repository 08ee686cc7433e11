//! What the metadata files share: a preamble with the format's version, checksummed frames, and
//! replacing a file in one step. `docs/metadata.md` describes the bytes.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use klamm_metadata::ClusterFormat;
use klamm_protocol::crc32c;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::StartError;

pub(crate) const PREAMBLE_BYTES: usize = 12;
const FRAME_HEADER_BYTES: usize = 8;

pub(crate) fn preamble(magic: &[u8; 8], format: ClusterFormat) -> Vec<u8> {
    [&magic[..], &format.get().to_be_bytes()].concat()
}

pub(crate) fn read_preamble(
    path: &Path,
    bytes: &[u8],
    magic: &[u8; 8],
    newest: ClusterFormat,
) -> Result<ClusterFormat, StartError> {
    let version = bytes.strip_prefix(magic).and_then(<[u8]>::first_chunk);
    match version.copied().map(u32::from_be_bytes).and_then(ClusterFormat::new) {
        Some(found) if found <= newest => Ok(found),
        Some(found) => Err(StartError::NewerFormat { path: path.to_owned(), found }),
        None => Err(StartError::damaged(path, 0, "it does not start as Klamm's metadata files do")),
    }
}

pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("stored types always serialize")
}

pub(crate) fn frame(value: &impl Serialize) -> Vec<u8> {
    frame_bytes(&encode(value))
}

pub(crate) fn frame_bytes(payload: &[u8]) -> Vec<u8> {
    let length =
        u32::try_from(payload.len()).expect("the controller bounds the image").to_be_bytes();
    [&length[..], &checksum(&length, payload), payload].concat()
}

/// The payload of the frame at the start of `bytes` and the frame's size, if it is whole and intact.
pub(crate) fn unframe(bytes: &[u8]) -> Option<(&[u8], usize)> {
    let (length, rest) = bytes.split_first_chunk()?;
    let (expected, rest) = rest.split_first_chunk()?;
    let payload = rest.get(..u32::from_be_bytes(*length) as usize)?;
    (checksum(length, payload) == *expected)
        .then_some((payload, FRAME_HEADER_BYTES + payload.len()))
}

/// The value in the frame at the start of `bytes`, and the frame's size.
pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Option<(T, usize)> {
    let (payload, size) = unframe(bytes)?;
    Some((postcard::from_bytes(payload).ok()?, size))
}

/// Covers the length too, so that a run of zeros is not a valid frame.
fn checksum(length: &[u8; 4], payload: &[u8]) -> [u8; 4] {
    crc32c(&[length, payload]).to_be_bytes()
}

/// The metadata directory.
#[derive(Clone, Debug)]
pub(crate) struct Folder {
    pub(crate) path: PathBuf,
    /// Whether anything is ever synced.
    pub(crate) durable: bool,
    /// Nothing of a later format is read, or let in.
    pub(crate) newest: ClusterFormat,
}

impl Folder {
    pub(crate) fn create(&self) -> io::Result<()> {
        // It holds credentials.
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.path)?;
        self.sync_directory(&self.path.join(".."))
    }

    /// `None` if there is no such file.
    pub(crate) fn read(&self, name: &str) -> Result<Option<Vec<u8>>, StartError> {
        let path = self.path.join(name);
        match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            result => result.map(Some).map_err(StartError::io(&path)),
        }
    }

    /// Gives `name` these contents, or on an error leaves it as it was. The change is sure to
    /// survive a power cut only after [`Self::sync_names`].
    pub(crate) fn replace(&self, name: &str, contents: &[u8]) -> io::Result<File> {
        let draft = self.path.join(format!("{name}.new"));
        let result = File::create(&draft).and_then(|mut file| {
            file.write_all(contents)?;
            self.sync_data(&file)?;
            fs::rename(&draft, self.path.join(name))?;
            Ok(file)
        });
        // On a full disk the draft holds space that something else needs.
        result.inspect_err(|_| drop(fs::remove_file(&draft)))
    }

    pub(crate) fn sync_data(&self, file: &File) -> io::Result<()> {
        if self.durable { file.sync_data() } else { Ok(()) }
    }

    pub(crate) fn sync_names(&self) -> io::Result<()> {
        self.sync_directory(&self.path)
    }

    fn sync_directory(&self, path: &Path) -> io::Result<()> {
        if self.durable { File::open(path)?.sync_all() } else { Ok(()) }
    }
}
