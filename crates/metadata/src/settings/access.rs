//! The settings of the authorizer, of the audit log, and of the limits on connections.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;

use super::broker_keys::UNLIMITED;
use super::sources::Checked;
use super::{Kind, Layers, Setting, SettingError, split_list};
use crate::User;

const AUTHORIZER: &str = "authorizer.class.name";
const SUPER_USERS: &str = "super.users";
/// All of Kafka's own. They decide alike.
const AUTHORIZERS: [&str; 3] = [
    "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "kafka.security.authorizer.AclAuthorizer",
    "kafka.security.auth.SimpleAclAuthorizer",
];

#[rustfmt::skip]
pub(super) const KEYS: &[Setting] = &[
    Setting::new(AUTHORIZER, Kind::Text, "",
        "org.apache.kafka.metadata.authorizer.StandardAuthorizer, or one of Kafka's older two, turns ACLs on."),
    Setting::new(SUPER_USERS, Kind::Text, "",
        "The users of the cluster who may do everything, as User:a;User:b."),
    Setting::new("allow.everyone.if.no.acl.found", Kind::Bool, "false",
        "Opens a resource that no ACL covers to all in its namespace."),
    Setting::new("klamm.audit.dir", Kind::Text, "audit",
        "The folder of the audit log; within log.dirs unless absolute. Empty turns it off."),
    Setting::new("klamm.audit.file.bytes", Kind::long(1024), "67108864",
        "The size at which a file of the audit log is rotated. Four older ones are kept."),
    Setting::new("max.connections.per.ip", Kind::int(0), UNLIMITED,
        "The most connections from one address.").dynamic(),
    Setting::new("max.connections.per.ip.overrides", Kind::AddressCounts, "",
        "Addresses that have a limit of their own.").dynamic(),
    Setting::new("max.connection.creation.rate", Kind::int(1), UNLIMITED,
        "The most connections that are accepted in a second. Others wait.").dynamic(),
];

#[derive(Clone, Debug, Default)]
pub struct AccessSettings {
    pub has_authorizer: bool,
    /// Names of the cluster's users.
    pub super_users: BTreeSet<String>,
    pub allows_uncovered: bool,
    /// Within the data directory, unless it is absolute.
    pub audit_dir: Option<PathBuf>,
    pub audit_file_bytes: u64,
}

impl AccessSettings {
    pub(super) fn load(settings: &Checked) -> Result<Self, SettingError> {
        let authorizer = settings.text(AUTHORIZER);
        if !authorizer.is_empty() && !AUTHORIZERS.contains(&authorizer) {
            let reason =
                format!("Klamm loads no classes; name {}, or leave it unset", AUTHORIZERS[0]);
            return Err(settings.error(AUTHORIZER, reason));
        }
        let principals = settings.text(SUPER_USERS).split(';').map(str::trim);
        let name = |principal: &str| {
            let name = principal.strip_prefix("User:").filter(|it| User::qualified(it).is_none());
            name.map(str::to_owned).ok_or_else(|| {
                let reason = format!("{principal:?} is not User:name, with a user of the cluster");
                settings.error(SUPER_USERS, reason)
            })
        };
        let audit_dir = Some(settings.text("klamm.audit.dir")).filter(|dir| !dir.is_empty());
        Ok(Self {
            has_authorizer: !authorizer.is_empty(),
            super_users: principals
                .filter(|it| !it.is_empty())
                .map(name)
                .collect::<Result<_, _>>()?,
            allows_uncovered: settings.get("allow.everyone.if.no.acl.found"),
            audit_dir: audit_dir.map(Into::into),
            audit_file_bytes: settings.get("klamm.audit.file.bytes"),
        })
    }
}

#[derive(Clone, Debug)]
pub struct ConnectionLimits {
    pub total: usize,
    /// `None` is no limit.
    pub per_second: Option<u32>,
    per_address: usize,
    exceptions: Arc<HashMap<IpAddr, usize>>,
}

impl ConnectionLimits {
    pub fn resolve(layers: Layers<'_>) -> Self {
        let exceptions: String = layers.broker_value("max.connections.per.ip.overrides");
        let per_second = layers.broker_value("max.connection.creation.rate");
        Self {
            total: layers.broker_value("max.connections"),
            per_second: Some(per_second).filter(|&rate| rate < i32::MAX as u32),
            per_address: layers.broker_value("max.connections.per.ip"),
            exceptions: Arc::new(split_list(&exceptions).filter_map(address_count).collect()),
        }
    }

    pub fn of_address(&self, address: IpAddr) -> usize {
        *self.exceptions.get(&address).unwrap_or(&self.per_address)
    }
}

pub(super) fn address_count(item: &str) -> Option<(IpAddr, usize)> {
    let (address, count) = item.rsplit_once(':')?;
    let address: IpAddr = address.trim().trim_matches(['[', ']']).parse().ok()?;
    Some((address.to_canonical(), count.trim().parse().ok()?))
}
