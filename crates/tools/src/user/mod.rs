//! `klamm user` manages SCRAM credentials, with Kafka's APIs.

mod password;

use std::collections::BTreeMap;

use anyhow::ensure;
use klamm_client::{ClientError, Cluster, Connection, check};
use klamm_metadata::ScramMechanism;
use klamm_protocol::ErrorCode;
use klamm_protocol::messages::alter_user_scram_credentials_request::{
    ScramCredentialDeletion, ScramCredentialUpsertion,
};
use klamm_protocol::messages::describe_user_scram_credentials_request::UserName;
use klamm_protocol::messages::{
    AlterUserScramCredentialsRequest, DescribeUserScramCredentialsRequest,
};
use klamm_security::scram;
use serde::{Serialize, Serializer};
use serde_json::json;

use crate::connect::Connect;
use crate::output::{Output, joined, printable, table};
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
    /// Create a user, with a password that is typed or piped in
    Create {
        #[command(flatten)]
        account: Account,
        /// Succeed, and keep the old password, if the user exists already
        #[arg(long)]
        if_not_exists: bool,
    },
    /// List users
    List,
    /// Replace a user's password with one that is typed or piped in
    SetPassword(Account),
    /// Delete a user. Its ACLs stay
    Delete {
        /// NAME, or TENANT/NAMESPACE/NAME
        user: String,
        /// Succeed if there is no such user
        #[arg(long)]
        if_exists: bool,
    },
}

#[derive(Debug, clap::Args)]
struct Account {
    /// NAME, or TENANT/NAMESPACE/NAME
    user: String,
    /// Store the password for SCRAM-SHA-256 or SCRAM-SHA-512 alone [default: both]
    #[arg(long, value_parser = mechanism)]
    mechanism: Option<ScramMechanism>,
    /// How many rounds of hashing the password takes
    #[arg(long, value_name = "COUNT", default_value_t = scram::DEFAULT_ITERATIONS)]
    #[arg(value_parser = clap::value_parser!(u32).range(4096..=16_384))]
    iterations: u32,
}

fn mechanism(text: &str) -> Result<ScramMechanism, &'static str> {
    let found = ScramMechanism::ALL.into_iter().find(|it| it.name().eq_ignore_ascii_case(text));
    found.ok_or("the mechanisms are SCRAM-SHA-256 and SCRAM-SHA-512")
}

/// Each with its count of iterations.
type Credentials = BTreeMap<ScramMechanism, i32>;

#[derive(Serialize)]
struct User {
    user: String,
    #[serde(serialize_with = "by_name")]
    mechanisms: Credentials,
}

fn by_name<S: Serializer>(credentials: &Credentials, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(credentials.iter().map(|(mechanism, count)| (mechanism.name(), count)))
}

pub(crate) async fn run(Args { mut action, output, mut connect }: Args) -> anyhow::Result<()> {
    match &mut action {
        Action::Create { account: Account { user, .. }, .. }
        | Action::SetPassword(Account { user, .. })
        | Action::Delete { user, .. } => connect.enter_for_user(user)?,
        Action::List => {}
    }
    let cluster = &connect.cluster().await?;
    let stored = async |user: &str| {
        cluster.retry(|| async { credentials(&*cluster.any().await?, user).await }).await
    };
    match action {
        Action::Create { account, if_not_exists } => {
            let (user, created) = (&account.user, stored(&account.user).await?.is_empty());
            ensure!(created || if_not_exists, "user {user:?} exists already");
            if created {
                replace(cluster, user, Credentials::new(), Some(&account)).await?;
            }
            output.print(&json!({"user": user, "created": created}), |_| match created {
                true => format!("Created user {}.", printable(user)),
                false => format!("User {} exists already.", printable(user)),
            })
        }
        Action::List => {
            let all = cluster.retry(|| async { describe(&*cluster.any().await?, None).await });
            output.print(&all.await?, |users| render(users))
        }
        Action::SetPassword(account) => {
            let (user, old) = (&account.user, stored(&account.user).await?);
            ensure!(!old.is_empty(), "user {user:?} does not exist");
            replace(cluster, user, old, Some(&account)).await?;
            output.print(&json!({"user": user, "altered": true}), |_| {
                format!("Changed the password of {}.", printable(user))
            })
        }
        Action::Delete { user, if_exists } => {
            let old = stored(&user).await?;
            let deleted = !old.is_empty();
            ensure!(deleted || if_exists, "user {user:?} does not exist");
            replace(cluster, &user, old, None).await?;
            output.print(&json!({"user": user, "deleted": deleted}), |_| match deleted {
                true => format!("Deleted user {}.", printable(&user)),
                false => format!("There is no user {}.", printable(&user)),
            })
        }
    }
}

