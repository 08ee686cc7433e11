//! Names that say which namespace they are in: `persistent://tenant/namespace/topic`, the same with
//! `non-persistent://` for a memory topic, and `tenant/namespace/user`. On the wire a name is plain,
//! and the connection is in the namespace.

use anyhow::{Context, bail, ensure};
use klamm_client::{ClientError, Cluster};
use klamm_metadata::{Namespace, User};

use crate::connect::Connect;
use crate::topic::configs;

const SCHEME: &str = "persistent://";
const MEMORY_SCHEME: &str = "non-persistent://";
pub(crate) const STORAGE: &str = "klamm.storage";
pub(crate) const DISK: &str = "disk";
pub(crate) const MEMORY: &str = "memory";

/// The `klamm.storage` that a name's scheme stands for, and the rest of the name.
pub(crate) fn split_scheme(text: &str) -> Option<(&'static str, &str)> {
    [(SCHEME, DISK), (MEMORY_SCHEME, MEMORY)].into_iter().find_map(|(scheme, storage)| {
        let (start, path) = text.split_at_checked(scheme.len())?;
        start.eq_ignore_ascii_case(scheme).then_some((storage, path))
    })
}

/// A topic's namespace, if its name has one, and its plain name. As in Pulsar, the scheme is optional.
pub(crate) fn split_topic(text: &str) -> anyhow::Result<(Option<Namespace>, &str)> {
    let path = match split_scheme(text) {
        Some((_, path)) => path,
        _ if text.contains('/') => text,
        _ => return Ok((None, text)),
    };
    let [tenant, namespace, topic] = path.split('/').collect::<Vec<_>>()[..] else {
        bail!("{text:?} is not a topic's name: write TOPIC or {SCHEME}TENANT/NAMESPACE/TOPIC");
    };
    let namespace = Namespace::new(tenant, namespace).with_context(|| format!("in {text:?}"))?;
    Ok((Some(namespace), topic))
}

pub(crate) fn full_topic(namespace: &Namespace, topic: &str) -> String {
    format!("{SCHEME}{namespace}/{topic}")
}

impl Connect {
    /// Makes the names plain, and has the connection enter their namespace.
    pub(crate) fn enter_for_topics<'a>(
        &mut self,
        topics: impl IntoIterator<Item = &'a mut String>,
    ) -> anyhow::Result<()> {
        let (chosen, mut unplaced) = (self.namespace.clone(), None);
        for topic in topics {
            match split_topic(topic)? {
                (None, _) => unplaced = Some(topic),
                (Some(namespace), plain) => {
                    self.enter(&namespace)?;
                    if split_scheme(topic).is_some_and(|(storage, _)| storage == MEMORY) {
                        self.memory_topics.push(plain.to_owned());
                    }
                    *topic = plain.to_owned();
                }
            }
        }
        match unplaced.filter(|_| self.namespace != chosen) {
            Some(topic) => bail!("{topic:?} names no namespace, though another topic does"),
            None => Ok(()),
        }
    }

    /// In Pulsar the two schemes name two topics, so one that is meant for a memory topic must not
    /// write to a durable one, or delete it.
    pub(crate) async fn check_memory_topics(&self, cluster: &Cluster) -> anyhow::Result<()> {
        for topic in &self.memory_topics {
            let storage = cluster.retry(|| async {
                match configs(cluster, topic, true).await {
                    // It does not exist yet, or this user may not ask.
                    Err(ClientError::Refused { .. }) => Ok(None),
                    found => found.map(|mut all| all.remove(STORAGE).flatten()),
                }
            });
            ensure!(
                storage.await?.is_none_or(|storage| storage == MEMORY),
                "topic {topic:?} is on disk, and so cannot be named with {MEMORY_SCHEME}"
            );
        }
        Ok(())
    }

    pub(crate) fn enter_for_user(&mut self, name: &mut String) -> anyhow::Result<()> {
        if let Some(user) = User::qualified(name) {
            self.enter(&user.home)?;
            *name = user.name.to_string();
        }
        Ok(())
    }

    fn enter(&mut self, namespace: &Namespace) -> anyhow::Result<()> {
        let chosen = self.namespace.get_or_insert_with(|| namespace.to_string());
        ensure!(
            chosen == namespace.as_str(),
            "a command works in one namespace, and this one names both {chosen} and {namespace}"
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_topic_is_named_plainly_or_in_full() {
        assert_eq!(split_topic("paid").unwrap(), (None, "paid"));
        let orders = Namespace::parse("acme/orders").ok();
        for text in [
            "persistent://acme/orders/paid",
            "Non-Persistent://acme/orders/paid",
            "acme/orders/paid",
        ] {
            assert_eq!(split_topic(text).unwrap(), (orders.clone(), "paid"));
        }
        for text in
            ["persistent://paid", "a/b", "a/b/c/d", "non-persistent://a/b", "a b/c/d", "a://b"]
        {
            assert!(format!("{:#}", split_topic(text).unwrap_err()).contains(text));
        }
    }
}
