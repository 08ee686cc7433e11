//! Tenants and their namespaces, with all that a namespace holds but its topics and groups.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Included};
use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use serde::{Deserialize, Serialize};

use crate::settings::Limits;
use crate::topic::size_bytes;
use crate::{
    Acl, AclFilter, Acls, Credentials, Link, Namespace, Overrides, QuotaEntity, Quotas, Record,
    Registry, RegistryEdit, SchemaId, ScramCredential, ScramMechanism, User,
};

/// What an ACL or a quota is taken to cost beside its names.
const ENTRY_BYTES: usize = 64;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tenant {
    pub name: Arc<str>,
    /// Users of the cluster.
    pub admins: BTreeSet<Arc<str>>,
    pub overrides: Overrides,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Space {
    /// Tells it from an earlier namespace of the same name.
    pub id: u64,
    pub overrides: Overrides,
    pub limits: Limits,
    pub tenant_limits: Limits,
    pub acls: Acls,
    pub users: OrdMap<Arc<str>, Credentials>,
    pub quotas: OrdMap<QuotaEntity, Quotas>,
    pub links: OrdMap<Arc<str>, Arc<Link>>,
    pub registry: Arc<Registry>,
    /// Its own settings over its tenant's. `None` if there are none.
    pub(crate) inherited: Option<Arc<Overrides>>,
    /// About the size of its ACLs, users and client quotas.
    entry_bytes: usize,
}

impl Space {
    /// Records that rebuild it, without its topics and its schemas' texts.
    pub fn records(&self, namespace: &Namespace) -> Vec<Record> {
        let (namespace, overrides) = (|| namespace.clone(), self.overrides.clone());
        let mut records =
            vec![Record::Namespace { namespace: namespace(), id: self.id, overrides }];
        let acl = |acl| Record::Acl { namespace: namespace(), acl, is_present: true };
        records.extend(self.acls.matching(&AclFilter::default()).map(acl));
        records.extend(self.users.clone().into_iter().map(|(name, credentials)| Record::User {
            user: User { home: namespace(), name },
            credentials,
        }));
        records.extend(self.quotas.clone().into_iter().map(|(entity, quotas)| {
            Record::ClientQuotas { namespace: namespace(), entity, quotas }
        }));
        let links = self.links.values().cloned();
        records.extend(links.map(|link| Record::Link { namespace: namespace(), link }));
        if let revision @ 1.. = self.registry.revision() {
            let (revision, edits) = (Some(revision), self.registry.outline());
            records.push(Record::Registry { namespace: namespace(), revision, edits });
        }
        records
    }

    /// A record that adds the chosen schemas, if there are any.
    pub fn schema_records(
        &self,
        namespace: &Namespace,
        is_chosen: impl Fn(SchemaId) -> bool,
    ) -> Option<Record> {
        let chosen = self.registry.schemas().filter(|(id, _)| is_chosen(*id));
        let edits: Vec<_> = chosen.map(|(id, it)| RegistryEdit::Schema(id, it.clone())).collect();
        (!edits.is_empty()).then(|| Record::Registry {
            namespace: namespace.clone(),
            revision: None,
            edits,
        })
    }

    pub(crate) fn entry_bytes(&self) -> usize {
        self.entry_bytes
    }

    pub(crate) fn set_acl(&mut self, acl: &Acl, is_present: bool) {
        let bytes = ENTRY_BYTES + acl.name.len() + acl.grant.principal.len() + acl.grant.host.len();
        self.entry_bytes += bytes * usize::from(is_present);
        self.entry_bytes -= bytes * usize::from(self.acls.contains(acl));
        self.acls.set(acl, is_present);
    }

    pub(crate) fn set_user(&mut self, name: &Arc<str>, credentials: &Credentials) {
        let bytes = |all: &Credentials| -> usize {
            all.values().map(|it| 4 * ENTRY_BYTES + name.len() + it.salt.len()).sum()
        };
        self.entry_bytes += bytes(credentials);
        self.entry_bytes -= put(&mut self.users, name, credentials).as_ref().map_or(0, bytes);
    }

    pub(crate) fn set_quotas(&mut self, entity: &QuotaEntity, quotas: &Quotas) {
        let names = entity.parts().into_iter().flat_map(|(_, name)| name).map(|name| name.len());
        let bytes = ENTRY_BYTES + names.sum::<usize>();
        self.entry_bytes += bytes * quotas.len();
        self.entry_bytes -= bytes * put(&mut self.quotas, entity, quotas).map_or(0, |it| it.len());
    }

    fn inherit(&mut self, tenant: &Overrides) {
        let all = tenant.iter().chain(&self.overrides);
        let mut all: Overrides = all.map(|(key, value)| (key.clone(), value.clone())).collect();
        (self.limits, self.tenant_limits) = Limits::resolve(&self.overrides, tenant, &mut all);
        self.inherited = (!all.is_empty()).then(|| Arc::new(all));
    }
}

/// An empty value removes the key. Returns what was there.
fn put<K: Ord + Clone, A: Clone, B: Clone>(
    map: &mut OrdMap<K, BTreeMap<A, B>>,
    key: &K,
    value: &BTreeMap<A, B>,
) -> Option<BTreeMap<A, B>> {
    if value.is_empty() { map.remove(key) } else { map.insert(key.clone(), value.clone()) }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tenancy {
    tenants: OrdMap<Arc<str>, Arc<Tenant>>,
    spaces: OrdMap<Namespace, Arc<Space>>,
    /// Those of them that have a link.
    linked: OrdSet<Namespace>,
    users_are_seeded: bool,
    override_bytes: usize,
    entry_bytes: usize,
    schema_bytes: usize,
}

/// `public/default` is there from the start, and stays.
impl Default for Tenancy {
    fn default() -> Self {
        let namespace = Namespace::public_default();
        let public = Tenant { name: namespace.tenant().into(), ..Tenant::default() };
        Self {
            tenants: OrdMap::unit(public.name.clone(), Arc::new(public)),
            spaces: OrdMap::unit(namespace, Arc::default()),
            linked: OrdSet::new(),
            users_are_seeded: false,
            override_bytes: 0,
            entry_bytes: 0,
            schema_bytes: 0,
        }
    }
}

impl Tenancy {
    pub fn tenant(&self, name: &str) -> Option<&Arc<Tenant>> {
        self.tenants.get(name)
    }

    pub fn tenants(&self) -> impl ExactSizeIterator<Item = &Arc<Tenant>> {
        self.tenants.values()
    }

    pub fn space(&self, namespace: &Namespace) -> Option<&Arc<Space>> {
        self.spaces.get(namespace)
    }

    pub fn spaces(&self) -> impl ExactSizeIterator<Item = (&Namespace, &Arc<Space>)> {
        self.spaces.iter()
    }

    pub fn spaces_of(&self, tenant: &str) -> Vec<(&Namespace, &Arc<Space>)> {
        // '0' follows '/'.
        let (first, end) = (format!("{tenant}/"), format!("{tenant}0"));
        self.spaces.range::<_, str>((Included(&*first), Excluded(&*end))).collect()
    }

    pub fn links(&self) -> impl Iterator<Item = (&Namespace, &Arc<Link>)> {
        self.linked
            .iter()
            .flat_map(|name| self.spaces[name].links.values().map(move |it| (name, it)))
    }

    /// The namespaces that are new, gone or different, at the cost of those alone.
    pub fn changed_since<'a>(&'a self, earlier: &'a Self) -> impl Iterator<Item = &'a Namespace> {
        use imbl::ordmap::DiffItem::{Add, Remove, Update};
        let name = |(Add(name, _) | Remove(name, _) | Update { new: (name, _), .. })| name;
        earlier.spaces.diff(&self.spaces).map(name)
    }

    pub fn credentials(&self, user: &User) -> Option<&Credentials> {
        self.space(&user.home)?.users.get(&user.name)
    }

    pub fn credential(&self, user: &User, mechanism: ScramMechanism) -> Option<&ScramCredential> {
        self.credentials(user)?.get(&mechanism).map(|it| &**it)
    }

    /// Whether the cluster's first users have been stored, which happens once.
    pub fn users_are_seeded(&self) -> bool {
        self.users_are_seeded
    }

    pub(crate) fn entry_bytes(&self) -> usize {
        self.entry_bytes
    }

    pub(crate) fn schema_bytes(&self) -> usize {
        self.schema_bytes
    }

    /// Of the tenants' and the namespaces' own settings.
    pub(crate) fn override_bytes(&self) -> usize {
        self.override_bytes
    }

    pub(crate) fn put_tenant(&mut self, tenant: &Arc<Tenant>) -> Vec<Namespace> {
        let before = self.tenants.insert(tenant.name.clone(), tenant.clone());
        self.override_bytes += size_bytes(&tenant.overrides);
        self.override_bytes -= before.as_ref().map_or(0, |it| size_bytes(&it.overrides));
        if before.is_some_and(|before| before.overrides == tenant.overrides) {
            return Vec::new();
        }
        let heirs: Vec<_> = self.spaces_of(&tenant.name).iter().map(|it| it.0.clone()).collect();
        heirs.iter().for_each(|heir| self.change(heir, |space| space.inherit(&tenant.overrides)));
        heirs
    }

    pub(crate) fn remove_tenant(&mut self, name: &str) {
        self.override_bytes -= self.tenants.remove(name).map_or(0, |it| size_bytes(&it.overrides));
    }

    pub(crate) fn put_namespace(&mut self, namespace: &Namespace, id: u64, overrides: &Overrides) {
        let tenant = self.tenant(namespace.tenant()).cloned().unwrap_or_default();
        let space = Arc::make_mut(self.spaces.entry(namespace.clone()).or_default());
        self.override_bytes += size_bytes(overrides);
        self.override_bytes -= size_bytes(&space.overrides);
        (space.id, space.overrides) = (id, overrides.clone());
        space.inherit(&tenant.overrides);
    }

    pub(crate) fn remove_namespace(&mut self, namespace: &Namespace) {
        self.override_bytes -= self.space(namespace).map_or(0, |it| size_bytes(&it.overrides));
        self.change(namespace, |space| *space = Space::default());
        self.spaces.remove(namespace);
        self.linked.remove(namespace);
    }

    pub(crate) fn set_link(
        &mut self,
        namespace: &Namespace,
        name: &Arc<str>,
        link: Option<&Arc<Link>>,
    ) {
        self.change(namespace, |space| match link {
            Some(link) => drop(space.links.insert(name.clone(), link.clone())),
            None => drop(space.links.remove(name)),
        });
        match self.space(namespace).is_some_and(|space| !space.links.is_empty()) {
            true => drop(self.linked.insert(namespace.clone())),
            false => drop(self.linked.remove(namespace)),
        }
    }

    pub(crate) fn note_seeding(&mut self) {
        self.users_are_seeded = true;
    }

    pub(crate) fn change(&mut self, namespace: &Namespace, change: impl FnOnce(&mut Space)) {
        if let Some(space) = self.spaces.get_mut(namespace) {
            self.entry_bytes -= space.entry_bytes;
            self.schema_bytes -= space.registry.bytes();
            change(Arc::make_mut(space));
            self.schema_bytes += space.registry.bytes();
            self.entry_bytes += space.entry_bytes;
        }
    }

    /// Records that rebuild all but the namespaces.
    pub(crate) fn records(&self) -> impl Iterator<Item = Record> {
        let seeding = self.users_are_seeded.then_some(Record::UsersSeeded);
        self.tenants().cloned().map(Record::Tenant).chain(seeding)
    }
}
