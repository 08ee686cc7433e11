use std::fmt::Display;
use std::time::Duration;

use klamm_protocol::{ErrorCode, NoCommonVersion, StrBytes};

#[derive(Clone, Debug, thiserror::Error)]
pub enum ClientError {
    #[error("cannot connect to {address}: {cause}")]
    Connect { address: String, cause: String },
    #[error("cannot log in to {address}: {cause}")]
    Login { address: String, cause: String },
    #[error("lost the connection to {address}: {cause}")]
    Lost { address: String, cause: String },
    #[error("{address} did not answer within {after:?}")]
    Timeout { address: String, after: Duration },
    #[error("cannot understand {address}: {cause}")]
    BadReply { address: String, cause: String },
    #[error("{0}")]
    BadRequest(String),
    #[error(transparent)]
    Version(#[from] NoCommonVersion),
    #[error("topic {0:?} does not exist")]
    NoSuchTopic(String),
    #[error("{subject}: {}", explain(*code, message.as_deref()))]
    Refused { subject: String, code: ErrorCode, message: Option<String> },
}

impl ClientError {
    pub fn refused(subject: impl Display, code: ErrorCode) -> Self {
        Self::Refused { subject: subject.to_string(), code, message: None }
    }

    /// The broker's error code, if the broker answered.
    pub fn code(&self) -> Option<ErrorCode> {
        match self {
            Self::Refused { code, .. } => Some(*code),
            _ => None,
        }
    }

    /// Whether the same request may succeed later, perhaps at another broker.
    pub fn is_retriable(&self) -> bool {
        match self {
            Self::Connect { .. } | Self::Lost { .. } | Self::Timeout { .. } => true,
            Self::Refused { code, .. } => code.is_retriable(),
            Self::BadReply { .. }
            | Self::Login { .. }
            | Self::BadRequest(_)
            | Self::Version(_)
            | Self::NoSuchTopic(_) => false,
        }
    }
}

/// Turns a reply's error code, and its message if it has one, into a result.
pub fn check(
    subject: impl Display,
    code: i16,
    message: Option<&StrBytes>,
) -> Result<(), ClientError> {
    let Some(code) = ErrorCode::try_from_code(code) else {
        return Ok(());
    };
    let message = message.filter(|text| !text.is_empty()).map(StrBytes::to_string);
    Err(ClientError::Refused { subject: subject.to_string(), code, message })
}

/// Adds Kafka's name for the code, such as `NOT_CONTROLLER`, which is what people search for.
fn explain(code: ErrorCode, message: Option<&str>) -> String {
    let mut name = String::new();
    for letter in code.to_string().chars() {
        if letter.is_uppercase() && !name.is_empty() {
            name.push('_');
        }
        name.push(letter.to_ascii_uppercase());
    }
    match message {
        Some(message) => format!("{} ({name})", message.trim_end_matches('.')),
        None => format!("the broker answered {name}"),
    }
}
