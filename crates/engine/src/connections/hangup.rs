//! Why a connection ends.

use std::io;
use std::time::Duration;

use klamm_protocol::{DecodeError, EncodeError, FrameError};

use crate::{Crowded, NotAdmitted};

#[derive(Debug, thiserror::Error)]
pub enum Hangup {
    #[error("the client closed it")]
    Closed,
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the broker is shutting down")]
    Stopping,
    #[error("this broker is out of touch with the quorum, so the client should ask another")]
    OutOfTouch,
    #[error("it was silent for connections.max.idle.ms")]
    Idle,
    #[error("it has not answered a ping for klamm.pulsar.keep.alive.ms")]
    Unresponsive,
    #[error("there are {0} connections, all that max.connections and the open-file limit allow")]
    TooManyConnections(usize),
    #[error("its address has {0} connections, all that max.connections.per.ip allows")]
    TooManyFromAddress(usize),
    #[error("its address opens connections faster than its connection_creation_rate")]
    ConnectsTooFast,
    #[error(transparent)]
    Crowded(#[from] Crowded),
    #[error(transparent)]
    NotAdmitted(#[from] NotAdmitted),
    #[error("it sent {0} before logging in")]
    NotLoggedIn(String),
    #[error("the login failed: {0}")]
    LoginFailed(String),
    #[error("it had not logged in after {0:?} (klamm.login.timeout.ms)")]
    LoginTooSlow(Duration),
    #[error("{0}, before the login (sasl.server.max.receive.size)")]
    LoginTooLarge(FrameError),
    #[error("its session had ended (connections.max.reauth.ms, or its token's expiry)")]
    SessionEnded,
    #[error("{0}{hint}", hint = frame_hint(.0))]
    Frame(#[from] FrameError),
    #[error(transparent)]
    Decode(#[from] DecodeError),
    #[error("{0}")]
    Malformed(String),
    #[error("{0}")]
    NotServed(String),
    #[error("a request was begun, and nothing more came for {0:?} (klamm.request.read.timeout.ms)")]
    HalfSent(Duration),
    #[error("it held a half-sent request while queued.max.request.bytes was used up")]
    Hoarding,
    #[error("the client read nothing of a reply for {0:?} (klamm.reply.write.timeout.ms)")]
    NotReading(Duration),
    #[error("a produce with acks=0 failed, and closing is the only way to say so: {0}")]
    UnacknowledgedFailure(String),
    #[error("a reply could not be sent: {0}")]
    Unsent(io::Error),
    #[error(transparent)]
    Encode(#[from] EncodeError),
}

fn frame_hint(error: &FrameError) -> &'static str {
    if matches!(error, FrameError::BadSize { .. }) { " (socket.request.max.bytes)" } else { "" }
}

impl Hangup {
    /// Whether what was asked properly before the end can still be answered.
    pub fn leaves_replies_possible(&self) -> bool {
        !matches!(self, Self::Io(_) | Self::NotReading(_) | Self::Unsent(_) | Self::Encode(_))
    }

    /// A metric's label, unless this is one of the ordinary ends of a connection.
    pub(super) fn reason(&self) -> Option<&'static str> {
        Some(match self {
            Self::Closed | Self::Io(_) | Self::Stopping | Self::OutOfTouch => return None,
            Self::Idle | Self::Unresponsive => "idle",
            Self::TooManyConnections(_)
            | Self::TooManyFromAddress(_)
            | Self::ConnectsTooFast
            | Self::Crowded(_) => "too_many_connections",
            Self::NotAdmitted(_) | Self::NotLoggedIn(_) => "not_admitted",
            Self::LoginFailed(_) | Self::LoginTooSlow(_) => "login_failed",
            Self::SessionEnded => "session_ended",
            Self::Frame(_) | Self::Decode(_) | Self::Malformed(_) | Self::LoginTooLarge(_) => {
                "malformed"
            }
            Self::NotServed(_) => "not_served",
            Self::HalfSent(_) | Self::Hoarding => "half_sent",
            Self::NotReading(_) => "not_reading",
            Self::UnacknowledgedFailure(_) => "produce_failed",
            Self::Unsent(_) | Self::Encode(_) => "broker_fault",
        })
    }
}
