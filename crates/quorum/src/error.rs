use std::io;
use std::path::{Path, PathBuf};

use klamm_metadata::{ClusterFormat, Refusal};
use klamm_protocol::NodeId;

const TAKE_NEWER: &str = "run a newer Klamm, without klamm.cluster.format.max";

/// Never an old copy of the folder, with which a voter would forget its promises.
pub const START_AFRESH: &str = "set log.dirs to an empty folder, which the rest of the cluster \
    refills; a lone node needs `klamm restore`";

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Security(#[from] klamm_security::SetupError),
    #[error("cannot use {}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error("{} is damaged at byte {position}: {what}; {START_AFRESH}", path.display())]
    Damaged { path: PathBuf, position: usize, what: &'static str },
    #[error("{} is missing; {START_AFRESH}", path.display())]
    Missing { path: PathBuf },
    #[error("{} has format {found}, which this node lacks: {TAKE_NEWER}", path.display())]
    NewerFormat { path: PathBuf, found: ClusterFormat },
    #[error("the cluster has format {0}, which this node lacks: {TAKE_NEWER}")]
    TooOld(ClusterFormat),
    #[error("{} belongs to node {owner}: set node.id={owner}, or choose another log.dirs", path.display())]
    OtherNode { path: PathBuf, owner: NodeId },
    #[error("{} belongs to cluster {owner}: set klamm.cluster.id={owner}, or choose another log.dirs", path.display())]
    OtherCluster { path: PathBuf, owner: String },
    #[error(
        "this node belongs to cluster {own}, and most of controller.quorum.voters to cluster {theirs}: name the right voters, or empty log.dirs to join these"
    )]
    Foreign { own: String, theirs: String },
    #[error(
        "the cluster already has node {0}, which is running on another disk: give this one another node.id"
    )]
    IdInUse(NodeId),
    #[error("the metadata quorum did not start: {0}")]
    Raft(String),
}

impl StartError {
    pub(crate) fn io(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { path: path.to_owned(), cause }
    }

    pub(crate) fn damaged(path: &Path, position: usize, what: &'static str) -> Self {
        Self::Damaged { path: path.to_owned(), position, what }
    }

    pub(crate) fn raft(error: impl std::fmt::Display) -> Self {
        Self::Raft(error.to_string())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize, thiserror::Error)]
pub enum SubmitError {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("The metadata log cannot be written: {0}.")]
    Storage(String),
    #[error("The broker is shutting down.")]
    Stopped,
    #[error("The controller did not answer. The change may still take effect.")]
    Unavailable,
}
