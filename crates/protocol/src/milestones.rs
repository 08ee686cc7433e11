//! The versions at which Produce and Fetch changed, as far as both of their ends must know.

pub mod produce {
    pub const FIRST_WITH_BATCHES: i16 = 3;
    pub const FIRST_WITH_ZSTD: i16 = 7;
}

pub mod fetch {
    /// From here on a reply's first batch comes whole, whatever the limits.
    pub const FIRST_WITH_TOTAL_LIMIT: i16 = 3;
    /// These brought transactions too.
    pub const FIRST_WITH_BATCHES: i16 = 4;
    pub const LAST_WITH_NAMES: i16 = 12;
}
