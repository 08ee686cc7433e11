//! What keeps one user or namespace from taking everything: rates, and space on the disks.

mod disk;
mod ledger;
mod pace;
mod rates;

pub(crate) use self::disk::DiskQuotas;
pub(crate) use self::ledger::Report;
pub use self::pace::Pace;
pub(crate) use self::rates::Rates;
