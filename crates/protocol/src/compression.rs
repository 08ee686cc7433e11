//! The four codecs of Kafka's record batches, with a cap on what comes out.

use std::cell::RefCell;
use std::io::{self, Read, Write};
use std::ops::Deref;

use bytes::BufMut;
use parking_lot::{ReentrantMutex, ReentrantMutexGuard};
use zstd::zstd_safe::{DCtx, ResetDirective};

/// Any number of threads may each hold this much inflated data.
const UNGATED_BYTES: usize = 4 << 20;
/// Held by the one thread that may hold more, so that many bombs at once cost the memory of one.
static LARGE_TURN: ReentrantMutex<()> = ReentrantMutex::new(());

/// Java's snappy framing: a magic, then the current and the oldest compatible version.
const XERIAL_HEADER: &[u8; 16] = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01";
const XERIAL_MAGIC_BYTES: usize = 8;
const XERIAL_BLOCK_BYTES: usize = 32 << 10;
/// Snappy's densest element turns 3 bytes into 64.
const SNAPPY_MAX_RATIO: usize = 22;

const LZ4_MAGIC: &[u8; 4] = b"\x04\x22\x4d\x18";
const LZ4_MAX_RATIO: usize = 255;
const LZ4_INDEPENDENT_BLOCKS: u8 = 0x20;

thread_local! {
    static ZSTD: RefCell<DCtx<'static>> = RefCell::new(DCtx::create());
}

/// The codec of a batch's records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Compression {
    #[default]
    None,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InflateError {
    #[error("the records decompress to more than the limit of {limit} bytes")]
    TooLarge { limit: usize },
    #[error("the records are not valid {}: {cause}", codec.name())]
    Corrupt { codec: Compression, cause: String },
}

impl Compression {
    /// In the order of their numbers on the wire.
    pub const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    pub fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Gzip => "gzip",
            Self::Snappy => "snappy",
            Self::Lz4 => "lz4",
            Self::Zstd => "zstd",
        }
    }

    /// Appends `plain` to `out` in the form that every Kafka client reads.
    pub(crate) fn compress(self, plain: &[u8], out: &mut Vec<u8>) {
        self.try_compress(plain, out).expect("compressing into memory does not fail");
    }

    fn try_compress(self, plain: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
        match self {
            Self::None => out.extend_from_slice(plain),
            Self::Gzip => {
                let mut encoder = flate2::write::GzEncoder::new(out, Default::default());
                encoder.write_all(plain)?;
                encoder.finish()?;
            }
            Self::Snappy => {
                out.extend_from_slice(XERIAL_HEADER);
                let mut encoder = snap::raw::Encoder::new();
                for block in plain.chunks(XERIAL_BLOCK_BYTES) {
                    let packed = encoder.compress_vec(block)?;
                    out.put_u32(packed.len() as u32);
                    out.extend_from_slice(&packed);
                }
            }
            Self::Lz4 => {
                let frame = lz4_flex::frame::FrameInfo::new()
                    .block_mode(lz4_flex::frame::BlockMode::Independent)
                    .block_size(lz4_flex::frame::BlockSize::Max64KB);
                let mut encoder = lz4_flex::frame::FrameEncoder::with_frame_info(frame, out);
                encoder.write_all(plain)?;
                encoder.finish()?;
            }
            Self::Zstd => out.extend(zstd::bulk::compress(plain, zstd::DEFAULT_COMPRESSION_LEVEL)?),
        }
        Ok(())
    }

    /// Uncompressed input is borrowed, whatever its size.
    pub(crate) fn inflate(self, packed: &[u8], limit: usize) -> Result<Plain<'_>, InflateError> {
        let mut sink = Sink { bytes: Vec::new(), limit, turn: LargeTurn::default() };
        let filled = match self {
            Self::None => return Ok(Plain::Borrowed(packed)),
            Self::Gzip => sink.drain(flate2::bufread::MultiGzDecoder::new(packed), packed.len()),
            Self::Snappy => inflate_snappy(packed, &mut sink),
            Self::Lz4 => inflate_lz4(packed, &mut sink),
            Self::Zstd => inflate_zstd(packed, &mut sink),
        };
        self.judge(filled, sink)
    }

    /// The same without Kafka's framing, as Pulsar has it: zlib for gzip, and one block of LZ4 or
    /// Snappy. `size` is what the sender says will come out, and no more does.
    pub fn inflate_bare(
        self,
        packed: &[u8],
        size: usize,
    ) -> Result<impl Deref<Target = [u8]>, InflateError> {
        let mut sink = Sink { bytes: Vec::new(), limit: size, turn: LargeTurn::default() };
        let filled = match self {
            Self::None => return Ok(Plain::Borrowed(packed)),
            // Java flushes its stream, and never ends it.
            Self::Gzip => sink
                .drain(flate2::bufread::ZlibDecoder::new(packed).take(size as u64), packed.len()),
            Self::Snappy => inflate_snappy_block(packed, &mut sink),
            Self::Lz4 => inflate_lz4_block(packed, &mut sink),
            Self::Zstd => inflate_zstd(packed, &mut sink),
        };
        self.judge(filled, sink)
    }

    fn judge<'a>(self, filled: io::Result<()>, sink: Sink) -> Result<Plain<'a>, InflateError> {
        match filled {
            Ok(()) => Ok(Plain::Inflated(sink)),
            Err(error) if error.kind() == io::ErrorKind::FileTooLarge => {
                Err(InflateError::TooLarge { limit: sink.limit })
            }
            Err(error) => Err(InflateError::Corrupt { codec: self, cause: error.to_string() }),
        }
    }
}

