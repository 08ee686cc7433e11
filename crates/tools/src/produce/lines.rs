//! Reads input as lines on a thread of its own, so that records go out while it waits for more.

use std::io::{self, BufRead, BufReader, Read};
use std::thread;

use encoding_rs_io::DecodeReaderBytesBuilder;
use tokio::sync::mpsc;

/// The default limit of a broker's requests. A topic's own limit is usually far lower.
const MAX_LINE_BYTES: u64 = 100 << 20;
const READ_BYTES: usize = 256 << 10;
const MAX_QUEUED_CHUNKS: usize = 16;

/// Whole lines, as many as were at hand.
pub(crate) struct Chunk(Vec<u8>);

impl Chunk {
    /// Each line without its LF, CRLF or CR, as Kafka's console producer cuts them.
    pub(crate) fn lines(&self) -> impl Iterator<Item = &[u8]> {
        let lines = self.0.strip_suffix(b"\n").unwrap_or(&self.0).split(|&byte| byte == b'\n');
        lines.flat_map(|line| line.strip_suffix(b"\r").unwrap_or(line).split(|&byte| byte == b'\r'))
    }
}

pub(crate) fn read(input: impl Read + Send + 'static) -> mpsc::Receiver<io::Result<Chunk>> {
    let (sender, receiver) = mpsc::channel(MAX_QUEUED_CHUNKS);
    thread::spawn(move || {
        // Bytes pass through untouched, unless a byte-order mark says what they are.
        let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
        let mut reader = BufReader::with_capacity(READ_BYTES, text);
        while let Some(chunk) = next_chunk(&mut reader).transpose() {
            let failed = chunk.is_err();
            if sender.blocking_send(chunk).is_err() || failed {
                break;
            }
        }
    });
    receiver
}

fn next_chunk(reader: &mut BufReader<impl Read>) -> io::Result<Option<Chunk>> {
    let mut chunk = Vec::new();
    if reader.take(MAX_LINE_BYTES + 1).read_until(b'\n', &mut chunk)? as u64 > MAX_LINE_BYTES {
        return Err(io::Error::other(format!(
            "a line is longer than {} MiB",
            MAX_LINE_BYTES >> 20
        )));
    }
    if let Some(last) = reader.buffer().iter().rposition(|&byte| byte == b'\n') {
        chunk.extend_from_slice(&reader.buffer()[..=last]);
        reader.consume(last + 1);
    }
    Ok((!chunk.is_empty()).then_some(Chunk(chunk)))
}
