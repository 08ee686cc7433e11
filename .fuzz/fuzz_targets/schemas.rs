//! Schemas in all three formats, and payloads against them: a bad one gives an error, never a panic.
//! An input is a format's byte, a schema, a zero byte and a payload, so a real schema makes a seed.

#![no_main]

use klamm_formats::{Bundle, Format, Schema};

/// Chance would take long to spell a schema, so an empty one stands for these.
const SAMPLES: [(Format, &str); 3] = [
    (
        Format::Avro,
        r#"{"type":"record","name":"a.R","fields":[{"name":"n","type":"int","default":1},
        {"name":"u","type":["null","R","string","bytes","double",{"type":"map","values":"R"},
        {"type":"array","items":"R"},{"type":"enum","name":"E","symbols":["A"]}]}]}"#,
    ),
    (
        Format::Json,
        r##"{"type":"object","properties":{"a":{"items":{"$ref":"#"},"uniqueItems":true},
        "b":{"oneOf":[{"enum":[1,"x"]},{"pattern":"^a+"},{"multipleOf":0.5}]}},"required":["a"]}"##,
    ),
    (
        Format::Protobuf,
        r#"import "google/protobuf/struct.proto"; import "google/protobuf/timestamp.proto";
        message M { map<int32, M> a = 1; repeated sint32 b = 2; oneof o { string c = 3; M d = 4; }
        optional group G = 5 { required float e = 1; } optional google.protobuf.Value f = 6;
        repeated google.protobuf.Timestamp h = 7; enum E { Z = 0; } optional E i = 8; }"#,
    ),
];

fn compile(format: Format, text: &str) -> Option<Schema> {
    Schema::compile(&Bundle { format, text: text.into(), imports: Vec::new() }).ok()
}

static COMPILED: std::sync::LazyLock<[Schema; 3]> = std::sync::LazyLock::new(|| {
    SAMPLES.map(|(format, text)| compile(format, text).expect("a sample is sound"))
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((format, input)) = input.split_first() else { return };
    let sample = &COMPILED[usize::from(*format) % COMPILED.len()];
    let mut parts = input.splitn(2, |byte| *byte == 0);
    let text = String::from_utf8_lossy(parts.next().unwrap_or_default());
    let body = parts.next().unwrap_or_default();
    if text.is_empty() {
        try_payload(sample, body);
    } else if let Some(schema) = compile(sample.format(), &text) {
        let stored = compile(schema.format(), schema.text()).expect("its own text compiles");
        assert_eq!(stored.normal_form(), schema.normal_form());
        drop((schema.objections_to(sample), sample.objections_to(&schema)));
        drop((schema.objections_to(&stored), schema.serialized()));
        try_payload(&schema, body);
    }
});

fn try_payload(schema: &Schema, body: &[u8]) {
    let fits = schema.check(body).is_ok();
    let printed = schema.decode(body);
    assert!(fits || printed.is_err());
    let json = printed.as_ref().map_or(body, |printed| printed.as_bytes());
    if let Ok(value) = serde_json::from_slice(json) {
        drop(schema.encode(&value));
    }
}
