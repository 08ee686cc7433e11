//! DescribeClientQuotas and AlterClientQuotas (keys 48 and 49) manage the quotas of the client's
//! namespace.

use std::collections::{BTreeMap, HashSet};

use klamm_engine::AdminError;
use klamm_metadata::{
    AccessChange, Command, Operation, QuotaEntity, QuotaKind, QuotaName, Rate, Refusal,
};
use klamm_protocol::ErrorCode;
use klamm_protocol::messages::describe_client_quotas_request::ComponentData;
use klamm_protocol::messages::describe_client_quotas_response::{EntityData, EntryData, ValueData};
use klamm_protocol::messages::{
    AlterClientQuotasRequest, AlterClientQuotasResponse, DescribeClientQuotasRequest,
    DescribeClientQuotasResponse, alter_client_quotas_request, alter_client_quotas_response,
};
use klamm_security::Resource;

use super::Api;
use super::items::{unambiguous, wire_text};
use crate::context::Context;

pub(super) const DESCRIBE: Api =
    api!(DescribeClientQuotas, DescribeClientQuotasRequest, 0..=1, describe);
pub(super) const ALTER: Api = api!(AlterClientQuotas, AlterClientQuotasRequest, 0..=1, alter);

const BY_NAME: i8 = 0;
const BY_DEFAULT: i8 = 1;
const BY_TYPE: i8 = 2;
const ENTITY_RULE: &str = "A quota is for a user, a client-id or both, or else for an ip.";

async fn describe(
    cx: &Context,
    request: DescribeClientQuotasRequest,
) -> DescribeClientQuotasResponse {
    let response = DescribeClientQuotasResponse::default();
    let refusal = cx.denial(Operation::DescribeConfigs, Resource::Namespace).or_else(|| {
        let (error, message) = check_filter(&request.components).err()?;
        Some((cx.code(error), Some(message.into())))
    });
    if let Some((code, message)) = refusal {
        return response.with_error_code(code).with_error_message(message).with_entries(None);
    }
    let is_wanted = |entity: &QuotaEntity| {
        let parts = entity.parts();
        let is_met = |wanted: &ComponentData| {
            parts.iter().any(|(kind, name)| {
                *wanted.entity_type == **kind
                    && (wanted.match_type == BY_TYPE || wanted._match.as_deref() == name.as_deref())
            })
        };
        request.components.iter().all(is_met)
            && !(request.strict && parts.len() > request.components.len())
    };
    let image = cx.engine().image();
    let all = image.tenancy().space(cx.namespace()).into_iter().flat_map(|space| &space.quotas);
    let entries = all.filter(|(entity, _)| is_wanted(entity)).map(|(entity, quotas)| {
        let parts = entity.parts().into_iter().rev().map(|(kind, name)| {
            EntityData::default()
                .with_entity_type(kind.into())
                .with_entity_name(name.as_deref().map(wire_text))
        });
        let values = quotas.iter().map(|(kind, rate)| {
            ValueData::default().with_key(kind.name().into()).with_value(rate.0)
        });
        EntryData::default().with_entity(parts.collect()).with_values(values.collect())
    });
    response.with_entries(Some(entries.collect()))
}

fn check_filter(components: &[ComponentData]) -> Result<(), (ErrorCode, &'static str)> {
    let (invalid, mut seen) = (|message| Err((ErrorCode::InvalidRequest, message)), HashSet::new());
    for component in components {
        let kind = component.entity_type.as_str();
        if kind.is_empty() || !seen.insert(kind) {
            return invalid("Each part of a filter names another type of entity.");
        }
        if ![QuotaEntity::USER, QuotaEntity::CLIENT, QuotaEntity::IP].contains(&kind) {
            return Err((ErrorCode::UnsupportedVersion, ENTITY_RULE));
        }
        match (component.match_type, &component._match) {
            (BY_NAME, Some(_)) | (BY_DEFAULT | BY_TYPE, None) => {}
            _ => {
                return invalid(
                    "A filter's part has match type 0 and a name, or type 1 or 2 and none.",
                );
            }
        }
    }
    if seen.len() > 1 && seen.contains(QuotaEntity::IP) { invalid(ENTITY_RULE) } else { Ok(()) }
}

async fn alter(cx: &Context, request: AlterClientQuotasRequest) -> AlterClientQuotasResponse {
    let allowed = cx.authorize(Operation::AlterConfigs, Resource::Namespace);
    let entries = unambiguous(request.entries, parts);
    let commands = entries.iter().map(|(entry, once)| {
        allowed?;
        let change = once.clone().and_then(|()| convert(entry))?;
        Ok(Command::ChangeAccess(cx.namespace().clone(), change))
    });
    let commands = commands.collect();
    let results = cx.administer(commands, request.validate_only).await;
    let answers = entries.into_iter().zip(results).map(|((entry, _), result)| {
        let (code, message) = cx.admin_result(&result);
        let parts = parts(&entry).into_iter().map(|(kind, name)| {
            alter_client_quotas_response::EntityData::default()
                .with_entity_type(kind.into())
                .with_entity_name(name.as_deref().map(wire_text))
        });
        alter_client_quotas_response::EntryData::default()
            .with_error_code(code)
            .with_error_message(message)
            .with_entity(parts.collect())
    });
    AlterClientQuotasResponse::default().with_entries(answers.collect())
}

/// By type. Of a type that comes twice the last counts, as in Kafka.
fn parts(entry: &alter_client_quotas_request::EntryData) -> BTreeMap<String, QuotaName> {
    let parts = entry.entity.iter();
    parts
        .map(|it| (it.entity_type.to_string(), it.entity_name.as_deref().map(Into::into)))
        .collect()
}

fn convert(entry: &alter_client_quotas_request::EntryData) -> Result<AccessChange, AdminError> {
    let mut parts = parts(entry);
    let named =
        [QuotaEntity::USER, QuotaEntity::CLIENT, QuotaEntity::IP].map(|it| parts.remove(it));
    let entity = match (named, parts.is_empty()) {
        ([Some(user), None, None], true) => QuotaEntity::User(user),
        ([None, Some(client), None], true) => QuotaEntity::Client(client),
        ([Some(user), Some(client), None], true) => QuotaEntity::UsersClient(user, client),
        ([None, None, Some(address)], true) => QuotaEntity::Ip(address),
        _ => return Err(AdminError::Malformed(ENTITY_RULE)),
    };
    let mut changes = BTreeMap::new();
    for asked in &entry.ops {
        let Some(kind) = QuotaKind::ALL.into_iter().find(|kind| *asked.key == *kind.name()) else {
            if asked.remove {
                continue;
            }
            let known = QuotaKind::ALL.map(QuotaKind::name).join(", ");
            return Err(Refusal::InvalidEntry(format!("Klamm's quotas are {known}.")).into());
        };
        if changes.insert(kind, (!asked.remove).then_some(Rate(asked.value))).is_some() {
            return Err(AdminError::Malformed("The request names a quota more than once."));
        }
    }
    Ok(AccessChange::Quotas { entity, changes: changes.into_iter().collect() })
}
