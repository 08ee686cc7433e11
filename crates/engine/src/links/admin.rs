//! What an operator asks of links. The rights are checked here, before any address is dialled.

use std::collections::BTreeMap;
use std::sync::Arc;

use klamm_client::Metadata;
use klamm_links::{Plan, Selection, Step};
use klamm_metadata::settings::Address;
use klamm_metadata::{
    Command, Link, LinkChange, LinkEdit, LinkMode, LinkOptions, LinkState, Namespace, Operation,
    Refusal, SourceRegistry, decide,
};
use klamm_protocol::TopicId;
use klamm_security::{Dialer, HttpSource, Resource, Session, vault};

use super::schemas::list_schemas;
use super::survey;
use crate::{AdminError, Engine};

const MAX_ADDRESSES: usize = 100;
const MAX_WARNINGS: usize = 20;
const PRIVATE_KEY: &str = "ssl.keystore.key";
const SECRETS: [&str; 2] = [PRIVATE_KEY, HttpSource::LOGIN];

/// What is left out stays as it is.
#[derive(Default)]
pub struct LinkRequest {
    pub source: Option<Vec<String>>,
    pub topics: Option<String>,
    pub exclude: Option<String>,
    pub groups: Option<String>,
    /// Zero is no limit.
    pub throttle: Option<u64>,
    pub client: Option<BTreeMap<String, String>>,
    pub registry: Option<RegistryRequest>,
}

/// The two come together, so that no stored password is ever sent to a new address.
pub struct RegistryRequest {
    /// Empty for none.
    pub url: String,
    pub client: BTreeMap<String, String>,
}

pub struct NewLink {
    pub name: Arc<str>,
    pub mode: LinkMode,
    pub rename: String,
    pub source_namespace: Option<Namespace>,
    /// Makes no link if the source is this very cluster.
    pub unless_own: bool,
    pub options: LinkRequest,
}

/// With a pattern, a cut-over concerns only the mirrors that match it.
pub enum LinkOrder {
    Pause,
    Resume,
    Promote(Option<String>),
    FailOver(Option<String>),
    Delete,
}

#[derive(Default)]
pub struct Taken {
    pub is_own_cluster: bool,
    pub warnings: Vec<String>,
}

fn invalid(reason: impl Into<String>) -> AdminError {
    AdminError::InvalidLink(reason.into())
}

impl Engine {
    pub async fn create_link(
        &self,
        session: &Session,
        namespace: &Namespace,
        new: NewLink,
    ) -> Result<Taken, AdminError> {
        self.check_may_dial(session, &new.name)?;
        let NewLink { name, mode, rename, source_namespace, unless_own, options } = new;
        let own = || {
            Some(namespace.clone()).filter(|it| mode == LinkMode::Merge && !it.is_public_default())
        };
        let mut link = Link {
            id: fastrand::u64(..),
            name,
            mode,
            state: LinkState::Running,
            renames: rename.parse().map_err(invalid)?,
            source_namespace: source_namespace.or_else(own),
            options: LinkOptions { groups: ".*".into(), ..LinkOptions::default() },
        };
        let command = |link: &Link| {
            Command::ChangeLink(namespace.clone(), LinkChange::Create(link.clone().into()))
        };
        // What the controller would refuse needs no connection.
        drop(decide(&self.image(), command(&link))?);
        let options = LinkRequest { client: options.client.or(Some(BTreeMap::new())), ..options };
        let (selection, security, mut taken) = self.change_options(&mut link, options).await?;
        let source = self.reach(&link, security.expect("the settings were given")).await?;
        if unless_own && self.is_own(&source) {
            return Ok(Taken { is_own_cluster: true, ..Taken::default() });
        }
        let image = self.image();
        Plan::check_renames(&image, namespace, &link, &selection, &source).map_err(invalid)?;
        let Plan { steps, .. } = Plan::new(&image, namespace, &link, &selection, &source);
        if steps.is_empty() && mode == LinkMode::Mirror {
            taken
                .warnings
                .push("the source has no topic yet that matches, and that its user may see".into());
        }
        let waits = steps
            .into_values()
            .filter_map(|step| if let Step::Wait(why) = step { Some(why) } else { None });
        taken.warnings.extend(waits.take(MAX_WARNINGS));
        self.carry_out(session, command(&link)).await.map(|()| taken)
    }

