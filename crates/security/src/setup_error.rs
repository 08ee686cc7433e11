use std::fmt::Display;

/// What a setting points to cannot be used. One line, which names the setting and holds no secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SetupError(String);

impl SetupError {
    pub(crate) fn new(origin: &str, reason: impl Display) -> Self {
        Self(format!("{origin}: {reason}"))
    }
}
