//! SASL for both ends: PLAIN, SCRAM and OAUTHBEARER. How its messages travel is up to the listener.

mod accounts;
mod client;
mod messages;
mod server;
#[cfg(test)]
mod tests;
mod tokens;

pub use accounts::{Accounts, InitialUsers};
pub use client::{ClientExchange, ClientLoginError, Credentials};
pub use server::{Exchange, LoginFailure, Logins, Proof, Step};

/// Runs slow work off the async threads.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(|error| error.try_into_panic()) {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop this task too.
        Err(Err(_cancelled)) => std::future::pending().await,
    }
}
