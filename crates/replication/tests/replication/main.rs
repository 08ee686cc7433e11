mod log;
mod node;
mod simulation;
mod throttle;
