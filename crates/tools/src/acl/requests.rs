//! Kafka's three APIs for ACLs.

use std::collections::BTreeSet;

use klamm_client::{ClientError, Cluster, Connection, check};
use klamm_metadata::{Acl, AclFilter, Grant, Operation, PatternKind, Permission, ResourceKind};
use klamm_protocol::StrBytes;
use klamm_protocol::messages::create_acls_request::AclCreation;
use klamm_protocol::messages::delete_acls_request::DeleteAclsFilter;
use klamm_protocol::messages::{CreateAclsRequest, DeleteAclsRequest, DescribeAclsRequest};

const ANY: i8 = 1;
const COVERING: i8 = 2;
/// Version 0 knows no prefixes.
const FIRST_WITH_PATTERNS: i16 = 1;

pub(super) async fn create(cluster: &Cluster, acls: &BTreeSet<Acl>) -> Result<(), ClientError> {
    let creation = |Acl { kind, pattern, name, grant }: &Acl| {
        AclCreation::default()
            .with_resource_type(kind.code())
            .with_resource_name(text(name))
            .with_resource_pattern_type(pattern.code())
            .with_principal(text(&grant.principal))
            .with_host(text(&grant.host))
            .with_operation(grant.operation.code())
            .with_permission_type(grant.permission.code())
    };
    let request = CreateAclsRequest::default().with_creations(acls.iter().map(creation).collect());
    let connection = cluster.any().await?;
    let version = connection.version_within::<CreateAclsRequest>(FIRST_WITH_PATTERNS, i16::MAX)?;
    let results = connection.call_at(version, &request).await?.results;
    let mut results = results.iter();
    results.try_for_each(|it| check("cannot add an ACL", it.error_code, it.error_message.as_ref()))
}

/// Returns those that were there.
pub(super) async fn delete(
    cluster: &Cluster,
    filters: &[AclFilter],
) -> Result<BTreeSet<Acl>, ClientError> {
    let request = DeleteAclsRequest::default().with_filters(filters.iter().map(on_wire).collect());
    let connection = cluster.any().await?;
    let version = connection.version_within::<DeleteAclsRequest>(FIRST_WITH_PATTERNS, i16::MAX)?;
    let mut deleted = BTreeSet::new();
    for result in connection.call_at(version, &request).await?.filter_results {
        check("cannot remove ACLs", result.error_code, result.error_message.as_ref())?;
        for it in result.matching_acls {
            check("cannot remove an ACL", it.error_code, it.error_message.as_ref())?;
            let codes = [it.resource_type, it.pattern_type, it.operation, it.permission_type];
            deleted.insert(from_wire(codes, [&it.resource_name, &it.principal, &it.host])?);
        }
    }
    Ok(deleted)
}

pub(super) async fn describe(
    connection: &Connection,
    filters: &[AclFilter],
) -> Result<BTreeSet<Acl>, ClientError> {
    let version =
        connection.version_within::<DescribeAclsRequest>(FIRST_WITH_PATTERNS, i16::MAX)?;
    let mut found = BTreeSet::new();
    for filter in filters.iter().map(on_wire) {
        let request = DescribeAclsRequest::default()
            .with_resource_type_filter(filter.resource_type_filter)
            .with_resource_name_filter(filter.resource_name_filter)
            .with_pattern_type_filter(filter.pattern_type_filter)
            .with_principal_filter(filter.principal_filter)
            .with_host_filter(filter.host_filter)
            .with_operation(filter.operation)
            .with_permission_type(filter.permission_type);
        let reply = connection.call_at(version, &request).await?;
        check("cannot list ACLs", reply.error_code, reply.error_message.as_ref())?;
        for on in &reply.resources {
            for it in &on.acls {
                let codes = [on.resource_type, on.pattern_type, it.operation, it.permission_type];
                found.insert(from_wire(codes, [&on.resource_name, &it.principal, &it.host])?);
            }
        }
    }
    Ok(found)
}

fn on_wire(filter: &AclFilter) -> DeleteAclsFilter {
    let any_pattern = if filter.covers { COVERING } else { ANY };
    DeleteAclsFilter::default()
        .with_resource_type_filter(filter.kind.map_or(ANY, ResourceKind::code))
        .with_resource_name_filter(filter.name.as_deref().map(text))
        .with_pattern_type_filter(filter.pattern.map_or(any_pattern, PatternKind::code))
        .with_principal_filter(filter.principal.as_deref().map(text))
        .with_host_filter(filter.host.as_deref().map(text))
        .with_operation(filter.operation.map_or(ANY, Operation::code))
        .with_permission_type(filter.permission.map_or(ANY, Permission::code))
}

fn from_wire(codes: [i8; 4], texts: [&StrBytes; 3]) -> Result<Acl, ClientError> {
    let [name, principal, host] = texts.map(|text| (**text).into());
    let read = || {
        let (operation, permission) =
            (Operation::from_code(codes[2])?, Permission::from_code(codes[3])?);
        let (kind, pattern) =
            (ResourceKind::from_code(codes[0])?, PatternKind::from_code(codes[1])?);
        Some(Acl { kind, pattern, name, grant: Grant { principal, host, operation, permission } })
    };
    let cause = || format!("an ACL has a code that this release does not know: {codes:?}");
    read().ok_or_else(|| ClientError::BadReply { address: "the broker".into(), cause: cause() })
}

fn text(text: &str) -> StrBytes {
    text.to_owned().into()
}
