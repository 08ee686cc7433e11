//! Random work on a disk that misbehaves, cut off at a random call, against a plain model.
//! `KLAMM_SEEDS=100000 cargo test --release -p klamm-storage crashes` looks further.

mod leader;
mod replica;

use std::collections::HashSet;
use std::path::Path;
use std::sync::{Arc, Mutex};

use klamm_protocol::TopicId;
use klamm_storage::*;

use crate::sim_disk::SimDisk;

/// A kind of work, with its model.
trait Scenario: Send + 'static {
    fn new(seed: u64, disk: &SimDisk) -> Self;
    fn deleted(&self) -> HashSet<TopicId>;
    fn now_ms(&self) -> i64;
    /// Compares a store that has just been opened with the model, and then makes the model follow
    /// it. Returns how many records that covered.
    fn check(&mut self, store: &Store, may_lose_unsynced: bool) -> usize;
    fn step(world: &Mutex<Self>, store: &Store);
    /// What another thread does while a step that has unlocked the world syncs a file.
    fn meanwhile(&mut self, store: &Store, syncing: &Path);
}

#[derive(Clone, Copy, Default)]
struct Faults {
    failed_syncs: bool,
    full_disk: bool,
}

fn run<W: Scenario>(seed: u64, faults: Faults) -> usize {
    let disk = SimDisk::new(seed);
    let world = Arc::new(Mutex::new(W::new(seed, &disk)));
    let mut rng = fastrand::Rng::with_seed(!seed);
    let options = StoreOptions {
        max_open_files: rng.usize(1..20),
        journal_file_bytes: rng.choice([1_500, 6_000]).unwrap(),
        bulk_bytes: rng.choice([600, 100_000]).unwrap(),
        stride_bytes: rng.choice([256, 512, 64 << 10]).unwrap(),
        manifest_slack_bytes: 1_000,
        reserve_bytes: 2_000,
        ..StoreOptions::default()
    };
    disk.sim().can_sync_everything = rng.u32(..4) > 0;
    let (mut may_lose_unsynced, mut checked) = (false, 0);
    for _ in 0..6 {
        // Recovery itself is cut off too, until one gets through.
        let store = loop {
            disk.sim().dies_in = rng.bool().then(|| rng.u32(1..60));
            let deleted = world.lock().unwrap().deleted();
            let was_deleted = |topic| deleted.contains(&topic);
            let now_ms = world.lock().unwrap().now_ms();
            let opened = Store::open(
                Arc::new(disk.clone()),
                SimDisk::ROOT.into(),
                options,
                was_deleted,
                now_ms,
            );
            if disk.sim().dies_in.take().is_none_or(|left| left > 1) {
                break Arc::new(opened.unwrap());
            }
            if rng.bool() {
                disk.sim().power_cut();
                may_lose_unsynced = true;
            }
        };
        checked += world.lock().unwrap().check(&store, may_lose_unsynced);

        let mut sim = disk.sim();
        sim.dies_in = Some(rng.u32(1..700));
        sim.failed_syncs = 0;
        if faults.failed_syncs {
            (sim.sync_failures_per_1000, sim.write_failures_per_1000) = (30, 10);
        }
        if faults.full_disk {
            sim.capacity = sim.used() + rng.usize(..12_000);
        }
        let (other_world, other_store) = (Arc::clone(&world), Arc::clone(&store));
        let other_disk = disk.clone();
        sim.meanwhile = Some(Arc::new(move |syncing: &Path| {
            if let Ok(mut world) = other_world.try_lock() {
                let mut sim = other_disk.sim();
                let before = (sim.write_failures_per_1000, sim.capacity);
                // After a failed write, the other thread would wait for the segment's sync.
                if syncing.extension().is_some_and(|it| it == "log" || it == "index") {
                    (sim.write_failures_per_1000, sim.capacity) = (0, usize::MAX);
                }
                drop(sim);
                world.meanwhile(&other_store, syncing);
                let mut sim = other_disk.sim();
                (sim.write_failures_per_1000, sim.capacity) = before;
            }
        }));
        drop(sim);
        for _ in (0..300).take_while(|_| !disk.sim().is_dead()) {
            W::step(&world, &store);
        }
        if rng.u32(..8) == 0 {
            let _ = store.close(0);
        }

        let hook = disk.sim().meanwhile.take();
        drop((hook, store));
        let mut sim = disk.sim();
        (sim.sync_failures_per_1000, sim.write_failures_per_1000, sim.capacity) =
            (0, 0, usize::MAX);
        may_lose_unsynced = sim.failed_syncs > 0;
        sim.forget_errors();
        if rng.u32(..3) > 0 {
            sim.power_cut();
            may_lose_unsynced = true;
        }
    }
    checked
}

fn run_seeds(faults: Faults) {
    let seeds = std::env::var("KLAMM_SEEDS").map_or(60, |count| count.parse().unwrap());
    for (name, run) in
        [("leader", run::<leader::World> as fn(_, _) -> _), ("replica", run::<replica::World>)]
    {
        let checked = (0..seeds).map(|seed| {
            let outcome = std::panic::catch_unwind(|| run(seed, faults));
            outcome.unwrap_or_else(|_| panic!("{name}, seed {seed}"))
        });
        assert!(checked.sum::<usize>() as u64 > 50 * seeds, "the {name} wrote next to nothing");
    }
}

#[test]
fn kills_and_power_cuts_lose_nothing_that_was_promised() {
    run_seeds(Faults::default());
}

#[test]
fn failed_syncs_and_writes_lose_nothing_that_was_promised() {
    run_seeds(Faults { failed_syncs: true, ..Faults::default() });
}

#[test]
fn a_full_disk_loses_nothing_that_was_promised() {
    run_seeds(Faults { full_disk: true, ..Faults::default() });
}

#[test]
fn all_faults_together_lose_nothing_that_was_promised() {
    run_seeds(Faults { failed_syncs: true, full_disk: true });
}
