//! The task that owns a socket. It writes frames in order and hands each reply to whoever awaits
//! it. The first fault of any kind ends it, because replies could no longer be matched.

use std::io::ErrorKind;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use klamm_protocol::{FrameCodec, FrameError, correlation_id};
use klamm_security::Stream;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;
use tokio_util::codec::FramedRead;

use crate::ClientError;

/// Above any fetch or metadata reply, and below what the text of another protocol reads as.
const MAX_REPLY_BYTES: usize = 256 << 20;
const READ_BUFFER_BYTES: usize = 64 << 10;
const MAX_QUEUED: usize = 16;
const MAX_AWAITED: usize = 1024;

pub(crate) struct Outgoing {
    pub frame: Bytes,
    pub awaited: Option<Awaited>,
}

pub(crate) struct Awaited {
    /// `None` for a bare message of SASL.
    pub correlation_id: Option<i32>,
    /// Counted from the reply before this one, since a broker serves requests in order.
    pub patience: Duration,
    pub reply: oneshot::Sender<Bytes>,
}

/// What the task shares with the connection's handles.
pub(crate) struct Peer {
    pub address: String,
    failure: OnceLock<ClientError>,
}

impl Peer {
    /// Why the task ended.
    pub(crate) fn failure(&self) -> ClientError {
        self.failure.get().cloned().unwrap_or_else(|| self.lost("it was closed"))
    }

    pub(crate) fn bad_reply(&self, cause: impl ToString) -> ClientError {
        ClientError::BadReply { address: self.address.clone(), cause: cause.to_string() }
    }

    /// Records a fault. Done before any reply channel drops, so that whoever wakes finds the cause.
    fn fail(&self, error: ClientError) -> ClientError {
        self.failure.get_or_init(|| error).clone()
    }

    fn lost(&self, cause: impl ToString) -> ClientError {
        ClientError::Lost { address: self.address.clone(), cause: cause.to_string() }
    }

    fn timed_out(&self, after: Duration) -> ClientError {
        ClientError::Timeout { address: self.address.clone(), after }
    }
}

/// The task ends at a fault, or once the queue is dropped and all that it held is answered.
pub(crate) fn spawn(
    address: &str,
    stream: Stream,
    write_timeout: Duration,
) -> (Arc<Peer>, mpsc::Sender<Outgoing>) {
    let peer = Arc::new(Peer { address: address.to_owned(), failure: OnceLock::new() });
    let (queue, mut outgoing) = mpsc::channel(MAX_QUEUED);
    let handle = (peer.clone(), queue);
    tokio::spawn(async move {
        let (reader, writer) = tokio::io::split(stream);
        let (expect, mut expected) = mpsc::channel(MAX_AWAITED);
        let _ = tokio::try_join!(
            write(&peer, writer, &mut outgoing, expect, write_timeout),
            read(&peer, reader, &mut expected),
        );
    });
    handle
}

async fn write(
    peer: &Peer,
    mut writer: impl AsyncWrite + Unpin,
    outgoing: &mut mpsc::Receiver<Outgoing>,
    expect: mpsc::Sender<Awaited>,
    patience: Duration,
) -> Result<(), ClientError> {
    while let Some(Outgoing { frame, awaited }) = outgoing.recv().await {
        if let Some(awaited) = awaited {
            expect.send(awaited).await.map_err(|_| peer.failure())?;
        }
        let write = async { writer.write_all(&frame).await.and(writer.flush().await) };
        let written = timeout(patience, write).await;
        let written = written.map_err(|_| peer.fail(peer.timed_out(patience)))?;
        written.map_err(|error| peer.fail(peer.lost(error)))?;
    }
    Ok(())
}

async fn read(
    peer: &Peer,
    reader: impl AsyncRead + Unpin,
    expected: &mut mpsc::Receiver<Awaited>,
) -> Result<(), ClientError> {
    let codec = FrameCodec::new(MAX_REPLY_BYTES);
    let mut frames = FramedRead::with_capacity(reader, codec, READ_BUFFER_BYTES);
    loop {
        // An idle socket is read too, so that a broker's hanging up is noticed at once.
        let (awaited, frame) = tokio::select! {
            awaited = expected.recv() => {
                let Some(awaited) = awaited else { return Ok(()) };
                let frame = timeout(awaited.patience, next_frame(peer, &mut frames)).await;
                let frame = frame.unwrap_or_else(|_| Err(peer.timed_out(awaited.patience)));
                (Some(awaited), frame)
            }
            frame = next_frame(peer, &mut frames) => (expected.try_recv().ok(), frame),
        };
        let frame = frame.map_err(|error| peer.fail(error))?;
        match awaited {
            Some(awaited)
                if awaited.correlation_id.is_none_or(|id| correlation_id(&frame) == Ok(id)) =>
            {
                // The caller may have lost interest.
                let _ = awaited.reply.send(frame);
            }
            _ => return Err(peer.fail(peer.bad_reply("it answered a request that was not made"))),
        }
    }
}

async fn next_frame(
    peer: &Peer,
    frames: &mut FramedRead<impl AsyncRead + Unpin, FrameCodec>,
) -> Result<Bytes, ClientError> {
    match frames.next().await {
        Some(Ok(frame)) => Ok(frame),
        // Few brokers end TLS with its own notice.
        Some(Err(FrameError::Io(error))) if error.kind() == ErrorKind::UnexpectedEof => {
            Err(peer.lost("the broker closed it"))
        }
        Some(Err(FrameError::Io(error))) => Err(peer.lost(error)),
        Some(Err(error)) => Err(peer.bad_reply(error)),
        None => Err(peer.lost("the broker closed it")),
    }
}
