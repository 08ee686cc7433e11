//! Hands out producer ids from blocks that the quorum has granted, so none is ever given twice.

use std::ops::Range;

use klamm_metadata::{Command, Outcome};
use klamm_protocol::ProducerId;
use tokio::sync::Mutex;

use crate::{Engine, SubmitError};

#[derive(Default)]
pub(crate) struct ProducerIds(Mutex<Range<ProducerId>>);

impl Engine {
    pub async fn new_producer_id(&self) -> Result<ProducerId, SubmitError> {
        let mut block = self.producer_ids.0.lock().await;
        if block.is_empty() {
            let Outcome::ProducerIds(granted) =
                self.quorum.submit(Command::AllocateProducerIds).await?
            else {
                unreachable!("the controller answers an allocation with a block");
            };
            *block = granted;
        }
        let id = block.start;
        block.start = id + 1;
        Ok(id)
    }
}
