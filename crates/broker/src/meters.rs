//! What the listener counts about its clients.

use std::collections::HashMap;
use std::sync::OnceLock;
use std::time::Duration;

use klamm_protocol::ErrorCode;
use metrics::{Counter, Histogram, counter, histogram, with_local_recorder};
use parking_lot::Mutex;

use crate::api::{APIS, Api};

const REQUESTS: &str = "klamm_requests_total";
const DURATION: &str = "klamm_request_duration_seconds";
const ERRORS: &str = "klamm_request_errors_total";

pub(crate) struct Meters {
    recorder: klamm_engine::Meters,
    /// In the order of the APIs, then by version. A series appears with its first request.
    requests: Vec<Vec<OnceLock<(Counter, Histogram)>>>,
    errors: Mutex<HashMap<(i16, i16), Counter>>,
}

impl Meters {
    pub(crate) fn new(recorder: &klamm_engine::Meters) -> Self {
        with_local_recorder(&**recorder, || {
            metrics::describe_counter!(REQUESTS, "Requests, by API and version.");
            metrics::describe_histogram!(
                DURATION,
                "Time from a whole request to its reply, waiting included."
            );
            metrics::describe_counter!(ERRORS, "Error codes in replies, by API and error.");
        });
        let by_version = |api: &Api| vec![OnceLock::new(); *api.versions.end() as usize + 1];
        Self {
            recorder: recorder.clone(),
            requests: APIS.iter().map(by_version).collect(),
            errors: Mutex::default(),
        }
    }

    pub(crate) fn count_request(&self, key: i16, version: i16, duration: Duration) {
        let place = APIS.binary_search_by_key(&key, |api| api.key).ok();
        let Some(series) = place.and_then(|at| self.requests[at].get(version as usize)) else {
            return;
        };
        let (count, seconds) = series.get_or_init(|| {
            let labels = [("api", api_name(key)), ("version", version.to_string())];
            with_local_recorder(&*self.recorder, || {
                (counter!(REQUESTS, &labels), histogram!(DURATION, &labels[..1]))
            })
        });
        count.increment(1);
        seconds.record(duration);
    }

    pub(crate) fn count_error(&self, key: i16, error: ErrorCode) {
        let register = || counter!(ERRORS, "api" => api_name(key), "error" => format!("{error:?}"));
        let mut errors = self.errors.lock();
        let count = errors.entry((key, error.code()));
        count.or_insert_with(|| with_local_recorder(&*self.recorder, register)).increment(1);
    }
}

pub(crate) fn api_name(key: i16) -> String {
    klamm_protocol::api_name(key).map_or_else(|| format!("API key {key}"), str::to_owned)
}
