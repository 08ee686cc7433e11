"""The topics and groups. Split makes parts of a root. Audit and join both read those, and join
merges some of them into one record, which the sink reads."""

ROOTS, PARTS, JOINED = TOPICS = "roots", "parts", "joined"
OUTCOMES, DEAD_LETTERS = "outcomes", "dlq.roots"
SPLIT, JOIN, AUDIT, SINK = "split", "join", "audit", "sink"
READS = {SPLIT: ROOTS, JOIN: PARTS, AUDIT: PARTS, SINK: JOINED}
STAGES = [(topic, group) for group, topic in READS.items() if group != SPLIT]

WIDTH = 3
LOCK_SECONDS = 2
TIMEOUT_SECONDS = 4
DELIVERY_LIMIT = 3
# The audit rejects every part of such a root.
POISON = b"poison"
