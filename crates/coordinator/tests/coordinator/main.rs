//! Scenarios under virtual time.

mod limits;
mod offsets;
mod random;
mod rebalance;
mod static_members;
mod world;
