//! One number for all that releases must agree on: what nodes store, and what they say to each other.
//!
//! A release has every format up to its newest. `docs/upgrades.md` tells how to add one.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ClusterFormat(u32);

impl ClusterFormat {
    pub const FIRST: Self = Self(1);
    /// Snapshots of the metadata, and messages between controller listeners, are compressed.
    pub const COMPRESSED: Self = Self(2);
    pub const NEWEST: Self = Self::COMPRESSED;

    /// It may be one that only a later release has.
    pub fn new(number: u32) -> Option<Self> {
        Some(Self(number)).filter(|it| *it >= Self::FIRST)
    }

    pub const fn get(self) -> u32 {
        self.0
    }
}

impl Default for ClusterFormat {
    fn default() -> Self {
        Self::FIRST
    }
}

impl fmt::Display for ClusterFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
