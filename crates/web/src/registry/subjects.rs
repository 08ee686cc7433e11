//! `/subjects` and `/compatibility`.

use std::sync::Arc;

use axum::extract::Query;
use axum::response::IntoResponse;
use klamm_engine::SchemaError;
use klamm_metadata::Operation::{Delete, Describe, Write};
use klamm_metadata::SchemaId;
use klamm_schema::{Catalog, Draft, Found, Listed, Pick};
use serde_json::{Value, json};

use super::schemas::bare_text;
use super::{Call, Failure, Json, Reply};

pub(super) async fn list(call: Call) -> Reply<Vec<Arc<str>>> {
    let list = call.read(|catalog| {
        let (query, sees) = (&call.query, call.sight());
        let is_listed = |name: &&Arc<str>| match catalog.versions(name, false) {
            _ if !sees(name) => false,
            Ok(_) => !query.deleted_only,
            Err(_) => query.deleted || query.deleted_only,
        };
        let names = catalog.registry.subjects(call.prefix()).map(|(name, _)| name);
        Ok(call.page(names.filter(is_listed).cloned()))
    });
    list.await.map(Json)
}

pub(super) async fn versions(call: Call) -> Reply<Vec<i32>> {
    let (subject, query) = (call.subject(Describe)?, &call.query);
    let list = call.read(|catalog| {
        let all = catalog.versions(&subject, query.deleted || query.deleted_only)?;
        let wanted = all.filter(|it| it.version.is_deleted || !query.deleted_only);
        Ok(call.page(wanted.map(|it| it.number)))
    });
    list.await.map(Json)
}

/// A deserializer asks for the references of its topic's schema by subject and version.
pub(super) async fn version(call: Call) -> Reply<Listed> {
    let (subject, pick) = (call.path.subject.clone().unwrap_or_default(), call.pick()?);
    let is_needed = match pick {
        Pick::Number(number) if !call.sight()(&subject) => {
            call.read(|catalog| Ok(catalog.is_needed_by(&subject, number, call.sight()))).await?
        }
        _ => false,
    };
    if !is_needed {
        call.subject(Describe)?;
    }
    let read = call.consult(async |catalog| {
        listed(&call, catalog.version(&subject, pick, call.query.deleted)?, catalog).await
    });
    read.await.map(Json)
}

async fn listed(call: &Call, found: Found, catalog: Catalog) -> Result<Listed, SchemaError> {
    let mut listed = Listed::from(found.clone());
    listed.draft.schema = call.text(catalog, found.schema).await?;
    Ok(listed)
}

/// The query has a `key` and a `value` for each property.
pub(super) async fn by_metadata(
    call: Call,
    Query(query): Query<Vec<(String, String)>>,
) -> Reply<Listed> {
    let (subject, deleted) = (call.subject(Describe)?, call.query.deleted);
    let all = |name| query.iter().filter(move |it| it.0 == name).map(|it| it.1.clone());
    let wanted: Vec<_> = all("key").zip(all("value")).collect();
    let read = call.consult(async |catalog| {
        let searched = catalog.clone();
        let search = move || searched.latest_with(&subject, &wanted, deleted);
        listed(&call, call.engine.compare_schemas(search).await?, catalog).await
    });
    read.await.map(Json)
}

pub(super) async fn text(call: Call) -> Result<impl IntoResponse, Failure> {
    Ok(bare_text(&version(call).await?.0.draft))
}

pub(super) async fn referrers(call: Call) -> Reply<Vec<SchemaId>> {
    let (subject, pick) = (call.subject(Describe)?, call.pick()?);
    let list = call.read(|catalog| {
        Ok(call.page(catalog.referrers(&catalog.version(&subject, pick, false)?, false)))
    });
    list.await.map(Json)
}

pub(super) async fn look_up(call: Call, Json(draft): Json<Draft>) -> Reply<Listed> {
    let (subject, deleted) = (call.subject(Describe)?, call.query.deleted);
    call.check_references(&draft)?;
    let read = call.consult(async |catalog| {
        let searched = catalog.clone();
        let search = move || searched.look_up(&subject, &draft, deleted);
        listed(&call, call.engine.compare_schemas(search).await?, catalog).await
    });
    read.await.map(Json)
}

pub(super) async fn register(call: Call, Json(draft): Json<Draft>) -> Reply<Listed> {
    let subject = call.subject(Write)?;
    call.check_references(&draft)?;
    Ok(Json(call.change(move |catalog| catalog.register(&subject, &draft)).await?.into()))
}

pub(super) async fn compatibility(call: Call, Json(draft): Json<Draft>) -> Reply<Value> {
    let subject = call.subject(Describe)?;
    let after = call.path.version.as_deref().map(str::parse).transpose()?;
    call.check_references(&draft)?;
    let objections = call.consult(async |catalog| {
        call.engine.compare_schemas(move || catalog.objections(&subject, after, &draft)).await
    });
    let objections = objections.await?;
    let mut answer = json!({"is_compatible": objections.is_empty()});
    if call.query.verbose {
        answer["messages"] = json!(objections);
    }
    Ok(Json(answer))
}

pub(super) async fn delete(call: Call) -> Reply<Vec<i32>> {
    let (subject, for_good) = (call.subject(Delete)?, call.query.permanent);
    call.change(move |catalog| catalog.delete_subject(&subject, for_good)).await.map(Json)
}

pub(super) async fn delete_version(call: Call) -> Reply<i32> {
    let (subject, pick, for_good) = (call.subject(Delete)?, call.pick()?, call.query.permanent);
    call.change(move |catalog| catalog.delete_version(&subject, pick, for_good)).await.map(Json)
}
