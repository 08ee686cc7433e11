//! Scenarios under virtual time.

mod consumers;
mod holds;
mod limits;
mod offsets;
mod queue_model;
mod random;
mod rebalance;
mod shares;
mod solo;
mod static_members;
mod subscribers;
mod transactions;
mod tree_model;
mod trees;
mod world;
