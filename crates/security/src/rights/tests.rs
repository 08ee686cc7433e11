use klamm_metadata::Operation::*;
use klamm_metadata::*;

use super::*;
use crate::Login;

const HOME: &str = "public/default";

struct World {
    settings: AccessSettings,
    image: Image,
}

fn named(text: &str) -> Namespace {
    Namespace::parse(text).unwrap()
}

impl World {
    /// `root` is a super user, and `boss` administers the tenants `acme` and `public`.
    fn new() -> Self {
        let super_users = ["root".to_owned()].into();
        let settings = AccessSettings { has_authorizer: true, super_users, ..Default::default() };
        let mut world = Self { settings, image: Image::default() };
        for (name, admin) in [("acme", "boss"), ("rival", "other")] {
            let (name, admins) = (name.into(), [admin.into()].into());
            world.change(TenancyChange::CreateTenant(Tenant { name, admins, ..Tenant::default() }));
        }
        world.change(TenancyChange::SetAdmins {
            tenant: "public".into(),
            admins: ["boss".into()].into(),
        });
        ["acme/a", "acme/b", "rival/a"].into_iter().for_each(|name| world.create(name));
        world
    }

    fn run(&mut self, command: Command) {
        let records = klamm_metadata::decide(&self.image, command).unwrap().records;
        self.image.apply(self.image.version() + 1, &records);
    }

    fn change(&mut self, change: TenancyChange) {
        self.run(Command::ChangeTenancy(change));
    }

    fn create(&mut self, name: &str) {
        self.change(TenancyChange::CreateNamespace {
            namespace: named(name),
            overrides: Overrides::new(),
        });
    }

    /// A user that starts with '!' is denied, and `user@host` has a host. `name*` is a prefix.
    fn grant(&mut self, namespace: &str, user: &str, operation: Operation, resource: Resource<'_>) {
        let (kind, name) = resource.kind_and_name();
        let (pattern, name) = match name.strip_suffix('*').filter(|it| !it.is_empty()) {
            Some(prefix) => (PatternKind::Prefixed, prefix.into()),
            None => (PatternKind::Literal, name.into()),
        };
        let permission = if user.starts_with('!') { Permission::Deny } else { Permission::Allow };
        let (user, host) = user.split_once('@').unwrap_or((user, "*"));
        let principal = format!("User:{}", user.trim_start_matches('!')).into();
        let grant = Grant { principal, host: host.into(), operation, permission };
        let acl = Acl { kind, pattern, name, grant };
        self.run(Command::ChangeAccess(named(namespace), AccessChange::CreateAcl(acl)));
    }

    fn session(&self, login: &str, account: usize, bound: Option<&str>) -> Session {
        let login = Login::read(login, bound.map(named).as_ref()).unwrap();
        let checked = login.accounts()[account].clone();
        login.session(Some(checked), [10, 1, 2, 3].into(), self.image.tenancy()).unwrap()
    }

    fn own(&self, login: &str) -> Session {
        self.session(login, 0, None)
    }

    fn visitor(&self, login: &str) -> Session {
        self.session(login, 1, None)
    }

    fn rights<'a>(&'a self, session: &'a Session) -> Rights<'a> {
        Rights::new(&self.settings, self.image.tenancy().clone(), session)
    }

    fn may(&self, session: &Session, operation: Operation, topic: &str) -> bool {
        self.rights(session).allows(operation, Resource::Topic(topic))
    }

    fn reach(&self, session: &Session) -> Vec<&str> {
        let spaces = self.image.tenancy().spaces().map(|(name, _)| name);
        spaces.filter(|it| self.rights(session).may_enter(it)).map(Namespace::as_str).collect()
    }
}

#[test]
fn a_denial_beats_any_grant_and_takes_effect_on_an_open_session() {
    let mut world = World::new();
    let alice = world.own("alice");
    assert!(!world.may(&alice, Describe, "pay.eu"));

    world.grant(HOME, "alice", Write, Resource::Topic("pay*"));
    assert!(world.may(&alice, Write, "pay.eu") && world.may(&alice, Describe, "pay.eu"));
    assert!(!world.may(&alice, Read, "pay.eu") && !world.may(&alice, Write, "pa"));

    world.grant(HOME, "!*@10.2.0.0/16", All, Resource::Topic("*"));
    assert!(world.may(&alice, Write, "pay.eu"));
    world.grant(HOME, "!*@10.1.0.0/16", Write, Resource::Topic("*"));
    assert!(!world.may(&alice, Write, "pay.eu") && world.may(&alice, Describe, "pay.eu"));
    assert!(world.may(&world.own("root"), Write, "pay.eu"));
}

#[test]
fn what_no_acl_covers_is_open_only_on_request_and_makes_nobody_a_node() {
    let mut world = World::new();
    world.settings.allows_uncovered = true;
    world.grant(HOME, "bob", Read, Resource::Topic("secret*"));
    let alice = world.own("alice");

    assert!(world.may(&alice, Write, "open") && !world.may(&alice, Describe, "secrets"));
    assert!(!world.rights(&alice).is_named_as_node());
    world.grant(HOME, "alice", ClusterAction, Resource::Cluster);
    assert!(world.rights(&alice).is_named_as_node());
    assert!(!world.rights(&world.own("acme/a/alice")).is_named_as_node());
}

