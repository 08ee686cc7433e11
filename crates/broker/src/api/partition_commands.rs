//! What the APIs share that give the controller a list of partitions.

use klamm_engine::{AdminError, Denied};
use klamm_metadata::{Command, Outcome, Refusal};
use klamm_protocol::PartitionId;

use crate::context::Context;

/// Returns a result for each partition, all of which take effect in one step.
pub(super) async fn administer_each<T>(
    cx: &Context,
    allowed: Result<(), Denied>,
    asked: Vec<(&str, i32, T)>,
    command: impl FnOnce(Vec<(PartitionId, T)>) -> Command,
) -> Vec<Result<(), AdminError>> {
    let (image, mut known) = (cx.engine().image(), Vec::new());
    let resolve = |(name, index, detail)| {
        allowed?;
        let topic = image.topic(cx.namespace(), name).ok_or(Refusal::UnknownTopic)?.id;
        known.push((PartitionId { topic, index }, detail));
        Ok(())
    };
    let mut results: Vec<Result<(), AdminError>> = asked.into_iter().map(resolve).collect();
    if known.is_empty() {
        return results;
    }
    let open = results.iter_mut().filter(|result| result.is_ok());
    match cx.administer(vec![Ok(command(known))], false).await.remove(0) {
        Ok(Outcome::Each(outcomes)) => {
            open.zip(outcomes).for_each(|(result, it)| *result = it.map_err(Into::into))
        }
        Ok(_) => unreachable!("the controller answers for each partition"),
        Err(error) => open.for_each(|result| *result = Err(error.clone())),
    }
    results
}