/// A batch's records, decompressed.
pub(crate) enum Plain<'a> {
    Borrowed(&'a [u8]),
    Inflated(Sink),
}

impl Deref for Plain<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Borrowed(bytes) => bytes,
            Self::Inflated(sink) => &sink.bytes,
        }
    }
}

/// The right to hold much inflated data, once taken.
#[derive(Default)]
pub(crate) struct LargeTurn(Option<ReentrantMutexGuard<'static, ()>>);

impl LargeTurn {
    pub(crate) fn wait_if_needed_for(&mut self, bytes: usize) {
        if bytes > UNGATED_BYTES {
            self.0.get_or_insert_with(|| LARGE_TURN.lock());
        }
    }
}

pub(crate) struct Sink {
    bytes: Vec<u8>,
    limit: usize,
    turn: LargeTurn,
}

impl Sink {
    fn admit(&mut self, total: usize) -> io::Result<()> {
        if total > self.limit {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.turn.wait_if_needed_for(total);
        Ok(())
    }

    fn drain(&mut self, mut reader: impl Read, packed_bytes: usize) -> io::Result<()> {
        self.bytes.reserve((packed_bytes * 4).min(UNGATED_BYTES));
        for most in [UNGATED_BYTES.min(self.limit), self.limit] {
            let wanted = (most - self.bytes.len()).saturating_add(1);
            reader.by_ref().take(wanted as u64).read_to_end(&mut self.bytes)?;
            self.admit(self.bytes.len())?;
            if self.bytes.len() <= most {
                break;
            }
        }
        Ok(())
    }
}

/// Reads one raw block (librdkafka) or Java's framing.
fn inflate_snappy(packed: &[u8], sink: &mut Sink) -> io::Result<()> {
    if !packed.starts_with(&XERIAL_HEADER[..XERIAL_MAGIC_BYTES]) {
        return inflate_snappy_block(packed, sink);
    }
    let cut_short = || io::Error::from(io::ErrorKind::UnexpectedEof);
    let mut rest = packed.get(XERIAL_HEADER.len()..).ok_or_else(cut_short)?;
    while !rest.is_empty() {
        let (length, after) = rest.split_first_chunk().ok_or_else(cut_short)?;
        let length = u32::from_be_bytes(*length) as usize;
        let (block, after) = after.split_at_checked(length).ok_or_else(cut_short)?;
        inflate_snappy_block(block, sink)?;
        rest = after;
    }
    Ok(())
}

fn inflate_snappy_block(block: &[u8], sink: &mut Sink) -> io::Result<()> {
    let declared = snap::raw::decompress_len(block)?;
    if declared > block.len() * SNAPPY_MAX_RATIO {
        return Err(io::Error::other("a block declares more than it could hold"));
    }
    let start = sink.bytes.len();
    sink.admit(start + declared)?;
    sink.bytes.resize(start + declared, 0);
    snap::raw::Decoder::new().decompress(block, &mut sink.bytes[start..])?;
    Ok(())
}

/// Accepts only what Java's consumer can read: exactly one whole frame of independent blocks.
fn inflate_lz4(packed: &[u8], sink: &mut Sink) -> io::Result<()> {
    let flags = packed.strip_prefix(LZ4_MAGIC).and_then(<[u8]>::first);
    if flags.is_none_or(|flags| flags & LZ4_INDEPENDENT_BLOCKS == 0) {
        return Err(io::Error::other("not a frame of independent blocks"));
    }
    let mut source = NoEarlyEnd(packed);
    sink.drain(lz4_flex::frame::FrameDecoder::new(&mut source), packed.len())?;
    if !source.0.is_empty() {
        return Err(io::Error::other("bytes follow the frame"));
    }
    Ok(())
}

fn inflate_lz4_block(block: &[u8], sink: &mut Sink) -> io::Result<()> {
    let room = sink.limit.min(block.len().saturating_mul(LZ4_MAX_RATIO));
    sink.admit(room)?;
    sink.bytes.resize(room, 0);
    let size =
        lz4_flex::block::decompress_into(block, &mut sink.bytes).map_err(io::Error::other)?;
    sink.bytes.truncate(size);
    Ok(())
}

/// The lz4 decoder takes the end of its input for the end of the frame.
struct NoEarlyEnd<'a>(&'a [u8]);

impl Read for NoEarlyEnd<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.0.is_empty() && !buffer.is_empty() {
            return Err(io::Error::other("the frame is cut short"));
        }
        self.0.read(buffer)
    }
}

fn inflate_zstd(packed: &[u8], sink: &mut Sink) -> io::Result<()> {
    ZSTD.with_borrow_mut(|context| {
        let decoder = zstd::stream::read::Decoder::with_context(packed, context);
        let drained = sink.drain(decoder, packed.len());
        // The context keeps the largest window that it has been asked for.
        if context.sizeof() > UNGATED_BYTES || context.reset(ResetDirective::SessionOnly).is_err() {
            *context = DCtx::create();
        }
        drained
    })
}
