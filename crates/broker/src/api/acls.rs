//! DescribeAcls, CreateAcls and DeleteAcls (keys 29 to 31) manage the ACLs of the client's namespace.

use klamm_engine::AdminError;
use klamm_metadata::{
    AccessChange, Acl, AclFilter, Command, Grant, Operation, Outcome, PatternKind, Permission,
    ResourceKind,
};
use klamm_protocol::messages::create_acls_request::AclCreation;
use klamm_protocol::messages::create_acls_response::AclCreationResult;
use klamm_protocol::messages::delete_acls_request::DeleteAclsFilter;
use klamm_protocol::messages::delete_acls_response::{
    DeleteAclsFilterResult, DeleteAclsMatchingAcl,
};
use klamm_protocol::messages::describe_acls_response::{AclDescription, DescribeAclsResource};
use klamm_protocol::messages::{
    CreateAclsRequest, CreateAclsResponse, DeleteAclsRequest, DeleteAclsResponse,
    DescribeAclsRequest, DescribeAclsResponse,
};
use klamm_protocol::{ErrorCode, StrBytes};
use klamm_security::Resource;

use super::Api;
use super::items::wire_text;
use crate::context::Context;

pub(super) const DESCRIBE: Api = api!(DescribeAcls, DescribeAclsRequest, 0..=3, describe);
pub(super) const CREATE: Api = api!(CreateAcls, CreateAclsRequest, 0..=3, create);
pub(super) const DELETE: Api = api!(DeleteAcls, DeleteAclsRequest, 0..=3, delete);

/// In a filter.
const ANY: i8 = 1;
const MATCH: i8 = 2;
/// A filter with no name is held against every ACL.
const MAX_NAMELESS_FILTERS: usize = 100;
const UNKNOWN_CODE: AdminError = AdminError::Malformed(
    "The resource type, pattern type, operation or permission is not one that Klamm knows.",
);

/// The code and the message, unless there is an authorizer and the client has the right.
fn refusal(cx: &Context, operation: Operation) -> Option<(i16, Option<StrBytes>)> {
    if !cx.engine().settings().access.has_authorizer {
        let message = "There are no ACLs while authorizer.class.name is unset.";
        return Some((cx.code(ErrorCode::SecurityDisabled), Some(message.into())));
    }
    cx.denial(operation, Resource::Namespace)
}

async fn describe(cx: &Context, request: DescribeAclsRequest) -> DescribeAclsResponse {
    let response = DescribeAclsResponse::default();
    if let Some((code, message)) = refusal(cx, Operation::Describe) {
        return response.with_error_code(code).with_error_message(message);
    }
    let asked = DeleteAclsFilter::default()
        .with_resource_type_filter(request.resource_type_filter)
        .with_resource_name_filter(request.resource_name_filter)
        .with_pattern_type_filter(request.pattern_type_filter)
        .with_principal_filter(request.principal_filter)
        .with_host_filter(request.host_filter)
        .with_operation(request.operation)
        .with_permission_type(request.permission_type);
    // No ACL has a code that is unknown here.
    let Some(filter) = filter(&asked) else { return response };
    let image = cx.engine().image();
    let space = image.tenancy().space(cx.namespace());
    let found: Vec<_> = space.iter().flat_map(|space| space.acls.matching(&filter)).collect();
    let same_resource =
        |a: &Acl, b: &Acl| (a.kind, a.pattern, &a.name) == (b.kind, b.pattern, &b.name);
    let resources = found.chunk_by(same_resource).map(|acls| {
        let grants = acls.iter().map(|Acl { grant, .. }| {
            AclDescription::default()
                .with_principal(wire_text(&grant.principal))
                .with_host(wire_text(&grant.host))
                .with_operation(grant.operation.code())
                .with_permission_type(grant.permission.code())
        });
        DescribeAclsResource::default()
            .with_resource_type(acls[0].kind.code())
            .with_resource_name(wire_text(&acls[0].name))
            .with_pattern_type(acls[0].pattern.code())
            .with_acls(grants.collect())
    });
    response.with_resources(resources.collect())
}

