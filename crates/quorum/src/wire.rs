//! What nodes say to each other on the controller listener: size-prefixed frames in postcard's
//! encoding, one request at a time, after a frame that names the protocol.

use std::io;
use std::time::Duration;

use futures_util::StreamExt;
use klamm_metadata::Command;
use klamm_protocol::FrameCodec;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio_util::codec::FramedRead;

use crate::formation::Identity;
use crate::proposer::Results;
use crate::status::Status;
use crate::stored::{Entry, EntryId, Member, Peer, Vote};
use crate::voters::{VoterChange, VoterError};

/// Ends in the protocol's version.
const GREETING: &[u8] = b"KLAMM QUORUM 1";
/// Above the snapshot of the largest image that the controller allows.
const MAX_FRAME_BYTES: usize = 512 << 20;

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
}

pub(crate) struct Connection(FramedRead<TcpStream, FrameCodec>);

impl Connection {
    pub(crate) async fn dial(address: &str) -> io::Result<Self> {
        let mut connection = Self::new(TcpStream::connect(address).await?, MAX_FRAME_BYTES)?;
        connection.send(&GREETING).await?;
        Ok(connection)
    }

    pub(crate) async fn accept(stream: TcpStream) -> io::Result<Self> {
        let mut connection = Self::new(stream, GREETING.len() + 1)?;
        match connection.receive::<Vec<u8>>().await {
            Ok(greeting) if greeting == GREETING => {}
            Err(closed) if closed.kind() == io::ErrorKind::UnexpectedEof => return Err(closed),
            _ => return Err(io::Error::other("it is not a node of this version of Klamm")),
        }
        *connection.0.decoder_mut() = FrameCodec::new(MAX_FRAME_BYTES);
        Ok(connection)
    }

    fn new(stream: TcpStream, max_frame_bytes: usize) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        Ok(Self(FramedRead::new(stream, FrameCodec::new(max_frame_bytes))))
    }

    pub(crate) async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        let mut frame = postcard::to_extend(message, vec![0; 4]).map_err(io::Error::other)?;
        let size = i32::try_from(frame.len() - 4).map_err(io::Error::other)?;
        frame[..4].copy_from_slice(&size.to_be_bytes());
        self.0.get_mut().write_all(&frame).await
    }

    pub(crate) async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let frame = self.0.next().await.ok_or(io::ErrorKind::UnexpectedEof)?;
        postcard::from_bytes(&frame.map_err(io::Error::other)?).map_err(io::Error::other)
    }

    /// Whether an idle connection is still open, as far as can be told.
    pub(crate) fn is_open(&self) -> bool {
        let read = self.0.get_ref().try_read(&mut [0]);
        read.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    }
}
