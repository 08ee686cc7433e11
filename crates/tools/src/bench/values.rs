//! What the records of a load hold.

use std::fs::File;
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, ensure};

use crate::produce::{NewRecord, lines};

/// Random values are cut from a pool this large, so that no codec finds one value in another.
const POOL_BYTES: usize = 4 << 20;
const MAX_FILE_BYTES: usize = 1 << 30;

/// They are used in turn, over and over.
pub(super) struct Values {
    pool: Vec<u8>,
    places: Vec<Range<usize>>,
}

impl Values {
    /// Capital letters, as in Kafka's own tool.
    pub(super) fn random(size: usize) -> Self {
        let mut pool = vec![0; POOL_BYTES + size];
        fastrand::Rng::with_seed(0).fill(&mut pool);
        pool.iter_mut().for_each(|byte| *byte = b'A' + *byte % 26);
        let starts = (0..POOL_BYTES).step_by(size.max(16));
        Self { pool, places: starts.map(|start| start..start + size).collect() }
    }

    /// The lines that are not blank.
    pub(super) async fn read(path: &Path) -> anyhow::Result<Self> {
        let (name, mut pool, mut places) = (path.display(), Vec::new(), Vec::new());
        let cannot_read = || format!("cannot read {name}");
        let mut chunks = lines::read(File::open(path).with_context(cannot_read)?);
        while let Some(chunk) = chunks.recv().await {
            let chunk = chunk.with_context(cannot_read)?;
            for line in chunk.lines().filter(|line| !line.trim_ascii().is_empty()) {
                places.push(pool.len()..pool.len() + line.len());
                pool.extend_from_slice(line);
            }
            ensure!(pool.len() <= MAX_FILE_BYTES, "{name} holds more than 1 GiB of values");
        }
        ensure!(!places.is_empty(), "{name} holds no value");
        Ok(Self { pool, places })
    }

    pub(super) fn record<'a>(
        &'a self,
        number: u64,
        timestamp: i64,
        key: Option<&'a [u8]>,
    ) -> NewRecord<'a> {
        let place = self.places[number as usize % self.places.len()].clone();
        NewRecord { timestamp, key, value: Some(&self.pool[place]), headers: &[] }
    }

    /// The size of the first `count`.
    pub(super) fn bytes_of(&self, count: u64) -> u64 {
        let sum = |places: &[Range<usize>]| places.iter().map(|it| it.len() as u64).sum::<u64>();
        let (laps, rest) = (count / self.places.len() as u64, count as usize % self.places.len());
        laps * sum(&self.places) + sum(&self.places[..rest])
    }
}
