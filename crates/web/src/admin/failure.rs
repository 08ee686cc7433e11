//! Errors become statuses in one place. The statuses and the body are Pulsar's.

use std::fmt::Display;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use klamm_engine::{AdminError, Denied, NotAdmitted, SubmitError};
use klamm_metadata::Refusal;
use serde_json::json;

use super::Json;

pub(super) struct Failure {
    status: StatusCode,
    reason: String,
}

impl Failure {
    pub(super) fn new(status: StatusCode, reason: impl Display) -> Self {
        Self { status, reason: reason.to_string() }
    }

    pub(super) fn no_route() -> Self {
        Self::new(StatusCode::NOT_FOUND, "Klamm does not serve this route.")
    }

    /// The request is well formed, and asks for what cannot be.
    pub(super) fn invalid(reason: impl Display) -> Self {
        Self::new(StatusCode::PRECONDITION_FAILED, reason)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.status, Json(json!({"reason": self.reason}))).into_response()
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
            Refusal::UnknownTenant | Refusal::UnknownNamespace | Refusal::UnknownLink => {
                Self::new(StatusCode::NOT_FOUND, refusal)
            }
            Refusal::Exists(_) | Refusal::NotEmpty(_) => Self::new(StatusCode::CONFLICT, refusal),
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
