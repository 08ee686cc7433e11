//! Reads a connection's frames. Memory follows the bytes that have arrived, never a declared size,
//! and a silent connection holds no buffer.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures_util::FutureExt;
use klamm_protocol::{FrameCodec, FrameError};
use klamm_security::Reader;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::codec::Decoder;

use super::Hangup;
use crate::{Engine, breathe};

/// A connection may always hold this much, so heartbeats pass whatever the others are sending.
const FREE_BYTES: usize = 64 << 10;
const MIN_BUFFER_BYTES: usize = 4 << 10;
/// Takes the largest request of a client with default settings. Beyond it the buffer doubles.
const FIRST_STEP_BYTES: usize = (1 << 20) + FREE_BYTES;
/// How often a connection with half a frame looks at the clock.
const TICK: Duration = Duration::from_millis(250);
/// While request memory is used up, a frame is given up if it stalls this long, or is this old.
const CROWDED_STALL: Duration = Duration::from_secs(1);
const CROWDED_AGE: Duration = Duration::from_secs(5);

/// The memory that large requests hold, from their first bytes until they have been handled.
pub(super) struct RequestMemory {
    used: AtomicUsize,
    limit: usize,
}

impl RequestMemory {
    pub(super) fn new(limit: usize) -> Self {
        Self { used: AtomicUsize::new(0), limit }
    }

    fn is_used_up(&self) -> bool {
        self.used.load(Relaxed) > self.limit
    }
}

/// Its connection counts as open for as long as it lives.
pub struct Inbox<'a> {
    socket: Reader,
    engine: &'a Engine,
    codec: FrameCodec,
    buffer: BytesMut,
    /// The next frame is guessed to be like the last, so that it is read into place.
    last_frame_bytes: usize,
    charged: usize,
    /// When the unfinished frame in the buffer was first waited for, and when it last grew.
    unfinished: Option<(Instant, Instant)>,
}

impl<'a> Inbox<'a> {
    pub fn new(socket: Reader, engine: &'a Engine) -> Self {
        let codec = FrameCodec::new(engine.settings().max_request_bytes);
        let buffer = BytesMut::new();
        engine.connections.open.increment(1);
        Self { socket, engine, codec, buffer, last_frame_bytes: 0, charged: 0, unfinished: None }
    }

    /// Loses nothing if cancelled.
    pub async fn next(&mut self) -> Result<Bytes, Hangup> {
        // A client that keeps sending never makes its connection wait.
        breathe().await;
        loop {
            if let Some(frame) = self.codec.decode(&mut self.buffer)? {
                (self.last_frame_bytes, self.unfinished) = (frame.len(), None);
                return Ok(frame);
            }
            if self.buffer.is_empty() {
                self.wait_for_frame().await?;
            } else {
                self.wait_for_rest().await?;
            }
            self.make_room()?;
            match self.socket.read_buf(&mut self.buffer).now_or_never().transpose()? {
                Some(0) => return Err(Hangup::Closed),
                Some(_) => self.unfinished.iter_mut().for_each(|(_, grew)| *grew = Instant::now()),
                // The readiness was stale, or this task has used up its turn.
                None => tokio::task::yield_now().await,
            }
            self.charge_buffer();
        }
    }

    /// As [`Self::next`], under the smaller limit of a client that has not logged in.
    pub async fn next_before_login(&mut self, max_bytes: usize) -> Result<Bytes, Hangup> {
        let most = self.engine.settings().max_request_bytes;
        self.codec = FrameCodec::new(max_bytes.min(most));
        let frame = self.next().await;
        self.codec = FrameCodec::new(most);
        frame.map_err(|why| match why {
            Hangup::Frame(size @ FrameError::BadSize { .. }) => Hangup::LoginTooLarge(size),
            other => other,
        })
    }

    /// Charges for the buffer alone, and so no longer for a frame that has been handed out.
    pub fn charge_buffer(&mut self) {
        self.charge(self.buffer.len().saturating_sub(FREE_BYTES));
    }

    /// Waits until the client has gone. Bytes that come first are kept for [`Self::next`].
    pub async fn closed(&mut self) -> Hangup {
        // A request that waits this long is no longer in the queue that the limit is about.
        self.charge_buffer();
        self.buffer = BytesMut::from(&self.buffer[..]);
        while self.buffer.len() < FREE_BYTES {
            match self.socket.read_buf(&mut self.buffer).await {
                Ok(0) => return Hangup::Closed,
                Ok(_) => {}
                Err(error) => return error.into(),
            }
        }
        std::future::pending().await
    }

    async fn wait_for_frame(&mut self) -> Result<(), Hangup> {
        if let Some(ready) = self.socket.readable().now_or_never() {
            return Ok(ready?);
        }
        self.buffer = BytesMut::new();
        let max_idle = self.engine.settings().connection_max_idle.unwrap_or(Duration::MAX);
        Ok(timeout(max_idle, self.socket.readable()).await.or(Err(Hangup::Idle))??)
    }

    async fn wait_for_rest(&mut self) -> Result<(), Hangup> {
        let patience = self.engine.settings().request_read_timeout;
        let (began, grew) =
            *self.unfinished.get_or_insert_with(|| (Instant::now(), Instant::now()));
        loop {
            let is_crowding =
                self.charged > 0 && self.engine.connections.request_memory.is_used_up();
            let is_silent = self.socket.readable().now_or_never().is_none();
            if is_silent && grew.elapsed() > patience {
                return Err(Hangup::HalfSent(patience));
            }
            if is_crowding {
                if began.elapsed() > CROWDED_AGE || (is_silent && grew.elapsed() > CROWDED_STALL) {
                    return Err(Hangup::Hoarding);
                }
                sleep(TICK / 10).await;
            } else if let Ok(ready) = timeout(TICK, self.socket.readable()).await {
                return Ok(ready?);
            }
        }
    }

    fn make_room(&mut self) -> Result<(), Hangup> {
        let held = self.buffer.len();
        let frame = self.codec.frame_bytes(&self.buffer)?;
        let expected = frame.unwrap_or(self.last_frame_bytes).min(FIRST_STEP_BYTES.max(2 * held));
        // A large frame's buffer is replaced only once it is full, or it would be copied every time.
        let needed = match frame {
            Some(size) if held >= FREE_BYTES && size > FIRST_STEP_BYTES => held + 1,
            _ => expected.max(held + 1).max(if held == 0 { MIN_BUFFER_BYTES } else { 0 }),
        };
        if self.buffer.capacity() < needed {
            // Small frames come many at a time; after a large one, there is room for a prefix.
            let capacity = (4 * expected).min(FREE_BYTES).max(expected + MIN_BUFFER_BYTES);
            let mut larger = BytesMut::with_capacity(capacity);
            larger.extend_from_slice(&self.buffer);
            self.buffer = larger;
        }
        Ok(())
    }

    fn charge(&mut self, bytes: usize) {
        if bytes != self.charged {
            self.engine
                .connections
                .request_memory
                .used
                .fetch_add(bytes.wrapping_sub(self.charged), Relaxed);
            self.charged = bytes;
        }
    }
}

impl Drop for Inbox<'_> {
    fn drop(&mut self) {
        self.charge(0);
        self.engine.connections.open.decrement(1);
    }
}
