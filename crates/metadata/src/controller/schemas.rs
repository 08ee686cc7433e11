//! Stores what a broker has decided about schemas, unless the registry has changed since.
//!
//! Parsing and comparing schemas takes too long for the controller, behind which failovers wait.

use serde::{Deserialize, Serialize};

use super::{Decision, Refusal, check_count};
use crate::{Image, Namespace, Record, Registry, RegistryEdit};

const MAX_NAMESPACE_MIB: usize = 64;
const MAX_CLUSTER_MIB: usize = 256;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SchemaChange {
    /// The namespace's id and its registry's revision, as the broker saw them.
    pub basis: (u64, u64),
    pub edits: Vec<RegistryEdit>,
}

pub(super) fn change(
    image: &Image,
    namespace: Namespace,
    SchemaChange { basis, edits }: SchemaChange,
) -> Result<Decision, Refusal> {
    let space = image.tenancy().space(&namespace).ok_or(Refusal::UnknownNamespace)?;
    let (before, revision) = (space.registry.bytes(), space.registry.revision() + 1);
    if basis != (space.id, space.registry.revision()) {
        return Err(Refusal::Outdated);
    }
    let mut after = Registry::clone(&space.registry);
    after.revise(None, &edits);
    if after.bytes() > before {
        let in_all = image.tenancy().schema_bytes() - before + after.bytes();
        check_count(after.bytes() >> 20, MAX_NAMESPACE_MIB, "MiB of schemas in a namespace")?;
        check_count(in_all >> 20, MAX_CLUSTER_MIB, "MiB of schemas in a cluster")?;
    }
    Ok(Decision::done([Record::Registry { namespace, revision: Some(revision), edits }]))
}
