//! Who this node is to other brokers, and the users that a new cluster starts with.

use std::sync::Arc;
use std::time::Duration;

use klamm_metadata::{Command, Namespace, NodeSettings, Tenancy};
use klamm_quorum::{Quorum, SubmitError};
use klamm_security::sasl::{Accounts, InitialUsers};
use klamm_security::{Dialer, Session, SetupError};

use crate::Engine;

const RETRY_PAUSE: Duration = Duration::from_millis(50);

pub(crate) struct Identity {
    pub(super) dialer: Dialer,
    /// On the listener between brokers.
    own_login: Option<String>,
    pub(crate) initial_users: Arc<InitialUsers>,
}

impl Identity {
    pub(crate) async fn load(settings: &NodeSettings) -> Result<Self, SetupError> {
        let dialer = Dialer::new(&settings.replication.security)?;
        let own = settings.listeners.iter().find(|it| it.name == settings.replication.listener);
        let own_login = dialer.own_login(own.map(|it| &it.security), &settings.access).await?;
        let initial_users = Arc::new(InitialUsers::new(&settings.initial_users));
        Ok(Self { dialer, own_login, initial_users })
    }

    pub(crate) async fn store_initial_users(&self, quorum: &Quorum) -> Result<(), SubmitError> {
        let users = self.initial_users.to_store();
        while !users.is_empty() && !quorum.image().tenancy().users_are_seeded() {
            match quorum.submit(Command::SeedUsers(users.clone())).await {
                Err(SubmitError::Unavailable) if quorum.is_running() => {
                    tokio::time::sleep(RETRY_PAUSE).await;
                }
                outcome => return outcome.map(drop),
            }
        }
        Ok(())
    }
}

impl Engine {
    /// The stored users, for a listener that may be `bound` to a namespace.
    pub fn accounts<'a>(
        &'a self,
        tenancy: &'a Tenancy,
        bound: Option<&'a Namespace>,
    ) -> Accounts<'a> {
        Accounts { tenancy, initial: &self.identity.initial_users, bound }
    }

    /// Whether a session on the listener between brokers is a node's.
    pub fn is_node(&self, session: &Session) -> bool {
        self.rights(session).is_node(self.identity.own_login.as_deref())
    }
}
