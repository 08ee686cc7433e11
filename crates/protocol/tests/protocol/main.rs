mod batches;
mod messages;
mod old_formats;
