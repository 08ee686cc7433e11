mod calls;
mod documented_apis;
mod kills;
mod log_dump;
mod outside_client;
mod process;
mod stalled_disk;
mod starting;
