//! How each removed version differs from the oldest one that Kafka 4 keeps.

use std::ops::RangeInclusive;

use kafka_protocol::messages::ApiKey;

use self::Part::{Array, Bytes, ConfigSource, Fixed, Rest, Text, Within};

pub(super) enum Part {
    Fixed(usize),
    Text,
    Bytes,
    Array(&'static [Part]),
    /// A field that only these versions have, and the bytes that stand for it in the others.
    Within(RangeInclusive<i16>, &'static Part, &'static [u8]),
    /// Where a config comes from. Version 0 says only whether it is the default.
    ConfigSource,
    /// All that follows is alike in every version.
    Rest,
}

const fn since(version: i16, part: &'static Part, default: &'static [u8]) -> Part {
    Within(version..=i16::MAX, part, default)
}

const fn int(since_version: i16, default: &'static [u8; 4]) -> Part {
    since(since_version, &Fixed(4), default)
}

const fn unset_long(since_version: i16) -> Part {
    since(since_version, &Fixed(8), &[0xff; 8])
}

const fn null_text(since_version: i16) -> Part {
    since(since_version, &Text, &[0xff; 2])
}

const fn zero_byte(since_version: i16) -> Part {
    since(since_version, &Fixed(1), &[0])
}

const fn throttle_time(since_version: i16) -> Part {
    int(since_version, &[0; 4])
}

const MINUS_ONE: &[u8; 4] = &[0xff; 4];

/// The request, then the response.
type Layouts = (&'static [Part], &'static [Part]);

/// Added: the transactional id; the append time.
const PRODUCE: Layouts = (
    &[null_text(3), Rest],
    &[Array(&[Text, Array(&[Fixed(14), unset_long(2)])]), throttle_time(1)],
);

/// Added: the reply's limit and the isolation level; the last stable offset and what was aborted.
const FETCH: Layouts = (
    &[Fixed(12), int(3, &i32::MAX.to_be_bytes()), zero_byte(4), Rest],
    &[
        throttle_time(1),
        Array(&[
            Text,
            Array(&[Fixed(14), unset_long(4), since(4, &Array(&[Fixed(16)]), MINUS_ONE), Bytes]),
        ]),
    ],
);

/// Added: the generation, the member and the retention. Only version 1 has a commit time.
const OFFSET_COMMIT: Layouts = (
    &[
        Text,
        int(1, MINUS_ONE),
        since(1, &Text, &[0; 2]),
        unset_long(2),
        Array(&[Text, Array(&[Fixed(12), Within(1..=1, &Fixed(8), &[0xff; 8]), Text])]),
    ],
    &[Rest],
);

const UNCHANGED: Layouts = (&[Rest], &[Rest]);

/// Added: whether only to validate; the error's message.
const CREATE_TOPICS: Layouts = (
    &[
        Array(&[Text, Fixed(6), Array(&[Fixed(4), Array(&[Fixed(4)])]), Array(&[Text, Text])]),
        Fixed(4),
        zero_byte(1),
    ],
    &[throttle_time(2), Array(&[Text, Fixed(2), null_text(1)])],
);

const DELETE_TOPICS: Layouts = (&[Rest], &[throttle_time(1), Rest]);

/// Added: the epoch that the client takes for the current one; the epoch that was found.
const OFFSET_FOR_LEADER_EPOCH: Layouts = (
    &[Array(&[Text, Array(&[Fixed(4), int(2, MINUS_ONE), Fixed(4)])])],
    &[throttle_time(2), Array(&[Text, Array(&[Fixed(6), int(1, MINUS_ONE), Fixed(8)])])],
);

const SYNONYMS: Part = since(1, &Array(&[Text, Text, Fixed(1)]), &[0; 4]);

/// Added: synonyms.
const DESCRIBE_CONFIGS: Layouts = (
    &[Array(&[Fixed(1), Text, Array(&[Text])]), zero_byte(1)],
    &[
        Fixed(4),
        Array(&[
            Fixed(2),
            Text,
            Fixed(1),
            Text,
            Array(&[Text, Text, Fixed(1), ConfigSource, Fixed(1), SYNONYMS]),
        ]),
    ],
);

/// Added to each: the pattern's type, which was always literal.
const LITERAL: Part = since(1, &Fixed(1), &[3]);
const ACL: &[Part] = &[Fixed(1), Text, LITERAL, Text, Text, Fixed(2)];
const DESCRIBE_ACLS: Layouts =
    (ACL, &[Fixed(6), Text, Array(&[Fixed(1), Text, LITERAL, Array(&[Text, Text, Fixed(2)])])]);
const CREATE_ACLS: Layouts = (&[Array(ACL)], &[Rest]);
const DELETE_ACLS: Layouts = (
    &[Array(ACL)],
    &[
        Fixed(4),
        Array(&[
            Fixed(2),
            Text,
            Array(&[Fixed(2), Text, Fixed(1), Text, LITERAL, Text, Text, Fixed(2)]),
        ]),
    ],
);

pub(super) fn of(key: i16) -> Option<Layouts> {
    Some(match ApiKey::try_from(key).ok()? {
        ApiKey::Produce => PRODUCE,
        ApiKey::Fetch => FETCH,
        ApiKey::OffsetCommit => OFFSET_COMMIT,
        ApiKey::OffsetFetch | ApiKey::DescribeLogDirs => UNCHANGED,
        ApiKey::CreateTopics => CREATE_TOPICS,
        ApiKey::DeleteTopics => DELETE_TOPICS,
        ApiKey::OffsetForLeaderEpoch => OFFSET_FOR_LEADER_EPOCH,
        ApiKey::DescribeConfigs => DESCRIBE_CONFIGS,
        ApiKey::DescribeAcls => DESCRIBE_ACLS,
        ApiKey::CreateAcls => CREATE_ACLS,
        ApiKey::DeleteAcls => DELETE_ACLS,
        _ => return None,
    })
}
