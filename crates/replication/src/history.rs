//! Finds where two logs part (KIP-101, KIP-279, KIP-595). One leader wrote each epoch, so logs that
//! have the same epoch at an offset are alike up to there.

use klamm_protocol::{LeaderEpoch, Offset};

/// The newest epoch up to the one asked about, and where its records end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EpochEnd {
    pub epoch: LeaderEpoch,
    pub end: Offset,
}

/// Where a follower's log ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    pub end: Offset,
    /// `None` for a log with no batch.
    pub last_epoch: Option<LeaderEpoch>,
}

/// Why a follower cannot go on from its position.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mismatch {
    Diverges(EpochEnd),
    /// The leader's log starts only here.
    Before(Offset),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Repair {
    CutFrom(Offset),
    RestartAt(Offset),
}

/// The leader's side. `end_of_epoch` gives the newest epoch of its log up to the one asked about,
/// if there is one, and where the next begins or the log ends.
pub fn compare<E>(
    follower: Position,
    leader_start: Offset,
    end_of_epoch: impl FnOnce(LeaderEpoch) -> Result<(Option<LeaderEpoch>, Offset), E>,
) -> Result<Option<Mismatch>, E> {
    if follower.end < leader_start {
        return Ok(Some(Mismatch::Before(leader_start)));
    }
    let asked = follower.last_epoch.unwrap_or(LeaderEpoch::MAX);
    let (found, end) = end_of_epoch(asked)?;
    let epoch = found.unwrap_or(asked);
    // Without the follower's epoch nothing vouches for its records, even if they end where ours start.
    let diverges =
        end < follower.end || follower.last_epoch.is_some_and(|last| found != Some(last));
    Ok(diverges.then_some(Mismatch::Diverges(EpochEnd { epoch, end })))
}

/// The follower's side, with `end_of_epoch` over its own log. It may take several rounds.
pub fn repair<E>(
    mismatch: Mismatch,
    own: Position,
    end_of_epoch: impl FnOnce(LeaderEpoch) -> Result<(Option<LeaderEpoch>, Offset), E>,
) -> Result<Repair, E> {
    Ok(match mismatch {
        Mismatch::Before(start) => Repair::RestartAt(start),
        Mismatch::Diverges(EpochEnd { epoch, end }) => match end_of_epoch(epoch)? {
            (Some(_), own_end) if own_end.min(end) < own.end => Repair::CutFrom(own_end.min(end)),
            // The leader has deleted all that it could be compared with.
            (Some(_), _) => Repair::RestartAt(end),
            // Nothing that it has is old enough to be compared.
            (None, own_start) => Repair::RestartAt(own_start.min(end)),
        },
    })
}
