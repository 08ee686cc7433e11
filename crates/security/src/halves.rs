//! A [`Stream`] as two halves that work by readiness, so that an idle connection needs no buffer and
//! a thread that reads the disk can write to it.

use std::io::{self, BufRead, IoSlice, Write};
use std::sync::Arc;

use bytes::{Buf, BytesMut};
use parking_lot::Mutex;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio_rustls::TlsStream;

use crate::Stream;

/// How much is read at a time: at least a whole record, and no more than stays in the cache.
const MIN_READ_BYTES: usize = 17 << 10;
const MAX_READ_BYTES: usize = 96 << 10;
/// The most that is encrypted ahead of the socket.
const MAX_UNSENT_BYTES: usize = 128 << 10;

type Tls = Arc<Mutex<rustls::Connection>>;

pub struct Reader {
    tcp: OwnedReadHalf,
    tls: Option<Tls>,
    /// Decrypted, and too much for the caller's buffer.
    surplus: BytesMut,
    /// The other end has said that no more will come.
    has_ended: bool,
}

pub struct Writer {
    tcp: OwnedWriteHalf,
    tls: Option<Tls>,
}

impl Stream {
    pub fn into_halves(self) -> io::Result<(Reader, Writer)> {
        fn parts(
            (tcp, tls): (TcpStream, impl Into<rustls::Connection>),
        ) -> (TcpStream, Option<Tls>) {
            let mut tls = tls.into();
            tls.set_buffer_limit(Some(MAX_UNSENT_BYTES));
            (tcp, Some(Arc::new(tls.into())))
        }
        let (tcp, tls) = match self {
            Self::Plain(tcp) => (tcp, None),
            Self::Tls(stream) => match *stream {
                TlsStream::Client(stream) => parts(stream.into_inner()),
                TlsStream::Server(stream) => parts(stream.into_inner()),
            },
        };
        let (reading, writing) = tcp.into_split();
        let mut reader =
            Reader { tcp: reading, tls: tls.clone(), surplus: BytesMut::new(), has_ended: false };
        // The first request may have come with the end of the handshake.
        reader.decrypt(&[], &mut BytesMut::new())?;
        Ok((reader, Writer { tcp: writing, tls }))
    }
}

impl Reader {
    /// It may return although a read would still wait.
    pub async fn readable(&self) -> io::Result<()> {
        if self.surplus.is_empty() && !self.has_ended { self.tcp.readable().await } else { Ok(()) }
    }

    /// Fills the buffer's spare room, and grows it only if it has none. 0 is the end. Loses nothing
    /// if cancelled.
    pub async fn read_buf(&mut self, buffer: &mut BytesMut) -> io::Result<usize> {
        if self.tls.is_none() {
            return self.tcp.read_buf(buffer).await;
        }
        buffer.reserve(1);
        let (before, room) = (buffer.len(), buffer.capacity() - buffer.len());
        let taken = room.min(self.surplus.len());
        buffer.extend_from_slice(&self.surplus[..taken]);
        self.surplus.advance(taken);
        if self.surplus.is_empty() {
            self.surplus = BytesMut::new();
        }
        while buffer.len() == before && !self.has_ended {
            self.tcp.readable().await?;
            let mut records = Vec::with_capacity(room.clamp(MIN_READ_BYTES, MAX_READ_BYTES));
            // Frames carry their sizes, so an end without TLS's notice can cut nothing short unseen.
            self.has_ended = self.tcp.read_buf(&mut records).await? == 0;
            self.decrypt(&records, buffer)?;
        }
        Ok(buffer.len() - before)
    }

    fn decrypt(&mut self, mut records: &[u8], buffer: &mut BytesMut) -> io::Result<()> {
        let Some(mut tls) = self.tls.as_ref().map(|tls| tls.lock()) else { return Ok(()) };
        loop {
            let state = tls.process_new_packets();
            let state = state.map_err(|it| io::Error::new(io::ErrorKind::InvalidData, it))?;
            let mut plain = tls.reader();
            while let Ok(chunk @ [_, ..]) = plain.fill_buf() {
                let (count, room) = (chunk.len(), buffer.capacity() - buffer.len());
                let (fitting, rest) = chunk.split_at(room.min(count));
                buffer.extend_from_slice(fitting);
                self.surplus.extend_from_slice(rest);
                plain.consume(count);
            }
            self.has_ended |= state.peer_has_closed();
            if records.is_empty() || self.has_ended {
                return Ok(());
            }
            tls.read_tls(&mut records)?;
        }
    }
}

impl Writer {
    pub async fn writable(&self) -> io::Result<()> {
        self.tcp.writable().await
    }

    /// The socket, if what is written to it needs no encryption.
    pub fn plain(&self) -> Option<&TcpStream> {
        self.tls.is_none().then(|| self.tcp.as_ref())
    }

    /// Fails with `WouldBlock` if it can take nothing. What it takes may need [`Self::try_flush`].
    pub fn try_write(&self, bytes: &[u8]) -> io::Result<usize> {
        let Some(tls) = &self.tls else { return self.tcp.try_write(bytes) };
        self.try_flush()?;
        tls.lock().writer().write(bytes)
    }

    pub fn has_unsent(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.lock().wants_write())
    }

    /// Fails with `WouldBlock` if something is left.
    pub fn try_flush(&self) -> io::Result<()> {
        let Some(mut tls) = self.tls.as_ref().map(|tls| tls.lock()) else { return Ok(()) };
        while tls.wants_write() {
            tls.write_tls(&mut Unwaiting(&self.tcp))?;
        }
        Ok(())
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.tls.iter().for_each(|tls| tls.lock().send_close_notify());
        // The notice is a courtesy.
        let _ = self.try_flush();
    }
}

struct Unwaiting<'a>(&'a OwnedWriteHalf);

impl Write for Unwaiting<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.try_write(bytes)
    }

    fn write_vectored(&mut self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        self.0.try_write_vectored(parts)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
