//! Who a connection is, and which namespace it is in.

use std::net::IpAddr;

use klamm_metadata::{Namespace, Tenancy, User};
use parking_lot::Mutex;

use crate::audit::Allowance;
use crate::rights::Memo;

/// What a login asks for. `tenant/namespace/name` names a namespace; a plain name is in that of its
/// listener, or else in `public/default`.
#[derive(Clone, Debug)]
pub struct Login {
    /// The namespace's own user of that name.
    own: User,
    is_confined: bool,
}

impl Login {
    /// `None` if the listener is `bound` to another namespace than the text names.
    pub fn read(text: &str, bound: Option<&Namespace>) -> Option<Self> {
        let plain = || bound.map_or_else(|| User::of_cluster(text), |home| User::new(home, text));
        let own = User::qualified(text).unwrap_or_else(plain);
        let is_possible = bound.is_none_or(|bound| *bound == own.home);
        is_possible.then_some(Self { own, is_confined: bound.is_some() })
    }

    /// Whose password it may be: the namespace's own user, then the cluster's of that name. Only the
    /// first that exists counts.
    pub fn accounts(&self) -> [User; 2] {
        [self.own.clone(), User::of_cluster(&self.own.name)]
    }

    /// `checked` is the account whose password was right. A token or a certificate has none, and
    /// vouches for the namespace's own user. `None` if the namespace does not exist.
    pub fn session(
        self,
        checked: Option<User>,
        host: IpAddr,
        tenancy: &Tenancy,
    ) -> Option<Session> {
        let (namespace, user) = (self.own.home.clone(), checked.unwrap_or(self.own));
        Session::new(user, namespace, host.to_canonical(), self.is_confined, tenancy)
    }
}

/// It grants nothing by itself: [`crate::Rights`] decides from the metadata of the moment.
#[derive(Debug)]
pub struct Session {
    user: User,
    namespace: Namespace,
    pub(crate) namespace_id: u64,
    host: IpAddr,
    /// Its listener is bound to the namespace.
    is_confined: bool,
    /// How ACLs name it.
    pub(crate) principal: String,
    pub(crate) memo: Mutex<Memo>,
    pub(crate) audit_allowance: Allowance,
}

impl Session {
    fn new(
        user: User,
        namespace: Namespace,
        host: IpAddr,
        is_confined: bool,
        tenancy: &Tenancy,
    ) -> Option<Self> {
        Some(Self {
            namespace_id: tenancy.space(&namespace)?.id,
            principal: format!("User:{}", user.name),
            user,
            namespace,
            host,
            is_confined,
            memo: Mutex::default(),
            audit_allowance: Allowance::default(),
        })
    }

    /// The same user in another namespace. `None` if that does not exist, or is out of its reach.
    pub fn moved_to(&self, namespace: &Namespace, tenancy: &Tenancy) -> Option<Self> {
        let Self { user, host, is_confined, .. } = self;
        let moved = Self::new(user.clone(), namespace.clone(), *host, *is_confined, tenancy)?;
        let stays = *namespace == self.namespace && moved.namespace_id == self.namespace_id;
        (stays || self.may_roam()).then_some(moved)
    }

    pub fn user(&self) -> &User {
        &self.user
    }

    pub fn namespace(&self) -> &Namespace {
        &self.namespace
    }

    pub fn host(&self) -> IpAddr {
        self.host
    }

    pub fn is_anonymous(&self) -> bool {
        *self.user.name == *User::ANONYMOUS
    }

    /// Whether anything outside its namespace can be in its reach.
    pub(crate) fn may_roam(&self) -> bool {
        self.user.is_clusters() && !self.is_confined
    }
}
