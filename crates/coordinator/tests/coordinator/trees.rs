use klamm_coordinator::Text;
use klamm_coordinator::queue::*;
use klamm_protocol::{Offset, PartitionId};

use crate::world::{World, secs, topic_id};

const ROOT: Offset = Offset::ZERO;
const WORKER: Taker = Taker(1);

struct Tree {
    world: World,
    queue: Queue,
    attempt: u16,
}

fn children() -> PartitionId {
    PartitionId { topic: topic_id("children"), index: 0 }
}

impl Tree {
    /// One root, which has been delivered.
    fn new() -> Self {
        let mut world = World::new();
        world.configure(&[
            ("klamm.tree.stages", "children:next"),
            ("klamm.tree.timeout.ms", "10000"),
            ("klamm.tree.max.nodes", "2"),
            ("klamm.tree.outcome.topic", "outcomes"),
        ]);
        let queue = Queue::restore(world.delivery_rules().into(), &Cursor::default(), ROOT + 1);
        let mut tree = Self { world, queue, attempt: 0 };
        assert_eq!(tree.deliver(), Some(1));
        tree
    }

    fn deliver(&mut self) -> Option<u16> {
        let record = Sighting { offset: ROOT, key: None, due_ms: 0, expires_ms: i64::MAX };
        self.queue.read(ROOT..ROOT + 1, [record].into_iter(), 0);
        self.attempt =
            self.queue.acquire(WORKER, self.world.now, |_, _| Look::Deliver).pop()?.deliveries;
        Some(self.attempt)
    }

    fn accept(&mut self) {
        let verdict = Acknowledgement { first: ROOT, last: ROOT, outcomes: vec![Outcome::Accept] };
        self.queue.acknowledge(WORKER, &[verdict], self.world.now).unwrap();
    }

    fn hear_of(&mut self, attempt: u16, child: u32, word: Word) -> bool {
        let tiding = Tiding { root: ROOT, attempt, offset: Offset::ZERO + child, word };
        self.queue.hear((&Text::from("next"), children()), &[tiding], self.world.now)
    }

    fn hear(&mut self, child: u32, word: Word) {
        assert!(self.hear_of(self.attempt, child, word));
    }

    fn outcomes(&self) -> Vec<(u16, Option<Failure>)> {
        self.queue.notices().map(|it| (it.attempt, it.failure.clone())).collect()
    }
}

#[test]
fn an_acceptance_may_overtake_its_addition_and_a_repeated_addition_changes_nothing() {
    let mut tree = Tree::new();
    tree.hear(7, Word::Accepted);
    tree.hear(7, Word::Added);
    tree.hear(8, Word::Added);
    tree.hear(8, Word::Added);
    tree.accept();
    let waiting = tree.queue.view_trees().next().unwrap().waits_for;
    assert_eq!(waiting, [(Some((children().topic, "next".into())), 1)].into());
    assert_eq!(tree.outcomes(), []);

    tree.hear(8, Word::Accepted);
    assert_eq!(tree.outcomes(), [(1, None)]);
}

#[test]
fn a_failure_leaves_the_root_with_its_holder_and_replays_it_afterwards() {
    let mut tree = Tree::new();
    tree.hear(7, Word::Added);
    tree.hear(7, Word::Failed);
    assert_eq!(tree.deliver(), None);
    tree.accept();

    assert_eq!(tree.outcomes(), [(1, Some(Failure::Stage("next".into(), children(), ROOT + 7)))]);
    assert_eq!(tree.deliver(), Some(2));
    assert!(!tree.hear_of(1, 9, Word::Added));
    tree.accept();
    assert_eq!(tree.outcomes()[1], (2, None));
}

#[test]
fn a_tree_fails_when_it_is_too_old_or_too_large() {
    let mut tree = Tree::new();
    tree.hear(7, Word::Added);
    tree.accept();
    assert_eq!(tree.queue.next_deadline(tree.world.now), Some(tree.world.now.instant + secs(10)));
    tree.world.advance(secs(10));
    tree.queue.tick(tree.world.now);

    assert_eq!(tree.deliver(), Some(2));
    (0..3).for_each(|child| tree.hear(child, Word::Added));
    tree.accept();
    assert_eq!(tree.outcomes(), [(1, Some(Failure::Timeout)), (2, Some(Failure::TooLarge))]);
}

#[test]
fn a_new_leader_gives_an_open_root_a_new_attempt_and_a_finished_one_its_notice() {
    let mut tree = Tree::new();
    let (rules, mut cursor) =
        (std::sync::Arc::new(tree.world.delivery_rules()), tree.queue.take_update());
    tree.queue = Queue::restore(rules.clone(), &cursor, ROOT + 1);
    assert_eq!(tree.deliver(), Some(2));

    tree.accept();
    cursor.apply(tree.queue.take_update());
    tree.queue = Queue::restore(rules, &cursor, ROOT + 1);
    assert_eq!((tree.deliver(), tree.outcomes(), cursor.start()), (None, vec![(2, None)], ROOT));

    tree.queue.told(&tree.queue.notices().cloned().collect::<Vec<_>>());
    cursor.apply(tree.queue.take_update());
    assert_eq!(cursor.start(), ROOT + 1);
}