/// An old credential that is not replaced is deleted, or the old password would go on working.
async fn replace(
    cluster: &Cluster,
    user: &str,
    old: Credentials,
    new: Option<&Account>,
) -> anyhow::Result<()> {
    let (mut wanted, mut requests) = (Credentials::new(), Vec::new());
    if let Some(Account { mechanism: only, iterations, .. }) = new {
        let password = password::read()?;
        for mechanism in
            ScramMechanism::ALL.into_iter().filter(|it| only.is_none_or(|only| only == *it))
        {
            let salt = scram::new_salt();
            let salted = scram::salted_password(mechanism, &password, &salt, *iterations);
            let upsertion = ScramCredentialUpsertion::default()
                .with_name(user.to_owned().into())
                .with_mechanism(mechanism.code())
                .with_iterations(iterations.cast_signed())
                .with_salt(salt.into())
                .with_salted_password(salted.into());
            wanted.insert(mechanism, upsertion.iterations);
            requests
                .push(AlterUserScramCredentialsRequest::default().with_upsertions(vec![upsertion]));
        }
    }
    for mechanism in old.into_keys().filter(|it| !wanted.contains_key(it)) {
        let deletion = ScramCredentialDeletion::default()
            .with_name(user.to_owned().into())
            .with_mechanism(mechanism.code());
        requests.push(AlterUserScramCredentialsRequest::default().with_deletions(vec![deletion]));
    }
    // Kafka takes one change to a user at a time.
    for request in &requests {
        cluster.retry(|| alter(cluster, user, request)).await?;
    }
    let shows_change =
        async |id| Ok(credentials(&*cluster.broker(id).await?, user).await? == wanted);
    await_spread(cluster, shows_change).await;
    Ok(())
}

async fn alter(
    cluster: &Cluster,
    user: &str,
    request: &AlterUserScramCredentialsRequest,
) -> Result<(), ClientError> {
    // Not a new connection: the password that is being changed may be this command's own.
    let connection = cluster.any().await?;
    let result = connection.only(connection.call(request).await?.results)?;
    // A retried deletion hears this if only the answer to the first was lost.
    if result.error_code == ErrorCode::ResourceNotFound.code() {
        return Ok(());
    }
    check(format!("cannot change user {user:?}"), result.error_code, result.error_message.as_ref())
}

async fn credentials(connection: &Connection, user: &str) -> Result<Credentials, ClientError> {
    Ok(describe(connection, Some(user)).await?.pop().map(|it| it.mechanisms).unwrap_or_default())
}

async fn describe(connection: &Connection, only: Option<&str>) -> Result<Vec<User>, ClientError> {
    // Empty means all, as null does. Kafka never answers a null that it refuses.
    let names = only.map(|name| UserName::default().with_name(name.to_owned().into()));
    let request = DescribeUserScramCredentialsRequest::default()
        .with_users(Some(names.into_iter().collect()));
    let reply = connection.call(&request).await?;
    check("cannot look up users", reply.error_code, reply.error_message.as_ref())?;
    let mut users = Vec::new();
    for found in
        reply.results.iter().filter(|it| it.error_code != ErrorCode::ResourceNotFound.code())
    {
        let user = found.user.to_string();
        check(format_args!("user {user:?}"), found.error_code, found.error_message.as_ref())?;
        let mechanisms = found
            .credential_infos
            .iter()
            .filter_map(|info| Some((ScramMechanism::from_code(info.mechanism)?, info.iterations)));
        users.push(User { user, mechanisms: mechanisms.collect() });
    }
    users.sort_by(|a, b| a.user.cmp(&b.user));
    Ok(users)
}

fn render(users: &[User]) -> String {
    let row = |User { user, mechanisms }: &User| {
        let names: Vec<_> = mechanisms.keys().map(|it| it.name()).collect();
        [user.clone(), joined(&names), joined(&mechanisms.values().collect::<Vec<_>>())]
    };
    table(["USER", "MECHANISMS", "ITERATIONS"], users.iter().map(row))
}