    pub async fn alter_link(
        &self,
        session: &Session,
        namespace: &Namespace,
        name: &str,
        request: LinkRequest,
    ) -> Result<Taken, AdminError> {
        self.check_may_dial(session, name)?;
        let mut link = Link::clone(&*self.link(namespace, name)?);
        let is_moved = request.source.as_ref().is_some_and(|source| *source != link.options.source);
        let (_, security, taken) = self.change_options(&mut link, request).await?;
        match security {
            Some(security) => drop(self.reach(&link, security).await?),
            // Whoever may alter a link could otherwise have its password sent to a server of their own.
            None if is_moved && link.options.protocol.starts_with("SASL") => {
                return Err(invalid(
                    "A link with a login needs its credentials again to get another source.",
                ));
            }
            None if is_moved => {
                drop(self.reach(&link, self.open_credentials(&link).await.map_err(invalid)?).await?)
            }
            None => {}
        }
        let change = LinkChange::To(link.id, LinkEdit::Alter(link.options));
        self.carry_out(session, Command::ChangeLink(namespace.clone(), change))
            .await
            .map(|()| taken)
    }

    /// The session is one inside the link's namespace. Returns the mirrors that a pattern has chosen.
    pub async fn order_link(
        &self,
        session: &Session,
        name: &str,
        order: LinkOrder,
    ) -> Result<Vec<Arc<str>>, AdminError> {
        self.authorize(session, Operation::Alter, Resource::Namespace)?;
        let (namespace, link) = (session.namespace(), self.link(session.namespace(), name)?);
        let choose = |pattern: Option<String>| {
            pattern.map(|it| self.choose(namespace, &link, &it)).transpose()
        };
        let edit = match order {
            LinkOrder::Pause => LinkEdit::Pause,
            LinkOrder::Resume => LinkEdit::Resume,
            LinkOrder::Promote(pattern) => LinkEdit::Promote(choose(pattern)?),
            LinkOrder::FailOver(pattern) => LinkEdit::FailOver(choose(pattern)?),
            LinkOrder::Delete => LinkEdit::Delete,
        };
        let (image, mut chosen) = (self.image(), Vec::new());
        if let LinkEdit::Promote(Some(ids)) | LinkEdit::FailOver(Some(ids)) = &edit {
            chosen.extend(
                ids.iter()
                    .filter_map(|&id| image.topic_by_id(id))
                    .map(|it| it.name.shared_str().clone()),
            );
        }
        let command = Command::ChangeLink(namespace.clone(), LinkChange::To(link.id, edit));
        self.carry_out(session, command).await.map(|()| chosen)
    }

    fn link(&self, namespace: &Namespace, name: &str) -> Result<Arc<Link>, Refusal> {
        let image = self.image();
        let space = image.tenancy().space(namespace).ok_or(Refusal::UnknownNamespace)?;
        space.links.get(name).cloned().ok_or(Refusal::UnknownLink)
    }

    /// The mirrors that a pattern names.
    fn choose(
        &self,
        namespace: &Namespace,
        link: &Link,
        pattern: &str,
    ) -> Result<Vec<TopicId>, AdminError> {
        let (image, pattern) =
            (self.image(), Selection::pattern("topics", pattern).map_err(invalid)?);
        let mirrors =
            image.mirrors(namespace, link.id).filter(|(it, _)| pattern.matches(it.name.as_str()));
        match mirrors.map(|(topic, _)| topic.id).collect::<Vec<_>>() {
            none if none.is_empty() && link.mode == LinkMode::Mirror => {
                Err(invalid("None of the link's mirrors matches the pattern."))
            }
            some => Ok(some),
        }
    }

    fn check_may_dial(&self, session: &Session, name: &str) -> Result<(), AdminError> {
        if self.rights(session).administers_cluster() {
            return Ok(());
        }
        self.deny_other(session, Operation::Alter, "Link", name);
        Err(AdminError::NotAdministrator("the cluster"))
    }

