//! `/admin/v2`: tenants, namespaces and links, in the shapes of Pulsar's admin API. `docs/admin-api.md` is
//! the manual.
//!
//! The engine checks the right to each change. The right to read is checked here, before anything is
//! looked up, so that a 404 tells nothing to a stranger.

mod failure;
mod json;
mod links;
mod namespaces;
mod permissions;
mod policies;
mod settings;
mod tenants;

use std::sync::Arc;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::http::StatusCode;
use axum::routing::{get, post};
use klamm_metadata::{Command, Namespace, Operation, Refusal, Space, Tenant};
use klamm_security::{Resource, Session};
use serde::Deserialize;

use self::failure::Failure;
use self::json::Json;
use crate::Node;
use crate::login::Caller;

const MAX_BODY_BYTES: usize = 1 << 20;

type Reply<T> = Result<Json<T>, Failure>;
type Done = Result<StatusCode, Failure>;

pub(crate) fn routes() -> Router<Arc<Node>> {
    let namespace = |rest| format!("/namespaces/{{tenant}}/{{namespace}}{rest}");
    Router::new()
        .route("/clusters", get(clusters))
        .route("/tenants", get(tenants::list))
        .route(
            "/tenants/{tenant}",
            get(tenants::read).put(tenants::create).post(tenants::update).delete(tenants::delete),
        )
        .route("/tenants/{tenant}/settings", get(settings::of_tenant).patch(settings::alter_tenant))
        .route("/namespaces/{tenant}", get(namespaces::list))
        .route(
            &namespace(""),
            get(namespaces::read).put(namespaces::create).delete(namespaces::delete),
        )
        .route(
            &namespace("/settings"),
            get(settings::of_namespace).patch(settings::alter_namespace),
        )
        .route(
            &namespace("/retention"),
            get(policies::retention)
                .post(policies::set_retention)
                .delete(policies::remove_retention),
        )
        .route(
            &namespace("/messageTTL"),
            get(policies::ttl).post(policies::set_ttl).delete(policies::remove_ttl),
        )
        .route(&namespace("/backlogQuotaMap"), get(policies::quotas))
        .route(
            &namespace("/backlogQuota"),
            post(policies::set_quota).delete(policies::remove_quota),
        )
        .route(&namespace("/permissions"), get(permissions::list))
        .route(
            &namespace("/permissions/{role}"),
            post(permissions::grant).delete(permissions::revoke),
        )
        .route(&namespace("/links"), get(links::list))
        .route(
            &namespace("/links/{link}"),
            get(links::status).put(links::create).patch(links::alter).delete(links::delete),
        )
        .route(&namespace("/links/{link}/{order}"), post(links::order))
        .route(&namespace("/topics"), get(namespaces::partitions))
        .route("/persistent/{tenant}/{namespace}/partitioned", get(namespaces::topics))
        .route("/non-persistent/{tenant}/{namespace}/partitioned", get(namespaces::memory_topics))
        .fallback(async || Failure::no_route())
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
}

async fn clusters(caller: Caller) -> Json<[String; 1]> {
    Json(caller.clusters())
}

#[derive(Deserialize)]
struct Deletion {
    #[serde(default)]
    force: bool,
}

impl Caller {
    /// A cluster is known by its id.
    fn clusters(&self) -> [String; 1] {
        [self.engine.image().cluster_id().to_owned()]
    }

    fn check_clusters(&self, named: &[String]) -> Result<(), Failure> {
        let [own] = self.clusters();
        match named.iter().find(|name| **name != own) {
            Some(other) => Err(Failure::invalid(format!(
                "There is no cluster {other:?}. This one is {own:?}, and none need be named."
            ))),
            None => Ok(()),
        }
    }

    fn administered_tenant(&self, name: &str) -> Result<Arc<Tenant>, Failure> {
        if !self.engine.rights(&self.session).administers_tenant(name) {
            // This audits the refusal.
            let right = self.engine.authorize(&self.session, Operation::Alter, Resource::Cluster);
            right.map_err(|_| klamm_engine::AdminError::NotAdministrator("the tenant"))?;
        }
        Ok(self.engine.image().tenancy().tenant(name).cloned().ok_or(Refusal::UnknownTenant)?)
    }

    fn enter(&self, namespace: &Namespace) -> Result<Session, Failure> {
        if self.engine.rights(&self.session).administers_namespace(namespace) {
            self.space(namespace)?;
        }
        Ok(self.engine.enter(&self.session, namespace)?)
    }

    /// The namespace, for whoever has this right on what its clients take for the cluster.
    fn inspect(&self, namespace: &Namespace, operation: Operation) -> Result<Arc<Space>, Failure> {
        if !self.engine.rights(&self.session).administers_namespace(namespace) {
            self.engine.authorize(&self.enter(namespace)?, operation, Resource::Namespace)?;
        }
        self.space(namespace)
    }

    fn space(&self, namespace: &Namespace) -> Result<Arc<Space>, Failure> {
        let space = self.engine.image().tenancy().space(namespace).cloned();
        Ok(space.ok_or(Refusal::UnknownNamespace)?)
    }

    async fn carry_out(&self, command: Command) -> Done {
        self.carry_out_as(&self.session, vec![command]).await
    }

    async fn carry_out_as(&self, session: &Session, commands: Vec<Command>) -> Done {
        let commands = commands.into_iter().map(Ok).collect();
        for outcome in self.engine.administer(session, commands, false).await {
            outcome?;
        }
        Ok(StatusCode::NO_CONTENT)
    }
}
