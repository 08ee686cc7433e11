mod batches;
mod messages;