    async fn carry_out(&self, session: &Session, command: Command) -> Result<(), AdminError> {
        self.administer(session, vec![Ok(command)], false)
            .await
            .into_iter()
            .try_for_each(|it| it.map(drop))
    }

    /// Returns a dialer if the request has new settings for one.
    async fn change_options(
        &self,
        link: &mut Link,
        request: LinkRequest,
    ) -> Result<(Selection, Option<Dialer>, Taken), AdminError> {
        let LinkRequest { source, topics, exclude, groups, throttle, client, registry } = request;
        let (options, mut taken) = (&mut link.options, Taken::default());
        options.source = source.unwrap_or(std::mem::take(&mut options.source));
        options.topics = topics.unwrap_or(std::mem::take(&mut options.topics));
        options.exclude = exclude.unwrap_or(std::mem::take(&mut options.exclude));
        options.groups = groups.unwrap_or(std::mem::take(&mut options.groups));
        options.throttle = throttle.or(options.throttle).filter(|&rate| rate > 0);
        let is_address = |text: &String| {
            text.len() < 300 && !text.starts_with(':') && Address::parse(text).is_some()
        };
        if !(1..=MAX_ADDRESSES).contains(&options.source.len())
            || !options.source.iter().all(is_address)
        {
            return Err(invalid(format!(
                "A link's source is 1 to {MAX_ADDRESSES} addresses, each HOST:PORT."
            )));
        }
        let (mut security, mut is_exposed) = (None, false);
        if let Some(registry) = registry {
            let has_secret = registry.client.keys().any(|it| SECRETS.contains(&it.as_str()));
            options.registry = self.reach_registry(link.mode, registry).await?;
            is_exposed = has_secret && options.registry.iter().any(|it| !it.client.is_encrypted);
        }
        if let Some(client) = client {
            let (secret, has_key) =
                (self.settings.link_secret.clone(), client.contains_key(PRIVATE_KEY));
            let sealed = self.pool.run(move || vault::seal(&client, secret.as_ref())).await;
            let (sealed, dialer) = sealed.map_err(invalid)?;
            is_exposed |= !sealed.is_encrypted && (has_key || dialer.credentials().is_some());
            (options.protocol, options.client) = (dialer.protocol().to_owned(), sealed);
            security = Some(dialer);
        }
        taken.warnings.extend(is_exposed.then(|| {
            "the credentials are stored unencrypted, since the brokers have no klamm.link.secret"
                .into()
        }));
        Ok((Selection::new(link).map_err(invalid)?, security, taken))
    }

    async fn reach_registry(
        &self,
        mode: LinkMode,
        RegistryRequest { url, client }: RegistryRequest,
    ) -> Result<Option<SourceRegistry>, AdminError> {
        let url = url.trim().trim_end_matches('/').to_owned();
        if url.is_empty() {
            return Ok(None);
        } else if mode != LinkMode::Mirror {
            return Err(invalid("Only a mirror brings schemas along: a merge's ids would clash."));
        }
        let unusable = |why: String| {
            invalid(format!("The source's registry cannot be used: {}.", why.trim_end_matches('.')))
        };
        let (secret, address) = (self.settings.link_secret.clone(), url.clone());
        let sealed = self.pool.run(move || vault::seal_http(&address, &client, secret.as_ref()));
        let (client, source) = sealed.await.map_err(unusable)?;
        list_schemas(&source, false, 1).await.map_err(unusable)?;
        Ok(Some(SourceRegistry { url, client }))
    }

    async fn reach(&self, link: &Link, security: Dialer) -> Result<Metadata, AdminError> {
        let found = survey(&self.source_of(link, security)).await;
        found.map_err(|error| invalid(format!("The source cannot be used: {error}.")))
    }

    /// Many clusters share the id that their image came with, so the addresses must match too.
    fn is_own(&self, source: &Metadata) -> bool {
        let image = self.image();
        let is_ours = |theirs: &klamm_client::Broker| {
            image
                .broker(theirs.id)
                .is_some_and(|ours| ours.endpoints.iter().any(|it| it.address() == theirs.address))
        };
        source.cluster_id.as_deref() == Some(image.cluster_id())
            && source.brokers.iter().any(is_ours)
    }
}
