//! Feature levels (KIP-584), by which a cluster tells its clients which protocols are on.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

/// What `metadata.version` and `inter.broker.protocol.version` say, where consoles look for a
/// broker's version. Klamm's own metadata has formats of its own.
pub(crate) const KAFKA_VERSION: (i16, &str) = (33, "4.4-IV2");

/// This is a stored format: add a variant at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Feature {
    Metadata,
    /// From 1, the consumer protocol of KIP-848.
    Group,
    /// From 2, the transactions of KIP-890.
    Transaction,
    /// From 1, the share groups of KIP-932, and from 2 the dead letters of KIP-1191.
    Share,
}

impl Feature {
    pub const ALL: [Self; 4] = [Self::Group, Self::Metadata, Self::Share, Self::Transaction];

    pub fn name(self) -> &'static str {
        match self {
            Self::Metadata => "metadata.version",
            Self::Group => "group.version",
            Self::Transaction => "transaction.version",
            Self::Share => "share.version",
        }
    }

    /// A cluster has the highest until it is told otherwise.
    pub fn levels(self) -> RangeInclusive<i16> {
        match self {
            Self::Metadata => KAFKA_VERSION.0..=KAFKA_VERSION.0,
            Self::Group => 0..=1,
            Self::Share | Self::Transaction => 0..=2,
        }
    }
}
