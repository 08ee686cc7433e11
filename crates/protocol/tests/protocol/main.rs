mod batches;
mod links;
mod messages;
mod old_formats;
