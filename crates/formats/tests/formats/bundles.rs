//! What holds for all three formats.

use klamm_formats::Format::{Avro, Json, Protobuf};
use klamm_formats::{Format, MAX_IMPORTS, MAX_SCHEMA_BYTES};

use crate::{assert_objects, assert_says, compile, schema};

const SAMPLES: [(Format, &str); 3] = [
    (Avro, "{\n\"type\": \"array\",\n\"items\": \"int\", \"doc\": \"a \\\" b \\\\\" \n}\n"),
    (Json, "{\n\"type\": \"object\"\n}\n"),
    (Protobuf, "syntax = \"proto3\";\n// A note.\nmessage M {\n  int32 a = 1;\n}\n"),
];

#[test]
fn a_byte_order_mark_and_crlf_change_nothing() {
    for (format, text) in SAMPLES {
        let clean = schema(format, text);
        let saved = schema(format, format!("\u{feff}{}", text.replace('\n', "\r\n")));
        assert_eq!((saved.text(), saved.normal_form()), (clean.text(), clean.normal_form()));
        assert_eq!(schema(format, clean.text()).text(), clean.text());
        assert_eq!(clean.format(), format);
        assert_eq!(clean.serialized().is_some(), format == Protobuf);
    }
    let text = r#"{"type":"array","items":"int","doc":"a \" b \\"}"#;
    assert_eq!(schema(Avro, SAMPLES[0].1).text(), text);
}

#[test]
fn a_bundle_past_a_limit_is_refused() {
    for (format, text) in SAMPLES {
        let longest = format!("{text}{}", " ".repeat(MAX_SCHEMA_BYTES - text.len()));
        schema(format, &longest);
        assert_says(compile(format, &format!("{longest} "), &[]), "at most 1048576 bytes");
        assert_says(compile(format, text, &[("a", longest.as_str()); 4]), "than 4194304 bytes");
        assert_says(compile(format, text, &[("a", text); MAX_IMPORTS + 1]), "more than 500");
        assert_says(compile(format, text, &[("broken", "{")]), "in the reference broken");
        assert!(compile(format, "", &[]).is_err());
    }
}

#[test]
fn one_format_does_not_read_another() {
    let (reader, writer) = (schema(Avro, "\"string\""), schema(Json, "{}"));
    assert_objects(&reader, &writer, "the reader is Avro and the writer is JSON Schema");
}