#[test]
fn an_idempotent_producer_needs_a_topic_that_is_not_denied() {
    let mut world = World::new();
    let alice = world.own("alice");
    world.grant(HOME, "alice", Read, Resource::Topic("*"));
    world.grant(HOME, "alice", Write, Resource::Topic("pay*"));
    world.grant(HOME, "!alice", Write, Resource::Topic("pay"));
    assert!(world.rights(&alice).may_write_some_topic());

    world.grant(HOME, "!alice", Write, Resource::Topic("p*"));
    assert!(!world.rights(&alice).may_write_some_topic());
}

#[test]
fn a_namespaces_own_user_has_nothing_outside_it_whatever_its_name_and_acls() {
    for has_authorizer in [true, false] {
        let mut world = World::new();
        world.settings.has_authorizer = has_authorizer;
        world.grant("acme/a", "*", All, Resource::Cluster);
        world.grant("acme/b", "root", All, Resource::Topic("*"));
        world.grant(HOME, "*", All, Resource::Cluster);

        for session in [world.own("acme/a/root"), world.own("acme/a/boss")] {
            let rights = world.rights(&session);
            assert!(
                rights.allows(Alter, Resource::Namespace)
                    && !rights.allows(Describe, Resource::Cluster)
            );
            assert!(!rights.administers_tenant("acme") && !rights.is_named_as_node());
            assert_eq!(world.may(&session, Read, "t"), !has_authorizer);
            assert_eq!(world.reach(&session), ["acme/a"]);
            assert!(session.moved_to(&named("acme/b"), world.image.tenancy()).is_none());
        }
    }
}

#[test]
fn rights_narrow_from_the_cluster_to_a_tenant_to_an_acl() {
    let mut world = World::new();
    world.grant(HOME, "operator", Alter, Resource::Cluster);
    world.grant("acme/b", "guest", Read, Resource::Topic("t"));
    world.grant("rival/a", "*", Read, Resource::Topic("t"));
    let [operator, boss, guest] = ["operator", "boss", "guest"].map(|name| world.own(name));

    assert_eq!(world.reach(&operator), ["acme/a", "acme/b", HOME, "rival/a"]);
    assert_eq!(world.reach(&boss), ["acme/a", "acme/b", HOME]);
    assert_eq!(world.reach(&guest), ["acme/b", HOME]);
    assert!(world.may(&world.visitor("acme/a/boss"), Delete, "t") && !world.may(&boss, Read, "t"));
    let rights = world.rights(&boss);
    assert!(
        rights.administers_namespace(&named("public/new"))
            && !rights.administers_namespace(&named(HOME))
    );
    assert!(!rights.administers_cluster() && !rights.administers_tenant("rival"));
    let visiting = world.visitor("acme/b/guest");
    assert!(world.may(&visiting, Read, "t") && !world.may(&visiting, Write, "t"));
}

#[test]
fn an_acl_for_a_namespaces_user_does_not_let_in_the_clusters_user_of_that_name() {
    let mut world = World::new();
    world.grant("acme/a", "alice", Read, Resource::Topic("t"));
    let visitor = world.visitor("acme/a/alice");
    assert!(world.may(&visitor, Read, "t"));

    let credential =
        ScramCredential { salt: vec![], stored_key: vec![], server_key: vec![], iterations: 4096 };
    let changes = vec![(ScramMechanism::Sha256, Some(credential))];
    world.run(Command::ChangeAccess(
        named("acme/a"),
        AccessChange::User { name: "alice".into(), changes },
    ));

    assert!(!world.rights(&visitor).is_admitted() && !world.may(&visitor, Read, "t"));
    assert!(world.may(&world.own("acme/a/alice"), Read, "t"));
}

#[test]
fn a_bound_listener_confines_even_a_super_user() {
    let world = World::new();
    let root = world.session("root", 1, Some("acme/a"));

    assert!(world.may(&root, Delete, "t") && !world.rights(&root).administers_cluster());
    assert_eq!(world.reach(&root), ["acme/a"]);
    assert!(Login::read("acme/b/root", Some(&named("acme/a"))).is_none());
}

#[test]
fn a_session_does_not_carry_over_to_a_new_namespace_of_the_same_name() {
    let mut world = World::new();
    world.settings.has_authorizer = false;
    let old = world.own("acme/a/alice");
    assert!(world.may(&old, Read, "t"));

    world.change(TenancyChange::DeleteNamespace { namespace: named("acme/a"), force: false });
    world.create("acme/a");

    assert!(!world.rights(&old).is_admitted() && !world.may(&old, Read, "t"));
    assert!(old.moved_to(&named("acme/a"), world.image.tenancy()).is_none());
}
