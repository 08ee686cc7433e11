//! Turns the options of `klamm acl` into ACLs, and into filters for them.

use std::collections::BTreeSet;

use anyhow::{bail, ensure};
use clap::builder::NonEmptyStringValueParser;
use klamm_metadata::{Acl, AclFilter, Grant, Operation, PatternKind, Permission, ResourceKind};

const USER: &str = "User:";

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Resources")]
pub(super) struct Resources {
    /// A topic, or * for all; may be repeated
    #[arg(short, long, value_name = "NAME")]
    pub topic: Vec<String>,
    /// A group, or * for all; may be repeated
    #[arg(short, long, value_name = "NAME")]
    group: Vec<String>,
    /// A transactional id, or * for all; may be repeated
    #[arg(long, value_name = "NAME")]
    transactional_id: Vec<String>,
    /// The cluster or, in a namespace, that namespace
    #[arg(long)]
    cluster: bool,
}

#[derive(Debug, clap::Args)]
pub(super) struct Rule {
    /// NAME, TENANT/NAMESPACE/NAME, or * for everybody
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    pub user: String,
    /// Operations, such as read,write or all
    #[arg(short, long, value_name = "NAME", value_delimiter = ',', value_parser = operation)]
    operation: Vec<Operation>,
    /// What a producer needs: to write, describe and create topics, and to use transactional ids
    #[arg(long, conflicts_with = "deny")]
    producer: bool,
    /// What a consumer needs: to read and describe topics, and to read groups
    #[arg(long, conflicts_with = "deny")]
    consumer: bool,
    /// Deny, rather than allow. A denial outranks all that is allowed
    #[arg(long)]
    deny: bool,
    /// The client's IP address, or its network as ADDRESS/BITS
    #[arg(long, value_name = "ADDRESS", value_parser = host)]
    host: Option<String>,
    /// The names are prefixes
    #[arg(long)]
    prefixed: bool,
    #[command(flatten)]
    pub resources: Resources,
}

impl Resources {
    fn named(&self) -> Vec<(ResourceKind, &str)> {
        let lists = [
            (ResourceKind::Topic, &self.topic),
            (ResourceKind::Group, &self.group),
            (ResourceKind::TransactionalId, &self.transactional_id),
        ];
        let named =
            lists.into_iter().flat_map(|(kind, all)| all.iter().map(move |it| (kind, &**it)));
        named.chain(self.cluster.then_some((ResourceKind::Cluster, Acl::CLUSTER))).collect()
    }

    /// For the ACLs that bear on them, by wildcard and prefix too.
    pub(super) fn covering(&self, user: Option<&str>) -> Vec<AclFilter> {
        let any =
            AclFilter { principal: user.map(|it| principal(it).into()), ..AclFilter::default() };
        let one = |(kind, name): (_, &str)| AclFilter {
            kind: Some(kind),
            name: Some(name.into()),
            covers: true,
            ..any.clone()
        };
        let filters: Vec<_> = self.named().into_iter().map(one).collect();
        if filters.is_empty() { vec![any] } else { filters }
    }
}

impl Rule {
    pub(super) fn acls(&self) -> anyhow::Result<BTreeSet<Acl>> {
        let resources = self.checked_resources()?;
        ensure!(self.names_operations(), "pass --operation, --producer or --consumer");
        let has = |wanted| resources.iter().any(|(kind, _)| *kind == wanted);
        ensure!(has(ResourceKind::Topic) || !self.producer, "--producer needs a --topic");
        ensure!(
            has(ResourceKind::Topic) && has(ResourceKind::Group) || !self.consumer,
            "--consumer needs a --topic and a --group"
        );
        let mut acls = BTreeSet::new();
        for (kind, name) in resources {
            for operation in self.operations_on(kind)? {
                let grant = Grant {
                    principal: principal(&self.user).into(),
                    host: self.host.as_deref().unwrap_or(Acl::WILDCARD).into(),
                    operation,
                    permission: self.permission(),
                };
                acls.insert(Acl { kind, pattern: self.pattern(kind), name: name.into(), grant });
            }
        }
        Ok(acls)
    }

