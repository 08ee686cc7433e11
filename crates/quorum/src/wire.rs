//! What nodes say to each other on the controller listener: size-prefixed frames in postcard's
//! encoding, one request at a time, once [`crate::admission`] has let the sender in.
//!
//! A connection speaks the newest [`ClusterFormat`] that both of its ends have. Variants and fields are
//! known by position: add a variant at the end, and send it only in a format that has it.

use std::io;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use klamm_metadata::{ClusterFormat, Command};
use klamm_protocol::upgrade::Versions;
use klamm_protocol::{FrameCodec, FrameError};
use klamm_security::Stream;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;
use tokio_util::codec::FramedRead;

use crate::formation::Identity;
use crate::packing;
use crate::proposer::Results;
use crate::status::Status;
use crate::stored::{Entry, EntryId, Member, Peer, Vote};
use crate::upgrade::UpgradeError;
use crate::voters::{VoterChange, VoterError};

/// Before compression too. A snapshot is the largest message.
const MAX_FRAME_BYTES: usize = 512 << 20;
/// For a request that was sent just before its session ended.
const SESSION_GRACE: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
pub(crate) struct Envelope {
    /// Empty while the sender does not know it.
    pub(crate) cluster: String,
    pub(crate) request: Request,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Request {
    Identify,
    /// Only this very member may answer: another disk under its id has none of its promises.
    Raft(Member, RaftCall),
    /// From a node with no listener. The leader now sends its requests over this connection.
    Offer(Member),
    Leader(LeaderCall),
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum RaftCall {
    Append { vote: Vote, after: Option<EntryId>, entries: Vec<Entry>, committed: Option<EntryId> },
    Vote { vote: Vote, last: Option<EntryId>, is_trial: bool, is_transfer: bool },
    Snapshot { vote: Vote, file: Vec<u8> },
    TakeOver { vote: Vote, successor: Member, last: Option<EntryId> },
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum LeaderCall {
    /// The first one makes its sender a member.
    Heartbeat {
        member: Member,
        peer: Peer,
        broker_epoch: Option<i64>,
    },
    Submit(Vec<Command>),
    Describe,
    ChangeVoters(VoterChange),
    Upgrade {
        finalize: bool,
    },
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Reply {
    Identity(Identity),
    /// The request was meant for another cluster or member, or Raft has stopped.
    Refused,
    /// Nothing was done. It has the leader's address, if that is known.
    NotLeader(Option<String>),
    Appended,
    AppendedUpTo(Option<EntryId>),
    Conflict,
    Voted {
        vote: Vote,
        is_granted: bool,
        last: Option<EntryId>,
    },
    /// The receiver's own vote.
    Seen(Vote),
    Welcome {
        version: u64,
        lease: Duration,
        /// No controller fences the sender for this long.
        session: Duration,
    },
    /// A node with another disk has the sender's id, and is alive.
    IdInUse,
    /// With the version of an image that holds them.
    Results(Results, u64),
    Status(Status),
    VotersChanged(Result<(), VoterError>),
    /// The sender lacks the cluster's format.
    TooOld(ClusterFormat),
    Versions(Result<Versions, UpgradeError>),
}

pub(crate) struct Connection {
    frames: FramedRead<Stream, FrameCodec>,
    format: ClusterFormat,
    /// A session is not renewed: whoever has more to say makes a new connection.
    session_end: Option<Instant>,
}

impl Connection {
    pub(crate) fn new(stream: Stream, max_frame_bytes: usize) -> Self {
        Self {
            frames: FramedRead::new(stream, FrameCodec::new(max_frame_bytes)),
            format: ClusterFormat::FIRST,
            session_end: None,
        }
    }

    pub(crate) fn admitted(mut self, format: ClusterFormat, lifetime: Option<Duration>) -> Self {
        *self.frames.decoder_mut() = FrameCodec::new(MAX_FRAME_BYTES);
        Self { format, session_end: lifetime.and_then(|it| Instant::now().checked_add(it)), ..self }
    }

    pub(crate) async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        let plain = postcard::to_stdvec(message).map_err(io::Error::other)?;
        let mut frame = packing::pack(plain, self.format);
        let size = i32::try_from(frame.len()).map_err(io::Error::other)?;
        frame.splice(..0, size.to_be_bytes());
        self.frames.get_mut().write_all(&frame).await?;
        self.frames.get_mut().flush().await
    }

    pub(crate) async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let frame = match self.frames.next().await.ok_or(io::ErrorKind::UnexpectedEof)? {
            Err(FrameError::Io(error)) => return Err(error),
            frame => frame.map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))?,
        };
        let plain = packing::unpacked_size(&frame, self.format)
            .filter(|size| *size <= MAX_FRAME_BYTES)
            .and_then(|_| packing::unpack(&frame, self.format))
            .ok_or(io::ErrorKind::InvalidData)?;
        postcard::from_bytes(&plain).map_err(io::Error::other)
    }

    pub(crate) async fn receive_small<T: DeserializeOwned>(&mut self, max: usize) -> io::Result<T> {
        let usual = std::mem::replace(self.frames.decoder_mut(), FrameCodec::new(max));
        let message = self.receive().await;
        *self.frames.decoder_mut() = usual;
        message
    }

    /// Whether a request that has just come is too late for its session.
    pub(crate) fn has_expired(&self) -> bool {
        self.session_end.is_some_and(|end| end.elapsed() > SESSION_GRACE)
    }

    /// Whether an idle connection is still open, as far as can be told.
    pub(crate) fn is_open(&self) -> bool {
        let read = self.frames.get_ref().tcp().try_read(&mut [0]);
        read.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
            && self.session_end.is_none_or(|end| Instant::now() < end)
    }
}
