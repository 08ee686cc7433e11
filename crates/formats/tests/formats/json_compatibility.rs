use fastrand::Rng;
use klamm_formats::Format::Json;
use serde_json::{Value, json};

use crate::json::{any_schema, any_value, chain};
use crate::{assert_objects, schema};

/// The first reads what the second writes. The other way round, it raises the objection.
#[track_caller]
fn assert_wider(wide: Value, narrow: Value, words: &str) {
    let (wide, narrow) = (schema(Json, wide), schema(Json, narrow));
    assert_objects(&wide, &narrow, "");
    assert_objects(&narrow, &wide, words);
}

#[test]
fn assertions_may_be_relaxed() {
    for (wide, narrow, words) in [
        (json!({}), json!({"type": "string"}), "may be written as null or a boolean"),
        (json!({"type": "number"}), json!({"type": "integer"}), "may be written as a number"),
        (json!({"type": ["string", "null"]}), json!({"type": "string"}), "written as null"),
        (json!({"enum": [1, 2]}), json!({"const": 1}), "may be 2, which the reader does not allow"),
        (json!({"type": "string"}), json!({"enum": ["a"]}), "listed values"),
        (json!({"maxLength": 5}), json!({"maxLength": 4}), "has maxLength 4 in the reader"),
        (json!({}), json!({"minItems": 1}), "minItems"),
        (json!({"minimum": 0}), json!({"exclusiveMinimum": 0}), "exclusiveMinimum"),
        (json!({"maximum": 9}), json!({"maximum": 8.5}), "maximum"),
        (json!({"multipleOf": 0.1}), json!({"multipleOf": 0.3}), "multipleOf"),
        (json!({}), json!({"pattern": "a"}), "pattern"),
        (json!({}), json!({"uniqueItems": true}), "uniqueItems"),
        (json!({}), json!({"dependencies": {"a": ["b"]}}), "dependencies"),
        (json!({}), json!({"dependencies": {"a": {"required": ["b"]}}}), "stricter dependency"),
        (json!({"items": {}}), json!({"items": {"type": "null"}}), "[] may be written"),
        (json!({"items": [{}]}), json!({"items": [{}, {"type": "null"}]}), "[1] may be written"),
        (json!({"not": {"type": "integer"}}), json!({"not": {"type": "number"}}), "rules out"),
        (json!(true), json!(false), "does not allow it"),
    ] {
        assert_wider(wide, narrow, words);
    }
}

#[test]
fn a_closed_model_may_gain_properties_and_an_open_one_lose_them() {
    let object = |properties: Value, others: Value| json!({"type": "object", "properties": properties, "additionalProperties": others});
    let (text, one) = (json!({"type": "string"}), json!({"a": {"type": "string"}}));
    let (open, closed) = (json!(true), json!(false));
    for (wide, narrow, words) in [
        (
            object(one.clone(), closed.clone()),
            object(json!({}), closed.clone()),
            "a may be written",
        ),
        (object(json!({}), open.clone()), object(one.clone(), open.clone()), "a is new, and the"),
        (object(json!({"a": {}}), open.clone()), object(json!({}), open.clone()), ""),
        (object(json!({}), open), object(json!({}), closed.clone()), "* may be written"),
        (object(one.clone(), text.clone()), object(json!({}), text.clone()), ""),
        (
            json!({"patternProperties": {"^a": text}}),
            json!({"patternProperties": {"^a": text}, "properties": one}),
            "",
        ),
        (json!({}), json!({"required": ["a"]}), "a is required, but the writer may leave it out"),
    ] {
        assert_wider(wide, narrow, words);
    }
    let mut defaulted = object(json!({"a": {"type": "string", "default": ""}}), closed.clone());
    defaulted["required"] = json!(["a"]);
    assert_wider(defaulted, object(json!({}), closed), "a may be written");
}

#[test]
fn choices_may_be_added_and_references_are_followed() {
    let (none, text) = (json!({"type": "null"}), json!({"type": "string"}));
    let tree = |of| {
        json!({"$ref": "#/definitions/t", "definitions": {"t": {"type": "object", "properties": {
            "next": {"oneOf": [none, {"$ref": "#/definitions/t"}]}, "v": {"type": of}}}}})
    };
    let inline = json!({"properties": {"a": {"items": {"type": "integer"}}}});
    let referred = json!({"properties": {"a": {"$ref": "#/definitions/a"}},
        "definitions": {"a": {"items": {"type": "number"}}}});
    for (wide, narrow, words) in [
        (json!({"oneOf": [none, text]}), text.clone(), "may be written as null"),
        (json!({"oneOf": [none, text]}), json!({"type": ["string", "null"]}), ""),
        (json!({"anyOf": [text, none]}), json!({"oneOf": [none, text]}), ""),
        (json!({"oneOf": [none, text]}), json!({"oneOf": [text]}), "none of the reader's choices"),
        (json!({"allOf": [text]}), json!({"allOf": [{"minLength": 1}, text]}), "minLength"),
        (tree("number"), tree("integer"), "v may be written as a number"),
        (referred, inline, "a[] may be written as a number"),
    ] {
        assert_wider(wide, narrow, words);
    }
}

#[test]
fn a_reader_without_objections_accepts_what_the_writer_does() {
    let keywords = "type type type enum required minimum maximum multipleOf maxLength minItems \
        properties properties additionalProperties items additionalItems allOf anyOf not";
    let keywords: Vec<_> = keywords.split(' ').collect();
    let random = &mut Rng::with_seed(1);
    let values: Vec<_> = (0..150).map(|_| any_value(random, 2).to_string()).collect();
    let with_verdicts = |json| {
        let schema = schema(Json, json);
        let fits: Vec<_> = values.iter().map(|it| schema.check(it.as_bytes()).is_ok()).collect();
        (schema, fits)
    };
    let schemas: Vec<_> =
        (0..150).map(|_| with_verdicts(any_schema(random, &keywords, 2))).collect();
    let mut compatible = 0;
    for (reader, read) in &schemas {
        assert_objects(reader, reader, "");
        for (writer, written) in &schemas {
            if reader.objections_to(writer).is_empty() {
                compatible += 1;
                let lost = (0..values.len()).find(|at| written[*at] && !read[*at]);
                assert_eq!(
                    lost.map(|at| &values[at]),
                    None,
                    "reader {reader:?}\nwriter {writer:?}"
                );
            }
        }
    }
    assert!(compatible > 1000, "{compatible}");
}

#[test]
fn hostile_schemas_are_compared_within_limits() {
    let fan = |of| {
        let link = |next: Value| json!({"properties": {"a": next, "b": next}});
        schema(Json, chain(60, link, json!({"type": of})))
    };
    assert_objects(&fan("number"), &fan("integer"), "");
    assert_eq!(fan("integer").objections_to(&fan("number")).len(), 20);

    for keyword in ["items", "not", "additionalProperties"] {
        let long = |last| schema(Json, chain(1000, |next| json!({keyword: next}), json!(last)));
        assert_eq!(
            long(false).objections_to(&long(true)),
            ["the schema is too intricate to compare"]
        );
    }
}
