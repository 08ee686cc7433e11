//! Writes to a client, which may never read.

use std::io;

use klamm_security::Writer;

use super::Hangup;
use crate::Engine;

impl Engine {
    /// If it is cancelled, a part may have been written.
    pub async fn send(&self, socket: &Writer, mut bytes: &[u8]) -> Result<(), Hangup> {
        while !bytes.is_empty() {
            self.writable(socket).await?;
            unless_full(socket.try_write(bytes).map(|written| bytes = &bytes[written..]))?;
        }
        while socket.has_unsent() {
            self.writable(socket).await?;
            unless_full(socket.try_flush())?;
        }
        Ok(())
    }

    pub async fn writable(&self, socket: &Writer) -> Result<(), Hangup> {
        let patience = self.settings.reply_write_timeout;
        let ready = tokio::time::timeout(patience, socket.writable()).await;
        Ok(ready.or(Err(Hangup::NotReading(patience)))??)
    }
}

/// A full socket is no failure of a write.
pub fn unless_full(outcome: io::Result<()>) -> Result<(), Hangup> {
    use io::ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, TimedOut, WouldBlock};
    outcome.or_else(|error| match error.kind() {
        WouldBlock => Ok(()),
        BrokenPipe | ConnectionAborted | ConnectionReset | TimedOut => Err(error.into()),
        _ => Err(Hangup::Unsent(error)),
    })
}