    /// Without operations or a host, any match. Denials match only under `--deny`, since to remove
    /// one widens a user's rights.
    pub(super) fn filters(&self, all_resources: bool) -> anyhow::Result<Vec<AclFilter>> {
        let any = AclFilter {
            principal: Some(principal(&self.user).into()),
            host: self.host.as_deref().map(Into::into),
            permission: Some(self.permission()),
            ..AclFilter::default()
        };
        if all_resources {
            return Ok(vec![any]);
        }
        let mut filters = Vec::new();
        for (kind, name) in self.checked_resources()? {
            let (name, pattern) = (Some(name.into()), Some(self.pattern(kind)));
            let whole = AclFilter { kind: Some(kind), name, pattern, ..any.clone() };
            if self.names_operations() {
                let one = |operation| AclFilter { operation: Some(operation), ..whole.clone() };
                filters.extend(self.operations_on(kind)?.into_iter().map(one));
            } else {
                filters.push(whole);
            }
        }
        Ok(filters)
    }

    fn checked_resources(&self) -> anyhow::Result<Vec<(ResourceKind, &str)>> {
        let resources = self.resources.named();
        ensure!(!resources.is_empty(), "pass --topic, --group, --transactional-id or --cluster");
        // A broker takes both, and they cover nothing.
        for (kind, name) in &resources {
            ensure!(
                !self.prefixed || *name != Acl::WILDCARD,
                "* is no prefix: leave out --prefixed"
            );
            ensure!(
                *kind != ResourceKind::Topic || *name == Acl::WILDCARD || !name.contains('*'),
                "no topic is named {name:?}: for a prefix, leave out the * and pass --prefixed"
            );
        }
        Ok(resources)
    }

    fn names_operations(&self) -> bool {
        self.producer || self.consumer || !self.operation.is_empty()
    }

    fn operations_on(&self, kind: ResourceKind) -> anyhow::Result<Vec<Operation>> {
        use Operation::*;
        let (producer, consumer): (&[_], &[_]) = match kind {
            ResourceKind::Topic => (&[Write, Describe, Create], &[Read, Describe]),
            ResourceKind::Group => (&[], &[Read]),
            ResourceKind::TransactionalId => (&[Write, Describe], &[]),
            _ => (&[], &[]),
        };
        let possible = kind.operations();
        if let Some(odd) = self.operation.iter().find(|it| **it != All && !possible.contains(it)) {
            bail!("a {kind:?} has no operation {odd:?}; it has {possible:?}");
        }
        let roles = [(self.producer, producer), (self.consumer, consumer)];
        let of_roles = roles.into_iter().filter(|role| role.0).flat_map(|role| role.1);
        let operations: Vec<_> = self.operation.iter().chain(of_roles).copied().collect();
        ensure!(!operations.is_empty(), "that role needs nothing of a {kind:?}: pass --operation");
        Ok(operations)
    }

    fn pattern(&self, kind: ResourceKind) -> PatternKind {
        match self.prefixed && kind != ResourceKind::Cluster {
            true => PatternKind::Prefixed,
            false => PatternKind::Literal,
        }
    }

    fn permission(&self) -> Permission {
        if self.deny { Permission::Deny } else { Permission::Allow }
    }
}

/// Takes Kafka's spelling, `User:alice`, too.
pub(super) fn plain_user(text: &str) -> &str {
    match text.split_at_checked(USER.len()) {
        Some((kind, name)) if kind.eq_ignore_ascii_case(USER) => name,
        _ => text,
    }
}

fn principal(user: &str) -> String {
    format!("{USER}{user}")
}

/// Takes `DescribeConfigs`, `describe-configs` and `DESCRIBE_CONFIGS` alike.
fn operation(text: &str) -> Result<Operation, String> {
    let letters = text.trim().replace(['-', '_'], "");
    let found = Operation::ALL.iter().find(|it| format!("{it:?}").eq_ignore_ascii_case(&letters));
    found.copied().ok_or_else(|| format!("the operations are {:?}", Operation::ALL))
}

/// A broker takes a host's name too, and it matches nobody.
fn host(text: &str) -> Result<String, &'static str> {
    let address = text.split_once('/').map_or(text, |(address, _)| address);
    let is_valid = text == Acl::WILDCARD || address.parse::<std::net::IpAddr>().is_ok();
    is_valid.then(|| text.to_owned()).ok_or("write an IP address, such as 10.0.0.7 or 10.0.0.0/8")
}
