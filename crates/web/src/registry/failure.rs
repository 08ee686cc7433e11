//! Errors become Confluent's codes in one place.

use std::fmt::Display;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use klamm_engine::{Denied, NotAdmitted, SchemaError, SubmitError};
use klamm_metadata::Refusal;
use klamm_schema::Fault;
use serde_json::json;

use super::Json;
use crate::login::{self, challenge};

pub(super) struct Failure {
    /// A status, or one with two more digits.
    code: u16,
    message: String,
}

impl Failure {
    fn new(code: u16, message: impl Display) -> Self {
        Self { code, message: message.to_string() }
    }

    pub(super) fn plain(status: StatusCode, message: impl Display) -> Self {
        Self::new(status.as_u16(), message)
    }

    pub(super) fn no_route() -> Self {
        Self::plain(StatusCode::NOT_FOUND, "Klamm does not serve this route.")
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let status = if self.code < 1000 { self.code } else { self.code / 100 };
        let status = StatusCode::from_u16(status).expect("every code begins with a status");
        let body = json!({"error_code": self.code, "message": self.message});
        (status, challenge(status), Json(body)).into_response()
    }
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        let code = match fault {
            Fault::UnknownSubject(_) => 40401,
            Fault::UnknownVersion(_) => 40402,
            Fault::UnknownSchema => 40403,
            Fault::SubjectDeleted(_) => 40404,
            Fault::SubjectNotDeleted(_) => 40405,
            Fault::VersionDeleted(_) => 40406,
            Fault::VersionNotDeleted(_) => 40407,
            Fault::NoLevel(_) => 40408,
            Fault::NoMode(_) => 40409,
            Fault::Incompatible(..) => 409,
            Fault::Invalid(_) => 42201,
            Fault::InvalidVersion => 42202,
            Fault::InvalidLevel(_) => 42203,
            Fault::InvalidMode(_) => 42204,
            Fault::NotPermitted(_) => 42205,
            Fault::Referenced { .. } => 42206,
            Fault::InvalidSubject(_) => 42208,
            Fault::TooMuch => 503,
        };
        Self::new(code, fault)
    }
}

impl From<SchemaError> for Failure {
    fn from(error: SchemaError) -> Self {
        let code = match error {
            SchemaError::Fault(fault) => return fault.into(),
            SchemaError::Submit(SubmitError::Refused(Refusal::UnknownNamespace)) => 404,
            SchemaError::Submit(SubmitError::Refused(Refusal::TooMany { .. })) => 42205,
            SchemaError::Submit(_) | SchemaError::InDoubt => 503,
        };
        Self::new(code, error)
    }
}

impl From<Denied> for Failure {
    fn from(denied: Denied) -> Self {
        Self::new(40301, denied)
    }
}

impl From<NotAdmitted> for Failure {
    fn from(error: NotAdmitted) -> Self {
        Self::new(40301, error)
    }
}

impl From<login::Refusal> for Failure {
    fn from(refusal: login::Refusal) -> Self {
        let (status, message) = refusal.explain();
        Self::plain(status, message)
    }
}
