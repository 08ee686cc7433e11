//! Whose password a login is checked against.

use std::collections::BTreeMap;
use std::sync::Arc;

use klamm_metadata::settings::Secret;
use klamm_metadata::{Credentials, Namespace, ScramMechanism, Tenancy, User};

use crate::{Login, scram};

/// The users of `klamm.initial.users`. They can log in before there is a quorum to store them.
#[derive(Debug, Default)]
pub struct InitialUsers(BTreeMap<User, Credentials>);

impl InitialUsers {
    pub fn new(users: &[(User, Secret)]) -> Self {
        let credential = |mechanism, password: &Secret| {
            let (salt, iterations) = (scram::new_salt(), scram::DEFAULT_ITERATIONS);
            let salted = scram::salted_password(mechanism, password.expose(), &salt, iterations);
            (mechanism, Arc::new(scram::credential(mechanism, &salted, &salt, iterations)))
        };
        let both = |password| ScramMechanism::ALL.map(|it| credential(it, password)).into();
        Self(users.iter().map(|(user, password)| (user.clone(), both(password))).collect())
    }

    pub fn to_store(&self) -> Vec<(User, Credentials)> {
        self.0.clone().into_iter().collect()
    }
}

/// The stored users, as one listener sees them at one moment.
#[derive(Clone, Copy)]
pub struct Accounts<'a> {
    pub tenancy: &'a Tenancy,
    pub initial: &'a InitialUsers,
    /// The listener's namespace.
    pub bound: Option<&'a Namespace>,
}

impl<'a> Accounts<'a> {
    /// The first of a login's accounts that is stored or `is_listed`.
    pub(super) fn find(self, login: &str, is_listed: impl Fn(&User) -> bool) -> Option<User> {
        let mut accounts = Login::read(login, self.bound)?.accounts().into_iter();
        accounts.find(|user| is_listed(user) || self.credentials(user).is_some())
    }

    pub(super) fn credentials(self, user: &User) -> Option<&'a Credentials> {
        let initial = || self.initial.0.get(user).filter(|_| !self.tenancy.users_are_seeded());
        self.tenancy.credentials(user).or_else(initial)
    }
}
