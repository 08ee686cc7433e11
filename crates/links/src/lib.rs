//! What a link decides: which topics it takes, what has to be made of them here, and where it goes
//! on. Free of I/O and clocks. `docs/links.md` is the manual.

mod bookmark;
mod groups;
mod plan;
mod selection;
mod settings;

pub use bookmark::{Bookmark, origin_of};
pub use groups::should_follow;
pub use plan::{Plan, Step, is_source_of};
pub use selection::{Selection, named_groups, own_group};
pub use settings::{Settings, followed_settings};
