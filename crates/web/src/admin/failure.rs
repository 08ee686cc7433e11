//! Errors become statuses in one place. The statuses and the body are Pulsar's.

use std::fmt::Display;

use axum::http::{Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use klamm_coordinator::SteeringError;
use klamm_engine::{AdminError, Denied, NotAdmitted, SubmitError};
use klamm_metadata::Refusal;
use serde_json::json;

use super::Json;
use crate::login;

pub(crate) struct Failure {
    status: StatusCode,
    reason: String,
}

impl Failure {
    pub(crate) fn new(status: StatusCode, reason: impl Display) -> Self {
        Self { status, reason: reason.to_string() }
    }

    pub(crate) fn no_route(status: StatusCode, method: &Method, uri: &Uri) -> Self {
        Self::new(status, format!("Klamm does not serve {method} {}.", uri.path()))
    }

    pub(crate) fn not_served(what: &str) -> Self {
        Self::invalid(format!("Klamm does not serve {what}."))
    }

    pub(crate) fn needs_a_partition() -> Self {
        let reason = "The topic is partitioned. Name one of its partitions, as TOPIC-partition-0.";
        Self::new(StatusCode::METHOD_NOT_ALLOWED, reason)
    }

    pub(crate) fn no_answer() -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "A leader or a coordinator does not answer.")
    }

    /// The request is well formed, and asks for what cannot be.
    pub(crate) fn invalid(reason: impl Display) -> Self {
        Self::new(StatusCode::PRECONDITION_FAILED, reason)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.status, login::challenge(self.status), Json(json!({"reason": self.reason})))
            .into_response()
    }
}

impl From<AdminError> for Failure {
    fn from(error: AdminError) -> Self {
        let status = match error {
            AdminError::Submit(SubmitError::Refused(refusal)) => return refusal.into(),
            AdminError::Submit(_) => StatusCode::SERVICE_UNAVAILABLE,
            AdminError::Denied(_) | AdminError::NotAdministrator(_) => StatusCode::FORBIDDEN,
            _ => StatusCode::PRECONDITION_FAILED,
        };
        Self::new(status, error)
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::UnknownTenant
            | Refusal::UnknownTopic
            | Refusal::UnknownNamespace
            | Refusal::UnknownLink => Self::new(StatusCode::NOT_FOUND, refusal),
            Refusal::Exists(_) | Refusal::TopicExists(_) | Refusal::NotEmpty(_) => {
                Self::new(StatusCode::CONFLICT, refusal)
            }
            _ => Self::invalid(refusal),
        }
    }
}

impl From<Denied> for Failure {
    fn from(denied: Denied) -> Self {
        AdminError::from(denied).into()
    }
}

impl From<NotAdmitted> for Failure {
    fn from(error: NotAdmitted) -> Self {
        Self::new(StatusCode::FORBIDDEN, error)
    }
}

impl From<SteeringError> for Failure {
    fn from(error: SteeringError) -> Self {
        let status = match error {
            SteeringError::Missing => StatusCode::NOT_FOUND,
            SteeringError::Exists => StatusCode::CONFLICT,
            SteeringError::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            SteeringError::InUse | SteeringError::ConsumerGroup | SteeringError::Refused(_) => {
                StatusCode::PRECONDITION_FAILED
            }
        };
        Self::new(status, error)
    }
}

impl From<login::Refusal> for Failure {
    fn from(refusal: login::Refusal) -> Self {
        let (status, reason) = refusal.explain();
        Self::new(status, reason)
    }
}
