//! `klamm acl`.

mod requests;
mod rule;

use std::collections::BTreeSet;

use klamm_client::Cluster;
use klamm_metadata::{Acl, AclFilter};
use serde_json::json;

use self::rule::{Resources, Rule, plain_user};
use crate::connect::Connect;
use crate::output::{Output, table};
use crate::spread::await_spread;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connect: Connect,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Allow or deny a user operations on resources
    Add(Rule),
    /// List ACLs: all, a user's, or those that bear on some resources
    List {
        user: Option<String>,
        #[command(flatten)]
        resources: Resources,
    },
    /// Take back what `add` did. With no operation, remove all of the user's on those resources
    Remove {
        /// On every resource
        #[arg(long, conflicts_with_all = ["topic", "group", "transactional_id", "cluster"])]
        #[arg(conflicts_with_all = ["operation", "producer", "consumer", "prefixed"])]
        all: bool,
        /// Succeed if there is no such ACL
        #[arg(long)]
        if_exists: bool,
        #[command(flatten)]
        rule: Rule,
    },
}

pub(crate) async fn run(Args { mut action, output, mut connect }: Args) -> anyhow::Result<()> {
    let (user, resources) = match &mut action {
        Action::Add(rule) | Action::Remove { rule, .. } => {
            (Some(&mut rule.user), &mut rule.resources)
        }
        Action::List { user, resources } => (user.as_mut(), resources),
    };
    if let Some(user) = user {
        *user = plain_user(user).to_owned();
        connect.enter_for_user(user)?;
    }
    connect.enter_for_topics(&mut resources.topic)?;

    let acls = match action {
        Action::Add(rule) => {
            let (acls, filters) = (rule.acls()?, rule.filters(false)?);
            let cluster = &connect.cluster().await?;
            cluster.retry(|| requests::create(cluster, &acls)).await?;
            await_acls(cluster, &filters, |found| found.is_superset(&acls)).await;
            acls
        }
        Action::List { user, resources } => {
            let (filters, cluster) =
                (resources.covering(user.as_deref()), connect.cluster().await?);
            let list = || async { requests::describe(&*cluster.any().await?, &filters).await };
            cluster.retry(list).await?
        }
        Action::Remove { all, if_exists, rule } => {
            let (filters, cluster) = (rule.filters(all)?, &connect.cluster().await?);
            let removed = cluster.retry(|| requests::delete(cluster, &filters)).await?;
            anyhow::ensure!(
                if_exists || !removed.is_empty(),
                "there is no such ACL; `klamm acl list` shows those that there are"
            );
            await_acls(cluster, &filters, |found| found.is_disjoint(&removed)).await;
            removed
        }
    };
    print(output, &acls)
}

async fn await_acls(
    cluster: &Cluster,
    filters: &[AclFilter],
    shows_change: impl Fn(BTreeSet<Acl>) -> bool,
) {
    let ask = async |id| requests::describe(&*cluster.broker(id).await?, filters).await;
    await_spread(cluster, async |id| ask(id).await.map(&shows_change)).await;
}

fn print(output: Output, acls: &BTreeSet<Acl>) -> anyhow::Result<()> {
    let object = |Acl { kind, pattern, name, grant }: &Acl| {
        json!({
            "principal": grant.principal,
            "permission": grant.permission,
            "operation": grant.operation,
            "resource": kind,
            "name": name,
            "pattern": pattern,
            "host": grant.host,
        })
    };
    output.print(&acls.iter().map(object).collect::<Vec<_>>(), |objects| {
        let keys = ["principal", "permission", "operation", "resource", "name", "pattern", "host"];
        let row =
            |it: &serde_json::Value| keys.map(|key| it[key].as_str().unwrap_or("").to_owned());
        table(keys.map(str::to_uppercase).each_ref().map(String::as_str), objects.iter().map(row))
    })
}
