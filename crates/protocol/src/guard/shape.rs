//! Just enough of a message's layout to find its counts and lengths.

use super::Side;

/// Stands for "every later version".
pub(super) const ANY: i16 = i16::MAX;

pub(super) struct ApiShape {
    pub(super) key: i16,
    pub(super) flexible_from: i16,
    pub(super) request: &'static [Field],
    pub(super) response: &'static [Field],
}

pub(super) struct Field {
    first: i16,
    last: i16,
    pub(super) tag: Option<u32>,
    pub(super) kind: Kind,
}

pub(super) enum Kind {
    Fixed(usize),
    Text,
    Bytes,
    Array(&'static Kind),
    Struct(&'static [Field]),
    /// A struct that may be null.
    Optional(&'static [Field]),
}

impl ApiShape {
    pub(super) fn fields(&self, side: Side) -> &'static [Field] {
        if side == Side::Request { self.request } else { self.response }
    }
}

impl Field {
    pub(super) fn exists_in(&self, version: i16) -> bool {
        (self.first..=self.last).contains(&version)
    }
}

pub(super) const fn field(first: i16, last: i16, kind: Kind) -> Field {
    Field { first, last, tag: None, kind }
}

pub(super) const fn tagged(tag: u32, first: i16, last: i16, kind: Kind) -> Field {
    Field { first, last, tag: Some(tag), kind }
}
