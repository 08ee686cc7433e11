//! A subscription's one task. Each kind of job runs once at a time, and none holds up its timers.

use std::sync::Arc;

use futures_util::future::{Fuse, FusedFuture, FutureExt};

use super::Subscription;
use crate::Engine;

impl Subscription {
    pub(super) async fn drive(self: Arc<Self>, engine: Arc<Engine>) {
        let mut claiming = std::pin::pin!(Fuse::terminated());
        let mut storing = std::pin::pin!(Fuse::terminated());
        let mut writing = std::pin::pin!(Fuse::terminated());
        let mut telling = std::pin::pin!(Fuse::terminated());
        loop {
            let alarm = self.with(&engine, |state| {
                let alarm = state.tick();
                if claiming.is_terminated() && !state.unclaimed.is_empty() {
                    claiming.set(self.claim_cursors(&engine).fuse());
                }
                if storing.is_terminated() && !state.unstored.is_empty() {
                    storing.set(self.store_cursors(&engine).fuse());
                }
                if writing.is_terminated() && !state.unwritten.is_empty() {
                    writing.set(self.write_out(&engine).fuse());
                }
                if telling.is_terminated() && !state.outbox.is_empty() {
                    telling.set(self.send_endings(&engine).fuse());
                }
                state.needs_driver = false;
                (!state.is_unused()).then_some(alarm)
            });
            if alarm.is_none() && self.end_if_unused(&engine) {
                return;
            }
            let sleep = async {
                match alarm.flatten() {
                    Some(alarm) => tokio::time::sleep_until(alarm.into()).await,
                    None => std::future::pending().await,
                }
            };
            tokio::select! {
                () = &mut claiming => {}
                () = &mut storing => {}
                () = &mut writing => {}
                () = &mut telling => {}
                () = self.wakeup.notified() => {}
                () = self.watcher.wait() => {}
                () = sleep => {}
            }
        }
    }

    fn end_if_unused(&self, engine: &Engine) -> bool {
        let mut roll = engine.subscriptions.roll(self.is_durable()).lock();
        let name = self.alias.as_ref().unwrap_or(&self.group);
        self.state.lock().is_unused() && roll.remove(name).is_some()
    }
}
