//! `klamm namespace set-clusters`: one `merge` link to each of the other clusters.

use std::collections::BTreeSet;

use anyhow::ensure;
use klamm_metadata::Namespace;
use serde_json::json;
use ureq::http::Method;

use super::options::Options;
use super::status::Summary;
use super::{Link, link_name};
use crate::admin_api::Api;
use crate::output::Output;

#[derive(Debug, clap::Args)]
pub(crate) struct Clusters {
    /// A cluster and its brokers; repeat it for each. This one may be among them
    #[arg(long, value_name = "NAME=HOST:PORT", value_parser = cluster, required_unless_present = "none")]
    cluster: Vec<(String, String)>,
    /// Stop merging
    #[arg(long, conflicts_with = "cluster")]
    none: bool,
    #[command(flatten)]
    options: Options,
}

fn cluster(text: &str) -> Result<(String, String), &'static str> {
    let (name, source) = text.split_once('=').ok_or("write NAME=HOST:PORT")?;
    Ok((link_name(name.trim())?, source.to_owned()))
}

/// The names of a namespace's `merge` links.
pub(crate) fn merged(api: &Api, namespace: &str) -> anyhow::Result<Vec<String>> {
    let links: Vec<Summary> = api.get(&format!("namespaces/{namespace}/links"))?;
    Ok(links.into_iter().filter(|link| link.mode == "merge").map(|link| link.name).collect())
}

impl Clusters {
    /// It can be run again after a failure. Links are deleted last.
    pub(crate) fn set(
        &self,
        api: &Api,
        namespace: &Namespace,
        output: Output,
    ) -> anyhow::Result<()> {
        let names: BTreeSet<_> = self.cluster.iter().map(|(name, _)| name).collect();
        ensure!(names.len() == self.cluster.len(), "a cluster's name is given twice");
        let (before, mut others) = (merged(api, namespace.as_str())?, Vec::new());
        for (name, source) in &self.cluster {
            let (link, mut body) =
                (Link { api, namespace, name }, self.options.body(Some(source))?);
            let is_other = if before.contains(name) {
                link.store(Method::PATCH, &body)?
            } else {
                (body["mode"], body["unlessOwn"]) = (json!("merge"), json!(true));
                if body["topics"].is_null() {
                    body["topics"] = json!(".*");
                }
                link.store(Method::PUT, &body)?
            };
            others.extend(is_other.then_some(name.as_str()));
        }
        for name in before.iter().filter(|name| !names.contains(name)) {
            Link { api, namespace, name }.delete()?;
        }
        output.print(&json!({"namespace": namespace, "clusters": others}), |_| match &others[..] {
            [] => format!("Namespace {namespace} takes records from no other cluster."),
            _ => format!("Namespace {namespace} takes the records of {}.", others.join(", ")),
        })
    }
}
