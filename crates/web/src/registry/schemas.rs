//! `/schemas`. To a user who may see none of a schema's subjects, it does not exist.

use std::sync::Arc;

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use klamm_metadata::SchemaId;
use klamm_schema::{Catalog, Draft, Fault, Found, Listed};
use serde_json::{Value, json};
use uuid::Uuid;

use super::call::CONTENT_TYPE;
use super::{Call, Failure, Json, Reply};

const MAX_LISTED_BYTES: usize = 128 << 20;

pub(super) async fn list(call: Call) -> Result<Response, Failure> {
    let (deleted, count) =
        (call.query.deleted, if call.query.latest_only { 1 } else { usize::MAX });
    let found: Vec<Found> = call
        .read(|catalog| {
            let (subjects, sees) = (catalog.registry.subjects(call.prefix()), call.sight());
            let versions = subjects.filter(|(name, _)| sees(name)).flat_map(|(name, _)| {
                let all = catalog.versions(name, deleted).into_iter().flatten();
                all.rev().take(count).collect::<Vec<_>>().into_iter().rev()
            });
            Ok(call.page(versions))
        })
        .await?;
    if found.iter().map(|it| it.schema.bytes()).sum::<usize>() > MAX_LISTED_BYTES {
        let why = format!("The list has over {} MiB: give a limit.", MAX_LISTED_BYTES >> 20);
        return Err(Failure::plain(StatusCode::UNPROCESSABLE_ENTITY, why));
    }
    let encode =
        move || Ok(Json(Vec::from_iter(found.into_iter().map(Listed::from))).into_response());
    Ok(call.engine.compare_schemas(encode).await?)
}

/// The id that the path names, by itself or by its GUID.
fn find(call: &Call, catalog: &Catalog) -> Result<SchemaId, Fault> {
    let (registry, sees) = (&catalog.registry, call.sight());
    let guid = call.path.guid.as_deref().and_then(|it| Uuid::parse_str(it).ok());
    let by_guid = guid.into_iter().flat_map(|guid| registry.ids_of(guid.into_bytes()));
    let by_id = call.path.id.as_deref().and_then(|id| id.parse().ok()).map(SchemaId);
    let is_seen = |id: &SchemaId| registry.uses(*id, "").any(|(subject, ..)| sees(subject));
    by_id.into_iter().chain(by_guid).find(is_seen).ok_or(Fault::UnknownSchema)
}

pub(super) async fn read(call: Call) -> Reply<Draft> {
    let read = call.consult(async |catalog| {
        let id = find(&call, &catalog)?;
        let stored = catalog.schema(id)?.clone();
        let draft = Draft::of(id, &stored);
        Ok(Draft { schema: call.text(catalog, stored).await?, ..draft })
    });
    read.await.map(Json)
}

pub(super) async fn ids(call: Call) -> Reply<Value> {
    let id = call.read(|catalog| find(&call, catalog)).await?;
    Ok(Json(json!([{"context": ".", "id": id}])))
}

pub(super) async fn text(call: Call) -> Result<impl IntoResponse, Failure> {
    Ok(bare_text(&read(call).await?.0))
}

pub(super) fn bare_text(draft: &Draft) -> impl IntoResponse + use<> {
    ([(header::CONTENT_TYPE, CONTENT_TYPE)], draft.schema.to_string())
}

async fn uses(call: &Call) -> Result<Vec<(Arc<str>, i32)>, Failure> {
    call.read(|catalog| {
        let (uses, sees) = (catalog.registry.uses(find(call, catalog)?, ""), call.sight());
        let uses =
            uses.filter(|(name, _, it)| sees(name) && (call.query.deleted || !it.is_deleted));
        Ok(uses.map(|(subject, number, _)| (subject.clone(), number)).collect())
    })
    .await
}

pub(super) async fn subjects(call: Call) -> Reply<Vec<Arc<str>>> {
    let mut subjects: Vec<_> = uses(&call).await?.into_iter().map(|it| it.0).collect();
    subjects.dedup();
    Ok(Json(call.page(subjects.into_iter())))
}

pub(super) async fn versions(call: Call) -> Reply<Vec<Value>> {
    let named = |(subject, version)| json!({"subject": subject, "version": version});
    Ok(Json(call.page(uses(&call).await?.into_iter().map(named))))
}
