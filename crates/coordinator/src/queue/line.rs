//! The records of one key that wait to be taken, in order.

use std::collections::VecDeque;

use klamm_protocol::Offset;

/// An offset, with whether its record is due in the lowest bit.
#[derive(Clone, Copy, Debug)]
struct Waiter(u64);

impl Waiter {
    fn new(offset: Offset, is_due: bool) -> Self {
        Self(offset.get().unsigned_abs() << 1 | u64::from(is_due))
    }

    fn offset(self) -> Offset {
        Offset::new((self.0 >> 1) as i64).expect("it was made from one")
    }
}

/// It is never empty. Where each record has a key of its own, it takes 16 bytes and allocates nothing.
#[derive(Debug)]
pub(super) struct Line {
    first: Waiter,
    #[expect(clippy::box_collection, reason = "most lines have no rest")]
    rest: Option<Box<VecDeque<Waiter>>>,
}

impl Line {
    pub(super) fn of(offset: Offset, is_due: bool) -> Self {
        Self { first: Waiter::new(offset, is_due), rest: None }
    }

    /// With whether it is due.
    pub(super) fn head(&self) -> (Offset, bool) {
        (self.first.offset(), self.first.0 & 1 == 1)
    }

    /// Adds a record, or changes whether it is due. True if it is new.
    pub(super) fn put(&mut self, offset: Offset, is_due: bool) -> bool {
        let (waiter, first) = (Waiter::new(offset, is_due), self.first);
        if offset <= first.offset() {
            self.first = waiter;
            if offset < first.offset() {
                self.rest.get_or_insert_default().push_front(first);
            }
            return offset < first.offset();
        }
        let rest = self.rest.get_or_insert_default();
        if rest.back().is_none_or(|last| last.offset() < offset) {
            rest.push_back(waiter);
            return true;
        }
        let found = rest.binary_search_by_key(&offset, |it| it.offset());
        match found {
            Ok(at) => rest[at] = waiter,
            Err(at) => rest.insert(at, waiter),
        }
        found.is_err()
    }

    /// False if that was its last record, and so it is to be dropped.
    pub(super) fn remove(&mut self, offset: Offset) -> bool {
        let Some(rest) = &mut self.rest else { return false };
        if offset == self.first.offset() {
            return rest.pop_front().inspect(|next| self.first = *next).is_some();
        }
        if let Ok(at) = rest.binary_search_by_key(&offset, |it| it.offset()) {
            rest.remove(at);
        }
        true
    }
}
