//! Writes replies. Records stay on disk until the socket takes them, so a client that does not read
//! holds next to no memory.

use std::collections::VecDeque;
use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use klamm_engine::connections::unless_full;
use klamm_engine::fetch::HeldMemory;
use klamm_engine::{Engine, Slice};
use klamm_security::Writer;
use tokio::io::Interest;

use super::Hangup;

/// Smaller pieces are gathered into one write; larger ones go from file to socket by themselves.
const DIRECT_BYTES: usize = 32 << 10;
const GATHER_BYTES: usize = 128 << 10;
/// To send more would keep the crew's thread from other sockets for longer than a hand-over takes.
const IN_PLACE_BYTES: usize = 1 << 20;

/// Encoded replies, with the records that belong in their holes.
#[derive(Default)]
pub(crate) struct Outgoing {
    pub(crate) bytes: BytesMut,
    /// Each with its place in `bytes`, in order.
    pub(crate) slices: Vec<(usize, Slice)>,
    /// The slices are likely to be cached.
    pub(crate) is_recent: bool,
    /// Given back once the reply has been sent.
    pub(crate) _memory: HeldMemory,
}

impl Outgoing {
    /// A frame without a header.
    pub(super) fn bare(message: &[u8]) -> Self {
        let frame = [&(message.len() as u32).to_be_bytes()[..], message].concat();
        Self { bytes: frame[..].into(), ..Self::default() }
    }

    pub(super) fn append(&mut self, later: Self) {
        assert!(
            later.slices.is_empty(),
            "only produces overlap, and their replies hold no records"
        );
        self.bytes.unsplit(later.bytes);
    }
}

pub(super) struct Outbox<'a> {
    socket: Arc<Writer>,
    engine: &'a Engine,
}

impl<'a> Outbox<'a> {
    pub(super) fn new(socket: Writer, engine: &'a Engine) -> Self {
        Self { socket: Arc::new(socket), engine }
    }

    pub(super) async fn send(&mut self, outgoing: Outgoing) -> Result<(), Hangup> {
        if outgoing.slices.is_empty() {
            return self.engine.send(&self.socket, &outgoing.bytes).await;
        }
        let records: usize = outgoing.slices.iter().map(|(_, slice)| slice.len()).sum();
        let is_quick = outgoing.is_recent && records <= IN_PLACE_BYTES;
        let mut transfer = Transfer::new(outgoing.bytes.freeze(), outgoing.slices);
        let pool = self.engine.pool();
        while !transfer.is_done() {
            self.engine.writable(&self.socket).await?;
            let socket = Arc::clone(&self.socket);
            let pump = move || unless_full(transfer.pump(&socket)).map(|()| transfer);
            transfer = pool.run_near(is_quick, pump).await?;
        }
        // TLS may hold some back.
        self.engine.send(&self.socket, &[]).await
    }
}

enum Part {
    Memory(Bytes),
    Disk(Slice),
}

/// A reply on its way out.
struct Transfer {
    /// Goes before the parts.
    gathered: VecDeque<u8>,
    parts: VecDeque<Part>,
    can_send_files: bool,
}

impl Transfer {
    fn new(mut bytes: Bytes, slices: Vec<(usize, Slice)>) -> Self {
        let (mut parts, mut taken) = (VecDeque::new(), 0);
        for (at, slice) in slices {
            parts.extend([Part::Memory(bytes.split_to(at - taken)), Part::Disk(slice)]);
            taken = at;
        }
        parts.push_back(Part::Memory(bytes));
        Self { gathered: VecDeque::new(), parts, can_send_files: true }
    }

    fn is_done(&self) -> bool {
        self.gathered.is_empty() && self.parts.is_empty()
    }

    /// Writes until all is sent or the socket is full. This may wait for the disk.
    fn pump(&mut self, socket: &Writer) -> io::Result<()> {
        self.can_send_files &= socket.plain().is_some();
        loop {
            while !self.gathered.is_empty() {
                let written = socket.try_write(self.gathered.as_slices().0)?;
                self.gathered.drain(..written);
            }
            match (self.parts.front_mut(), socket.plain().filter(|_| self.can_send_files)) {
                (None, _) => return Ok(()),
                (Some(Part::Disk(slice)), Some(tcp)) if slice.len() >= DIRECT_BYTES => {
                    let send = || slice.send(tcp.as_fd()).transpose();
                    self.can_send_files = tcp.try_io(Interest::WRITABLE, send)?.is_some();
                }
                (Some(_), _) => self.gather()?,
            }
        }
    }

    fn gather(&mut self) -> io::Result<()> {
        let mut buffer = Vec::from(std::mem::take(&mut self.gathered));
        while let Some(part) = self.parts.front_mut()
            && let room @ 1.. = GATHER_BYTES - buffer.len()
        {
            let left = match part {
                Part::Disk(slice) if self.can_send_files && slice.len() >= DIRECT_BYTES => break,
                Part::Disk(slice) => {
                    slice.read_into(&mut buffer, room).map_err(io::Error::other)?;
                    slice.len()
                }
                Part::Memory(bytes) => {
                    buffer.extend_from_slice(&bytes.split_to(room.min(bytes.len())));
                    bytes.len()
                }
            };
            if left == 0 {
                self.parts.pop_front();
            }
        }
        self.gathered = buffer.into();
        Ok(())
    }
}
