//! Helpers for requests that name many groups, topics or resources.
//!
//! A name that a request repeats is answered once, so that a small request cannot ask for a large
//! reply many times over.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::hash::Hash;

use futures_util::future::join_all;
use klamm_engine::AdminError;
use klamm_protocol::StrBytes;

/// Enough for many groups to share a sync.
const CONCURRENT_ITEMS: usize = 256;

pub(super) fn wire_text(text: &str) -> StrBytes {
    text.to_owned().into()
}

/// The first item with each key.
pub(super) fn distinct<T, K: Eq + Hash>(mut items: Vec<T>, key: impl Fn(&T) -> K) -> Vec<T> {
    let mut seen = HashSet::new();
    items.retain(|item| seen.insert(key(item)));
    items
}

/// The first item with each key, and an error if there were more: two changes to one thing in one
/// request are ambiguous, so neither is made.
pub(super) fn unambiguous<T, K: Eq + Hash>(
    items: Vec<T>,
    key: impl Fn(&T) -> K,
) -> Vec<(T, Result<(), AdminError>)> {
    let (mut firsts, mut places) = (Vec::new(), HashMap::new());
    for item in items {
        match places.entry(key(&item)) {
            Entry::Vacant(place) => {
                place.insert(firsts.len());
                firsts.push((item, Ok(())));
            }
            Entry::Occupied(place) => {
                firsts[*place.get()].1 =
                    Err(AdminError::Malformed("The request names this more than once."));
            }
        }
    }
    firsts
}

/// The answers are in the order of the items.
pub(super) async fn each_concurrently<T, F: Future>(
    items: Vec<T>,
    answer: impl Fn(T) -> F,
) -> Vec<F::Output> {
    let mut answers = Vec::with_capacity(items.len());
    let mut items = items.into_iter();
    while items.len() > 0 {
        let some: Vec<F> = items.by_ref().take(CONCURRENT_ITEMS).map(&answer).collect();
        answers.extend(join_all(some).await);
    }
    answers
}
