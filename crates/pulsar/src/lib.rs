//! The listener for Pulsar's clients. `docs/pulsar.md` says what is served.
//!
//! A connection's task only reads. Each producer and consumer has a task of its own, which gets its
//! commands in order, so one that waits holds up no other.

mod connection;
mod consumer;
mod ids;
mod listener;
mod login;
mod lookup;
mod names;
mod peer;
mod producer;
mod records;
mod refusal;
mod server;
mod wire;

pub use ids::{ForeignId, Ledger};
pub use listener::Listener;
pub use names::{Domain, Place, full_name, partition_names};

/// Parses a frame, without its size, as a connection would, and a message in it as its producer would.
/// Returns the batch that would be stored, and the frames in which that would be delivered.
#[doc(hidden)]
pub fn rehearse(frame: bytes::Bytes, max_bytes: usize) -> Option<(bytes::Bytes, Vec<u8>)> {
    let (wire::Request::Send(send), rest) = wire::read_command(frame).ok()? else { return None };
    let sent = records::Sent::read(send, rest).ok()?;
    let draft = records::draft(&[sent], None, max_bytes).ok()??;
    let stored = draft.records.build(draft.compression, None);
    let (batch, mut out) = (klamm_protocol::batch::Batch::first(&stored).ok()?, Vec::new());
    for record in batch.records(usize::MAX).ok()?.iter() {
        records::put_message(&mut out, Default::default(), &record.ok()?, &batch.header);
    }
    Some((stored, out))
}
