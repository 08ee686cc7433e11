//! The authorizer. Rights narrow by layer: the cluster's administrators, a tenant's, and then ACLs,
//! which decide as Kafka's do.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use klamm_metadata::settings::AccessSettings;
use klamm_metadata::{
    Acl, AclFilter, Acls, Grant, Namespace, Operation, PatternKind, Permission, ResourceKind,
    Tenancy,
};
use parking_lot::MutexGuard;

use crate::Session;

const EVERYBODY: &str = "User:*";
/// A connection that uses more topics than this starts remembering afresh.
const MAX_REMEMBERED_TOPICS: usize = 1024;
const MAX_REMEMBERED_NAME_BYTES: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource<'a> {
    Topic(&'a str),
    Group(&'a str),
    TransactionalId(&'a str),
    /// The session's namespace, which its clients take for the cluster.
    Namespace,
    /// The brokers and the quorum. Their ACLs are those of the cluster in `public/default`.
    Cluster,
}

impl<'a> Resource<'a> {
    pub fn kind_and_name(self) -> (ResourceKind, &'a str) {
        match self {
            Self::Topic(name) => (ResourceKind::Topic, name),
            Self::Group(name) => (ResourceKind::Group, name),
            Self::TransactionalId(name) => (ResourceKind::TransactionalId, name),
            Self::Namespace | Self::Cluster => (ResourceKind::Cluster, Acl::CLUSTER),
        }
    }
}

/// A bit for each operation, by Kafka's numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Operations(i32);

impl Operations {
    const NONE: Self = Self(0);
    const ALL: Self = Self(!0);

    pub const fn of(operations: &[Operation]) -> Self {
        match operations {
            [] => Self::NONE,
            [Operation::All, ..] => Self::ALL,
            [first, rest @ ..] => Self(1 << first.code() | Self::of(rest).0),
        }
    }

    pub fn contains(self, operation: Operation) -> bool {
        self.0 & 1 << operation.code() != 0
    }

    /// Kafka's bit field, for those that are also among `possible`.
    pub fn bits_among(self, possible: Self) -> i32 {
        self.0 & possible.0
    }

    /// Whoever may use or change something may look at it.
    fn allowed_by(operation: Operation) -> Self {
        use Operation::{Alter, AlterConfigs, Delete, Describe, DescribeConfigs, Read, Write};
        match operation {
            Read | Write | Delete | Alter => Self::of(&[operation, Describe]),
            AlterConfigs => Self::of(&[operation, DescribeConfigs]),
            _ => Self::of(&[operation]),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Standing {
    /// The namespace is gone, or the user is no longer let in.
    #[default]
    Outside,
    UnderAcls,
    Unrestricted,
}

/// What was last decided for a session, so that a request costs the same however many ACLs there are.
#[derive(Debug, Default)]
pub(crate) struct Memo {
    decided_from: Weak<Tenancy>,
    standing: Standing,
    topics: BTreeMap<Box<str>, Operations>,
}

/// What a session may do at one moment.
#[derive(Clone)]
pub struct Rights<'a> {
    settings: &'a AccessSettings,
    tenancy: Arc<Tenancy>,
    session: &'a Session,
}

impl<'a> Rights<'a> {
    pub fn new(settings: &'a AccessSettings, tenancy: Arc<Tenancy>, session: &'a Session) -> Self {
        Self { settings, tenancy, session }
    }

    /// Whether the session's namespace is still there, and the user still let in.
    pub fn is_admitted(&self) -> bool {
        self.memo().standing != Standing::Outside
    }

    pub fn allows(&self, operation: Operation, resource: Resource<'_>) -> bool {
        self.operations(resource).contains(operation)
    }

    pub fn operations(&self, resource: Resource<'_>) -> Operations {
        if resource == Resource::Cluster {
            return if self.session.may_roam() { self.on_cluster() } else { Operations::NONE };
        }
        let mut memo = self.memo();
        let decide = || self.decide(self.session.namespace(), resource);
        match (memo.standing, resource) {
            (Standing::Outside, _) => Operations::NONE,
            (Standing::Unrestricted, _) => Operations::ALL,
            (_, Resource::Topic(name)) if name.len() <= MAX_REMEMBERED_NAME_BYTES => {
                if let Some(known) = memo.topics.get(name) {
                    return *known;
                }
                if memo.topics.len() == MAX_REMEMBERED_TOPICS {
                    memo.topics.clear();
                }
                *memo.topics.entry(name.into()).or_insert_with(decide)
            }
            _ => decide(),
        }
    }

    /// Whether there is any topic that it may write, which is what an idempotent producer needs.
    pub fn may_write_some_topic(&self) -> bool {
        // No topic's name has a '/', so only a wildcard or a prefix covers one that does.
        let may_write = |name: &str| self.allows(Operation::Write, Resource::Topic(name));
        let Some(acls) = self.acls(self.session.namespace()) else { return false };
        let is_granted = |principal: &str| {
            let filter = AclFilter {
                kind: Some(ResourceKind::Topic),
                principal: Some(principal.into()),
                permission: Some(Permission::Allow),
                ..AclFilter::default()
            };
            acls.matching(&filter).any(|acl| match acl.pattern {
                PatternKind::Literal => may_write(&acl.name),
                PatternKind::Prefixed => may_write(&format!("{}/", acl.name)),
            })
        };
        may_write("/") || is_granted(&self.session.principal) || is_granted(EVERYBODY)
    }

    /// Makes and deletes tenants, and sets their limits.
    pub fn administers_cluster(&self) -> bool {
        self.allows(Operation::Alter, Resource::Cluster)
    }

    /// Makes and deletes the tenant's namespaces.
    pub fn administers_tenant(&self, tenant: &str) -> bool {
        self.administers_cluster() || self.session.may_roam() && self.is_among_admins(tenant)
    }

    /// Sets the namespace's settings and limits, and has every right in it.
    pub fn administers_namespace(&self, namespace: &Namespace) -> bool {
        match namespace.is_public_default() {
            // Its ACLs are the cluster's own, so the tenant's administrators have no say in it.
            true => self.administers_cluster(),
            false => self.administers_tenant(namespace.tenant()),
        }
    }

    pub fn may_enter(&self, namespace: &Namespace) -> bool {
        let is_in_reach = self.session.may_roam() || namespace == self.session.namespace();
        is_in_reach && self.standing_in(namespace) != Standing::Outside
    }

    /// Whether it has this node's `own_login`, is a super user, or has ClusterAction from an ACL.
    /// The lack of ACLs never makes a node.
    pub fn is_node(&self, own_login: Option<&str>) -> bool {
        let is_own = own_login == Some(&self.session.user().name) && self.session.may_roam();
        self.session.namespace().is_public_default() && (is_own || self.is_named_as_node())
    }

    fn is_named_as_node(&self) -> bool {
        let (acls, cluster) = (self.acls(&Namespace::public_default()), Resource::Cluster);
        let is_granted = acls.and_then(|acls| self.granted(acls, cluster));
        self.session.may_roam()
            && (self.is_super_user()
                || is_granted.is_some_and(|it| it.contains(Operation::ClusterAction)))
    }

    fn memo(&self) -> MutexGuard<'a, Memo> {
        let mut memo = self.session.memo.lock();
        if !std::ptr::eq(memo.decided_from.as_ptr(), Arc::as_ptr(&self.tenancy)) {
            let namespace = self.session.namespace();
            let is_same =
                self.tenancy.space(namespace).is_some_and(|it| it.id == self.session.namespace_id);
            *memo = Memo {
                decided_from: Arc::downgrade(&self.tenancy),
                standing: if is_same { self.standing_in(namespace) } else { Standing::Outside },
                topics: BTreeMap::new(),
            };
        }
        memo
    }

    fn standing_in(&self, namespace: &Namespace) -> Standing {
        let (user, Some(space)) = (self.session.user(), self.tenancy.space(namespace)) else {
            return Standing::Outside;
        };
        let is_home = user.home == *namespace;
        let is_visitor = user.is_clusters() && !is_home;
        let is_admin = || {
            self.is_among_admins(namespace.tenant()) || self.on_cluster().contains(Operation::Alter)
        };
        // An ACL that names a user of the namespace does not mean the cluster's user of that name.
        let is_invited = || {
            space.acls.allow_anything_to(&self.session.principal)
                && !space.users.contains_key(&user.name)
        };
        if is_home && (!self.settings.has_authorizer || self.is_super_user())
            || is_visitor && is_admin()
        {
            Standing::Unrestricted
        } else if is_home || is_visitor && is_invited() {
            Standing::UnderAcls
        } else {
            Standing::Outside
        }
    }

    fn is_super_user(&self) -> bool {
        let user = self.session.user();
        user.is_clusters() && self.settings.super_users.contains(&*user.name)
    }

    /// For a user of the cluster.
    fn is_among_admins(&self, tenant: &str) -> bool {
        self.tenancy.tenant(tenant).is_some_and(|it| it.admins.contains(&self.session.user().name))
    }

    /// For a user of the cluster.
    fn on_cluster(&self) -> Operations {
        if !self.settings.has_authorizer || self.is_super_user() {
            return Operations::ALL;
        }
        self.decide(&Namespace::public_default(), Resource::Cluster)
    }

    fn acls(&self, namespace: &Namespace) -> Option<&Acls> {
        self.tenancy.space(namespace).map(|space| &space.acls)
    }

    fn decide(&self, namespace: &Namespace, resource: Resource<'_>) -> Operations {
        match self.acls(namespace).map(|acls| self.granted(acls, resource)) {
            Some(Some(granted)) => granted,
            Some(None) if self.settings.allows_uncovered => Operations::ALL,
            _ => Operations::NONE,
        }
    }

    /// What is allowed and not denied. `None` if no ACL covers the resource, for anybody.
    fn granted(&self, acls: &Acls, resource: Resource<'_>) -> Option<Operations> {
        let (kind, name) = resource.kind_and_name();
        let (mut allowed, mut denied, mut is_covered) = (0, 0, false);
        for grants in acls.covering(kind, name) {
            is_covered = true;
            let ours = naming(grants, &self.session.principal).chain(naming(grants, EVERYBODY));
            for grant in ours.filter(|grant| grant.covers(self.session.host())) {
                match grant.permission {
                    Permission::Allow => allowed |= Operations::allowed_by(grant.operation).0,
                    Permission::Deny => denied |= Operations::of(&[grant.operation]).0,
                }
            }
        }
        is_covered.then_some(Operations(allowed & !denied))
    }
}

fn naming<'a>(sorted: &'a [Grant], principal: &'a str) -> impl Iterator<Item = &'a Grant> {
    let first = sorted.partition_point(|grant| *grant.principal < *principal);
    sorted[first..].iter().take_while(move |grant| *grant.principal == *principal)
}

#[cfg(test)]
mod tests;
