//! DescribeUserScramCredentials and AlterUserScramCredentials (keys 50 and 51) manage the users of the
//! client's namespace. Whoever administers another names its users `tenant/namespace/user`.

use klamm_engine::AdminError;
use klamm_metadata::{
    AccessChange, Command, Credentials, Operation, Refusal, ScramCredential, ScramMechanism, User,
};
use klamm_protocol::StrBytes;
use klamm_protocol::messages::alter_user_scram_credentials_request::ScramCredentialUpsertion;
use klamm_protocol::messages::alter_user_scram_credentials_response::AlterUserScramCredentialsResult;
use klamm_protocol::messages::describe_user_scram_credentials_response::{
    CredentialInfo, DescribeUserScramCredentialsResult,
};
use klamm_protocol::messages::{
    AlterUserScramCredentialsRequest, AlterUserScramCredentialsResponse,
    DescribeUserScramCredentialsRequest, DescribeUserScramCredentialsResponse,
};
use klamm_security::{Resource, scram};

use super::Api;
use super::items::{unambiguous, wire_text};
use crate::context::Context;

pub(super) const DESCRIBE: Api =
    api!(DescribeUserScramCredentials, DescribeUserScramCredentialsRequest, 0..=0, describe);
pub(super) const ALTER: Api =
    api!(AlterUserScramCredentials, AlterUserScramCredentialsRequest, 0..=0, alter);

async fn describe(
    cx: &Context,
    request: DescribeUserScramCredentialsRequest,
) -> DescribeUserScramCredentialsResponse {
    let (response, asked) =
        (DescribeUserScramCredentialsResponse::default(), request.users.unwrap_or_default());
    if let Some((code, message)) = cx.denial(Operation::Describe, Resource::Namespace) {
        let nameless = DescribeUserScramCredentialsResult::default()
            .with_error_code(code)
            .with_error_message(message.clone());
        let results = vec![nameless; asked.len()];
        return response.with_error_code(code).with_error_message(message).with_results(results);
    }
    let image = cx.engine().image();
    if asked.is_empty() {
        let all = image.tenancy().space(cx.namespace()).into_iter().flat_map(|space| &space.users);
        let results =
            all.map(|(name, credentials)| described(cx, wire_text(name), Ok(credentials)));
        return response.with_results(results.collect());
    }
    let results = unambiguous(asked, |it| it.name.clone()).into_iter().map(|(asked, once)| {
        let user = named(cx, &asked.name);
        let found = once.map_err(|_| AdminError::UserNamedTwice).and_then(|()| {
            if user.home != *cx.namespace() {
                cx.engine().check_administers(cx.session(), &user.home)?;
            }
            Ok(image.tenancy().credentials(&user).ok_or(Refusal::UnknownCredential)?)
        });
        described(cx, asked.name, found)
    });
    response.with_results(results.collect())
}

fn described(
    cx: &Context,
    name: StrBytes,
    found: Result<&Credentials, AdminError>,
) -> DescribeUserScramCredentialsResult {
    let (code, message) = cx.admin_result(&found);
    let infos = found.into_iter().flatten().map(|(mechanism, credential)| {
        CredentialInfo::default()
            .with_mechanism(mechanism.code())
            .with_iterations(credential.iterations.cast_signed())
    });
    DescribeUserScramCredentialsResult::default()
        .with_user(name)
        .with_error_code(code)
        .with_error_message(message)
        .with_credential_infos(infos.collect())
}

async fn alter(
    cx: &Context,
    request: AlterUserScramCredentialsRequest,
) -> AlterUserScramCredentialsResponse {
    let allowed = cx.authorize(Operation::Alter, Resource::Namespace);
    let deletions = request.deletions.iter().map(|it| (&it.name, it.mechanism, None));
    let upsertions = request.upsertions.iter().map(|it| (&it.name, it.mechanism, Some(it)));
    let changes = unambiguous(deletions.chain(upsertions).collect(), |(name, ..)| *name);
    let commands = changes.iter().map(|&((name, mechanism, new), ref once)| {
        allowed?;
        once.clone().map_err(|_| AdminError::UserNamedTwice)?;
        let mechanism = ScramMechanism::from_code(mechanism).ok_or(AdminError::UnknownMechanism)?;
        let User { home, name } = named(cx, name);
        let changes = vec![(mechanism, new.map(|new| credential(mechanism, new)))];
        Ok(Command::ChangeAccess(home, AccessChange::User { name, changes }))
    });
    let commands = commands.collect();
    let results = cx.administer(commands, false).await;
    let answers = changes.into_iter().zip(results).map(|(((name, ..), _), result)| {
        let (code, message) = cx.admin_result(&result);
        AlterUserScramCredentialsResult::default()
            .with_user(name.clone())
            .with_error_code(code)
            .with_error_message(message)
    });
    AlterUserScramCredentialsResponse::default().with_results(answers.collect())
}

fn named(cx: &Context, name: &str) -> User {
    User::qualified(name).unwrap_or_else(|| User::new(cx.namespace(), name))
}

/// A negative count of iterations becomes one that is refused.
fn credential(mechanism: ScramMechanism, new: &ScramCredentialUpsertion) -> ScramCredential {
    scram::credential(mechanism, &new.salted_password, &new.salt, new.iterations.cast_unsigned())
}
