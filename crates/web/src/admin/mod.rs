//! `/admin/v2`: tenants, namespaces, topics, subscriptions and links, in the shapes of Pulsar's admin
//! API. `docs/admin-api.md` is the manual.
//!
//! The engine checks the right to each change. The right to read is checked here, before anything is
//! looked up, so that a 404 tells nothing to a stranger.

mod failure;
pub(crate) mod json;
pub(crate) mod links;
mod namespaces;
mod permissions;
mod policies;
mod settings;
mod subscriptions;
mod tenants;
mod topic_policies;
mod topics;

use std::sync::Arc;

use axum::Router;
use axum::extract::{DefaultBodyLimit, OriginalUri};
use axum::http::{Method, StatusCode};
use axum::routing::{get, post, put};
use klamm_metadata::{Command, Namespace, Operation, Refusal, Space, Tenant};
use klamm_security::{Resource, Session};
use serde::Deserialize;

pub(crate) use self::failure::Failure;
use self::json::Json;
use crate::Node;
use crate::login::Caller;

const MAX_BODY_BYTES: usize = 1 << 20;

pub(crate) type Reply<T> = Result<Json<T>, Failure>;
pub(crate) type Done = Result<StatusCode, Failure>;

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
        .route(&namespace("/replication"), get(namespaces::clusters).post(namespaces::set_clusters))
        .route(
            &namespace("/deduplication"),
            get(policies::deduplication)
                .post(policies::set_deduplication)
                .delete(policies::remove_deduplication),
        )
        .route(&namespace("/topics"), get(topics::of_namespace))
        .merge(topic_routes("persistent"))
        .merge(topic_routes("non-persistent"))
        .fallback(async |method: Method, OriginalUri(uri)| {
            Failure::no_route(StatusCode::NOT_FOUND, &method, &uri)
        })
        .method_not_allowed_fallback(async |method: Method, OriginalUri(uri)| {
            Failure::no_route(StatusCode::METHOD_NOT_ALLOWED, &method, &uri)
        })
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
}

fn topic_routes(domain: &str) -> Router<Arc<Node>> {
    let namespace = |rest: &str| format!("/{domain}/{{tenant}}/{{namespace}}{rest}");
    let topic = |rest: &str| namespace(&format!("/{{topic}}{rest}"));
    let subscription = |rest: &str| topic(&format!("/subscription/{{subscription}}{rest}"));
    Router::new()
        .route(&namespace(""), get(topics::list))
        .route(&namespace("/partitioned"), get(topics::list_partitioned))
        .route(&topic(""), put(topics::create).delete(topics::delete))
        .route(
            &topic("/partitions"),
            get(topics::count_partitions)
                .put(topics::create_partitioned)
                .post(topics::grow)
                .delete(topics::delete_partitioned),
        )
        .route(&topic("/lastMessageId"), get(topics::last_message_id))
        .route(
            &topic("/retention"),
            get(topic_policies::retention)
                .post(topic_policies::set_retention)
                .delete(topic_policies::remove_retention),
        )
        .route(
            &topic("/messageTTL"),
            get(topic_policies::ttl)
                .post(topic_policies::set_ttl)
                .delete(topic_policies::remove_ttl),
        )
        .route(
            &topic("/deduplicationEnabled"),
            get(topic_policies::deduplication)
                .post(topic_policies::set_deduplication)
                .delete(topic_policies::remove_deduplication),
        )
        .route(&topic("/stats"), get(subscriptions::stats))
        .route(&topic("/partitioned-stats"), get(subscriptions::partitioned_stats))
        .route(&topic("/subscriptions"), get(subscriptions::list))
        .route(&subscription(""), put(subscriptions::create).delete(subscriptions::delete))
        .route(&subscription("/resetcursor"), post(subscriptions::seek_id))
        .route(&subscription("/resetcursor/{time}"), post(subscriptions::seek_time))
        .route(&subscription("/skip_all"), post(subscriptions::skip_all))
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
                "There is no cluster {other:?}. This one is {own:?}, and none need be named. To \
                 replicate a namespace, use `klamm namespace set-clusters`."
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

    pub(crate) fn enter(&self, namespace: &Namespace) -> Result<Session, Failure> {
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

    pub(crate) async fn carry_out_as(&self, session: &Session, commands: Vec<Command>) -> Done {
        let commands = commands.into_iter().map(Ok).collect();
        for outcome in self.engine.administer(session, commands, false).await {
            outcome?;
        }
        Ok(StatusCode::NO_CONTENT)
    }
}
