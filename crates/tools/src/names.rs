//! Names that say which namespace they are in: `persistent://tenant/namespace/topic`, and
//! `tenant/namespace/user`. On the wire a name is plain, and the connection is in the namespace.

use anyhow::{Context, bail, ensure};
use klamm_metadata::{Namespace, User};

use crate::connect::Connect;

const SCHEME: &str = "persistent://";

/// A topic's namespace, if its name has one, and its plain name. As in Pulsar, the scheme is optional.
pub(crate) fn split_topic(text: &str) -> anyhow::Result<(Option<Namespace>, &str)> {
    let path = match text.split_at_checked(SCHEME.len()) {
        Some((scheme, path)) if scheme.eq_ignore_ascii_case(SCHEME) => path,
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
                    *topic = plain.to_owned();
                }
            }
        }
        match unplaced.filter(|_| self.namespace != chosen) {
            Some(topic) => bail!("{topic:?} names no namespace, though another topic does"),
            None => Ok(()),
        }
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
        for text in
            ["persistent://acme/orders/paid", "Persistent://acme/orders/paid", "acme/orders/paid"]
        {
            assert_eq!(split_topic(text).unwrap(), (orders.clone(), "paid"));
        }
        for text in
            ["persistent://paid", "a/b", "a/b/c/d", "non-persistent://a/b/c", "a b/c/d", "a://b"]
        {
            assert!(format!("{:#}", split_topic(text).unwrap_err()).contains(text));
        }
    }
}