async fn create(cx: &Context, request: CreateAclsRequest) -> CreateAclsResponse {
    let creation = |asked| acl(asked).map(AccessChange::CreateAcl).ok_or(UNKNOWN_CODE);
    let results = change(cx, request.creations.iter().map(creation).collect()).await;
    let answers = results.into_iter().map(|result| match result {
        Ok(_) => AclCreationResult::default(),
        Err((code, message)) => {
            AclCreationResult::default().with_error_code(code).with_error_message(message)
        }
    });
    CreateAclsResponse::default().with_results(answers.collect())
}

async fn delete(cx: &Context, request: DeleteAclsRequest) -> DeleteAclsResponse {
    let mut nameless = 0;
    let deletion = |asked| {
        let filter = filter(asked).ok_or(UNKNOWN_CODE)?;
        nameless += usize::from(filter.name.is_none());
        if nameless > MAX_NAMELESS_FILTERS && filter.name.is_none() {
            return Err(AdminError::Malformed(
                "One request can have at most 100 filters with no name.",
            ));
        }
        Ok(AccessChange::DeleteAcls(filter))
    };
    let changes = request.filters.iter().map(deletion).collect();
    let answers = change(cx, changes).await.into_iter().map(|result| {
        let answer = DeleteAclsFilterResult::default().with_error_message(None);
        match result {
            Ok(Outcome::DeletedAcls(acls)) => {
                answer.with_matching_acls(acls.iter().map(deleted).collect())
            }
            Ok(_) => unreachable!("the controller names what it has deleted"),
            Err((code, message)) => answer.with_error_code(code).with_error_message(message),
        }
    });
    DeleteAclsResponse::default().with_filter_results(answers.collect())
}

async fn change(
    cx: &Context,
    changes: Vec<Result<AccessChange, AdminError>>,
) -> Vec<Result<Outcome, (i16, Option<StrBytes>)>> {
    if let Some(refusal) = refusal(cx, Operation::Alter) {
        return vec![Err(refusal); changes.len()];
    }
    let command = |change| Command::ChangeAccess(cx.namespace().clone(), change);
    let commands = changes.into_iter().map(|change| change.map(command)).collect();
    let results = cx.administer(commands, false).await.into_iter();
    results.map(|result| result.map_err(|error| cx.admin_result::<()>(&Err(error)))).collect()
}

fn acl(asked: &AclCreation) -> Option<Acl> {
    Some(Acl {
        kind: ResourceKind::from_code(asked.resource_type)?,
        pattern: PatternKind::from_code(asked.resource_pattern_type)?,
        name: asked.resource_name.as_str().into(),
        grant: Grant {
            principal: asked.principal.as_str().into(),
            host: asked.host.as_str().into(),
            operation: Operation::from_code(asked.operation)?,
            permission: Permission::from_code(asked.permission_type)?,
        },
    })
}

fn filter(asked: &DeleteAclsFilter) -> Option<AclFilter> {
    fn unless_any<T>(code: i8, read: fn(i8) -> Option<T>) -> Option<Option<T>> {
        if code == ANY { Some(None) } else { read(code).map(Some) }
    }
    let text = |text: &Option<StrBytes>| text.as_deref().map(Into::into);
    let covers = asked.pattern_type_filter == MATCH;
    Some(AclFilter {
        kind: unless_any(asked.resource_type_filter, ResourceKind::from_code)?,
        pattern: unless_any(
            if covers { ANY } else { asked.pattern_type_filter },
            PatternKind::from_code,
        )?,
        name: text(&asked.resource_name_filter),
        covers,
        principal: text(&asked.principal_filter),
        host: text(&asked.host_filter),
        operation: unless_any(asked.operation, Operation::from_code)?,
        permission: unless_any(asked.permission_type, Permission::from_code)?,
    })
}

fn deleted(Acl { kind, pattern, name, grant }: &Acl) -> DeleteAclsMatchingAcl {
    DeleteAclsMatchingAcl::default()
        .with_error_message(None)
        .with_resource_type(kind.code())
        .with_resource_name(wire_text(name))
        .with_pattern_type(pattern.code())
        .with_principal(wire_text(&grant.principal))
        .with_host(wire_text(&grant.host))
        .with_operation(grant.operation.code())
        .with_permission_type(grant.permission.code())
}
