//! A whole node, over a disk that can be made to stall and to fail.

mod groups;
mod moody_disk;
mod node;
mod transactions;
