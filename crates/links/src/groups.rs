//! When a source's commit replaces the one here.

use klamm_protocol::Offset;

/// `here` is the group's offset in this cluster, and `previous` what the link last wrote. A group that
/// has been read on here must not be set back, but one that was rewound at the source has to be.
pub fn should_follow(target: Offset, here: Option<Offset>, previous: Option<Offset>) -> bool {
    here.is_none_or(|here| here < target || Some(here) == previous)
}
