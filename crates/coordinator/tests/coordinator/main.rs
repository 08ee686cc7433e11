//! Scenarios under virtual time.

mod consumers;
mod holds;
mod limits;
mod offsets;
mod random;
mod rebalance;
mod static_members;
mod transactions;
mod world;
