//! The numbers by which the config APIs tell what a setting belongs to.

pub const TOPIC: i8 = 2;
pub const BROKER: i8 = 4;
pub const GROUP: i8 = 32;
