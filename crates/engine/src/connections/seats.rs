//! The limits on connections that apply before anybody has logged in.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use klamm_metadata::settings::ConnectionLimits;
use parking_lot::Mutex;

use super::Hangup;

/// The connections on all listeners.
#[derive(Clone, Default)]
pub(super) struct Seats(Arc<Mutex<Taken>>);

#[derive(Default)]
struct Taken {
    total: usize,
    by_address: HashMap<IpAddr, usize>,
}

/// Free again when it is dropped.
pub(super) struct Seat(Seats, IpAddr);

impl Seats {
    /// `files` is how many the open-file limit leaves room for.
    pub(super) fn take(
        &self,
        address: IpAddr,
        limits: &ConnectionLimits,
        files: usize,
    ) -> Result<Seat, Hangup> {
        let (address, mut taken) = (address.to_canonical(), self.0.lock());
        let (most, most_there) = (limits.total.min(files), limits.of_address(address));
        if taken.total >= most {
            return Err(Hangup::TooManyConnections(most));
        }
        if taken.by_address.get(&address).copied().unwrap_or(0) >= most_there {
            return Err(Hangup::TooManyFromAddress(most_there));
        }
        taken.total += 1;
        *taken.by_address.entry(address).or_default() += 1;
        Ok(Seat(self.clone(), address))
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let Self(Seats(taken), address) = self;
        let mut taken = taken.lock();
        taken.total -= 1;
        if let Some(count @ 2..) = taken.by_address.remove(address) {
            taken.by_address.insert(*address, count - 1);
        }
    }
}
