use fastrand::Rng;
use klamm_formats::Format::Json;
use serde_json::{Value, json};

use crate::{assert_says, compile, schema};

const DRAFTS: [&str; 5] = [
    "http://json-schema.org/draft-04/schema#",
    "http://json-schema.org/draft-06/schema#",
    "http://json-schema.org/draft-07/schema#",
    "https://json-schema.org/draft/2019-09/schema",
    "https://json-schema.org/draft/2020-12/schema",
];
const NAMES: [&str; 3] = ["a", "ab", "c"];

pub(crate) fn any_value(random: &mut Rng, depth: u32) -> Value {
    match random.u32(..if depth == 0 { 5 } else { 11 }) {
        0 => json!(null),
        1 => json!(random.bool()),
        2 => json!(random.i8(-1..4)),
        3 => json!(1.5),
        4 => json!(random.choice(NAMES)),
        5..8 => (0..random.u32(..4)).map(|_| any_value(random, depth - 1)).collect(),
        _ => (0..random.u32(..4))
            .map(|_| (random.choice(NAMES).unwrap(), any_value(random, depth - 1)))
            .collect(),
    }
}

pub(crate) fn any_schema(random: &mut Rng, keywords: &[&str], depth: u32) -> Value {
    let mut schema = json!({});
    for _ in 0..random.u32(1..4) {
        let keyword = *random.choice(keywords).unwrap();
        let name = random.choice(NAMES).unwrap();
        let types = ["null", "integer", "number", "string", "array", "object"];
        let inner = |random: &mut Rng| any_schema(random, keywords, depth - 1);
        schema[keyword] = match keyword {
            "type" => json!(random.choice(types)),
            "enum" => json!([any_value(random, 0), "other"]),
            "required" => json!([name]),
            "pattern" => json!("^a"),
            "uniqueItems" => json!(true),
            "multipleOf" => json!(random.u8(1..4)),
            _ if keyword.starts_with("min") || keyword.starts_with("max") => json!(random.u8(..3)),
            "dependencies" | "dependentRequired" if depth == 0 || keyword.ends_with('d') => {
                json!({name: ["c"]})
            }
            "additionalProperties" | "additionalItems" | "unevaluatedProperties"
                if random.bool() =>
            {
                json!(false)
            }
            _ if depth == 0 => continue,
            "properties" | "patternProperties" | "dependencies" | "dependentSchemas" => {
                json!({name: inner(random)})
            }
            "allOf" | "anyOf" | "oneOf" | "prefixItems" => json!([inner(random), inner(random)]),
            "items" if keywords.contains(&"additionalItems") && random.bool() => {
                json!([inner(random)])
            }
            "items" if random.u8(..4) == 0 => json!({"$ref": "#"}),
            _ => inner(random),
        };
    }
    schema
}

#[test]
fn verdicts_are_those_of_the_jsonschema_crate() {
    let common = "type type enum required pattern minimum maxItems uniqueItems properties \
        patternProperties additionalProperties items allOf anyOf oneOf not contains propertyNames \
        if if then else";
    let modern = "unevaluatedProperties unevaluatedItems dependentSchemas dependentRequired \
        minContains maxContains";
    let mut verdicts = [0, 0];
    for seed in 0..1500 {
        let random = &mut Rng::with_seed(seed);
        let draft = random.usize(..DRAFTS.len());
        let keywords = match draft {
            0..3 => format!("{common} additionalItems dependencies"),
            3 => format!("{common} additionalItems {modern}"),
            _ => format!("{common} prefixItems {modern}"),
        };
        let mut json = any_schema(random, &keywords.split(' ').collect::<Vec<_>>(), 2);
        json["$schema"] = json!(DRAFTS[draft]);
        let (ours, theirs) = (schema(Json, &json), jsonschema::validator_for(&json).unwrap());
        for _ in 0..20 {
            let value = any_value(random, 2);
            let fits = ours.check(value.to_string().as_bytes()).is_ok();
            assert_eq!(fits, theirs.is_valid(&value), "seed {seed}: {value} against {json}");
            verdicts[usize::from(fits)] += 1;
        }
    }
    assert!(verdicts.iter().all(|count| *count > 5000), "{verdicts:?}");
}

const PERSON: &str = r##"{"type": "object", "additionalProperties": false, "required": ["name"],
    "properties": {
        "name": {"type": "string", "format": "email", "default": null},
        "age": {"type": "integer", "minimum": 0, "default": 7},
        "address": {"oneOf": [{"type": "null"}, {"$ref": "#/definitions/address"}]}},
    "definitions": {"address": {"properties": {"lines": {"items": {"pattern": "^\\d+$"}}}}}}"##;

#[test]
fn a_misfit_names_its_field() {
    let person = schema(Json, PERSON);
    for (body, words) in [
        (&br#"{"name": 1}"#[..], "the field name is not of type \"string\""),
        (br#"{}"#, "the field name is missing"),
        (br#"{"name": "", "age": -1}"#, "the field age is less than the minimum of 0"),
        (br#"{"name": "", "x": 1}"#, "the field x is not allowed"),
        (br#"{"name": "", "address": {"lines": ["1", "x"]}}"#, "address.lines[1] does not match"),
        (br#"{"name": ""} x"#, "the value cannot be read as JSON: trailing characters"),
        (b"\"\xff\"", "the value is not valid UTF-8"),
        (&[b'['; 100_000], "recursion limit"),
    ] {
        assert_says(person.check(body), words);
        assert_says(person.decode(body), words);
    }
}

#[test]
fn json_goes_in_by_name_or_by_position() {
    let person = schema(Json, PERSON);
    for value in [json!(["no mail"]), json!(["no mail", 7]), json!({"name": "no mail"})] {
        assert_eq!(person.encode(&value).unwrap(), br#"{"name":"no mail","age":7}"#);
    }
    assert_says(person.encode(&json!([])), "the field name is missing");
    assert_says(person.encode(&json!(["", 1, null, 4])), "the value has 4 items");
    assert_eq!(person.decode(b"{ \"name\":\n\"a b\" }\n").unwrap(), r#"{"name":"a b"}"#);
    assert_eq!(schema(Json, json!({"type": "array"})).encode(&json!([1])).unwrap(), b"[1]");
}

#[test]
fn a_root_that_only_refers_to_a_definition_has_its_fields() {
    let text = r##"{"$ref": "#/definitions/a", "definitions":
        {"b": true, "a": {"type": "object", "properties": {"z": {}, "y": {}}}}}"##;
    assert_eq!(schema(Json, text).encode(&json!([1, 2])).unwrap(), br#"{"z":1,"y":2}"#);
}

#[test]
fn patterns_that_people_write_are_within_the_limits() {
    for (pattern, text) in [
        (r"^.{1,4000}$", "é".repeat(4000)),
        (r"^[\p{L} ]{1,100}$", "ж".repeat(100)),
        (r"^[\w.+-]{1,64}@[\w.-]{1,255}\.[a-z]{2,}$", "a.b@example.com".to_owned()),
        (r"^(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}==)?$", "AAAA".repeat(100_000)),
    ] {
        let schema = schema(Json, json!({"pattern": pattern}));
        assert_eq!(schema.check(json!(text).to_string().as_bytes()), Ok(()), "{pattern}");
        assert_says(schema.check(json!(text + "!").to_string().as_bytes()), "does not match");
    }
}

#[test]
fn the_draft_is_7_unless_the_schema_names_another() {
    let beside = json!({"$ref": "#/$defs/any", "type": "string", "$defs": {"any": {}}});
    for (draft, fits) in [(None, true), (Some(DRAFTS[4]), false), (Some("urn:unknown"), true)] {
        let mut json = beside.clone();
        draft.inspect(|draft| json["$schema"] = json!(draft));
        assert_eq!(schema(Json, json).check(b"1").is_ok(), fits, "{draft:?}");
    }
    assert_says(schema(Json, "false").check(b"1"), "is not allowed");
}

#[test]
fn key_order_is_no_part_of_the_normal_form() {
    let form = |text: &str| schema(Json, text).normal_form().to_owned();
    assert_eq!(
        form(r#"{"type":"string","title":"a"}"#),
        form(r#"{ "title":"a", "type":"string" }"#)
    );
    assert_ne!(form(r#"{"type":"string","title":"a"}"#), form(r#"{"type":"string","title":"b"}"#));
}

#[test]
fn a_reference_reaches_the_imports() {
    let imports = [
        ("count.json", r#"{"definitions": {"n": {"type": "integer"}}}"#),
        ("https://example.com/a/pair.json", r#"{"items": {"$ref": "count.json#/definitions/n"}}"#),
        ("../other/alias.json", r#"{"$ref": "https://example.com/a/pair.json"}"#),
    ];
    for root in [
        json!({"$ref": "https://example.com/a/pair.json"}),
        json!({"$ref": "../other/alias.json"}),
        json!({"$id": "https://example.com/x/y.json", "items": {"$ref": "count.json#/definitions/n"}}),
        json!({"items": {"$ref": "#n"}, "definitions": {"x": {"$id": "#n", "type": "integer"}}}),
    ] {
        let schema = compile(Json, &root.to_string(), &imports).unwrap();
        assert_eq!(schema.check(b"[1]"), Ok(()));
        assert_says(schema.check(b"[1, true]"), "the field [1] is not of type \"integer\"");
    }
    let schemas = schema(Json, json!({"$ref": DRAFTS[2]}));
    assert_eq!(schemas.check(PERSON.as_bytes()), Ok(()));
    assert_says(schemas.check(br#"{"title": 1}"#), "the field title");
}

#[test]
fn any_other_reference_is_refused_and_nothing_is_fetched() {
    let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    server.set_nonblocking(true).unwrap();
    let url = format!("http://{}/schema.json", server.local_addr().unwrap());
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "{}").unwrap();
    let path = file.path().display().to_string();
    for address in [url.clone(), format!("file://{path}"), path] {
        let root = json!({"properties": {"a": {"$ref": address}}}).to_string();
        assert_says(compile(Json, &root, &[]), "not among its references");
    }
    schema(Json, json!({"$schema": url, "$id": url}));
    assert_eq!(server.accept().unwrap_err().kind(), std::io::ErrorKind::WouldBlock);

    let endless = [("a.json", r#"{"items": {"$ref": "deeper/a.json"}}"#)];
    assert_says(compile(Json, r#"{"$ref": "a.json"}"#, &endless), "too many addresses");
}

#[test]
fn an_unsound_schema_is_refused() {
    let many =
        |count, each: fn(usize) -> Value| json!({"anyOf": (0..count).map(each).collect::<Value>()});
    for (json, words) in [
        (json!([]), "must be an object, true or false"),
        (json!({"type": "text"}), "the keyword type is malformed"),
        (json!({"definitions": {"a": {"minLength": -1}}}), "the keyword minLength is malformed"),
        (json!({"properties": {"a": 1}}), "\"a\" must be a schema"),
        (json!({"anyOf": []}), "one or more schemas"),
        (json!({"$ref": "#/nowhere"}), "cannot be followed"),
        (json!({"$ref": "#"}), "leads back to itself"),
        (json!({"anyOf": [{"not": {"$ref": "#"}}]}), "leads back to itself"),
        (json!({"pattern": "(?=a)"}), "looks ahead"),
        (json!({"pattern": "((a{100}){100}){100}"}), "too large"),
        (json!({"pattern": "(".repeat(2000) + &")".repeat(2000)}), "the pattern"),
        (json!({"patternProperties": {"(": {}}}), "the pattern \"(\" is malformed"),
        (json!({"pattern": "a".repeat(5000)}), "exceeds 4096 bytes"),
        (json!({"$id": "a".repeat(3000)}), "more than 2048 bytes"),
        (json!({"$schema": DRAFTS[4], "$dynamicRef": "#a"}), "$dynamicRef is not supported"),
        (json!({"required": vec![json!([]); 257]}), "more than 256 arrays and objects"),
        (json!({"pattern": r"(?i:[\s\S])"}), "sets a flag"),
        (many(20_000, |_| json!({})), "more than 20000 subschemas"),
        (many(257, |n| json!({"pattern": n.to_string()})), "more than 256 patterns"),
    ] {
        assert_says(compile(Json, &json.to_string(), &[]), words);
    }
}

/// Definitions that each refer to the next in the way that `link` makes of a `$ref`.
pub(crate) fn chain(length: usize, link: impl Fn(Value) -> Value, last: Value) -> Value {
    let to = |n: usize| json!({"$ref": format!("#/definitions/{n}")});
    let links = (0..length).map(|n| (n.to_string(), link(to(n + 1))));
    let definitions: Value = links.chain([(length.to_string(), last)]).collect();
    json!({"$ref": "#/definitions/0", "definitions": definitions})
}

#[test]
fn work_that_multiplies_is_cut_off() {
    for (keyword, last) in [("allOf", true), ("anyOf", false), ("oneOf", false)] {
        let fan = chain(60, |next| json!({"not": {"not": {keyword: [next, next]}}}), json!(last));
        assert_says(schema(Json, fan).check(b"1"), "too many steps");
    }
    let twice = json!({"allOf": [{"items": {"$ref": "#"}}, {"items": {"$ref": "#"}}]});
    let nested = |levels| "[".repeat(levels) + &"]".repeat(levels);
    assert_eq!(schema(Json, &twice).check(nested(8).as_bytes()), Ok(()));
    assert_says(schema(Json, &twice).check(nested(100).as_bytes()), "too many steps");

    let long = format!("\"{}\"", "ab".repeat(50_000));
    assert_says(
        schema(Json, json!({"pattern": "a([ab]{50}){50}c"})).check(long.as_bytes()),
        "too many steps",
    );
    let numbers: Value = (0..50_000).collect();
    let listed = schema(Json, json!({"items": {"enum": numbers}}));
    assert_says(listed.check(numbers.to_string().as_bytes()), "too many steps");

    let backtracking = schema(Json, json!({"pattern": "^(a+)+$"}));
    assert_says(
        backtracking.check(format!("\"{}!\"", "a".repeat(100_000)).as_bytes()),
        "not match",
    );
}

#[test]
fn nesting_has_a_limit() {
    let tree = schema(Json, json!({"anyOf": [{"type": "null"}, {"items": {"$ref": "#"}}]}));
    assert_eq!(tree.check(("[".repeat(127) + &"]".repeat(127)).as_bytes()), Ok(()));
    schema(Json, r#"{"items":"#.repeat(126) + "{}" + &"}".repeat(126));
    let deep = "[".repeat(125) + &"]".repeat(125);
    assert_eq!(schema(Json, format!(r#"{{"enum":[{deep}]}}"#)).check(deep.as_bytes()), Ok(()));

    let long = chain(9000, |next| json!({"anyOf": [next]}), json!(true));
    assert_says(schema(Json, long).check(b"1"), "more than 512 levels");
    let mut long = chain(
        600,
        |mut next| {
            next["unevaluatedProperties"] = json!(false);
            json!({"anyOf": [next], "unevaluatedProperties": false})
        },
        json!(true),
    );
    long["$schema"] = json!(DRAFTS[4]);
    assert_says(schema(Json, long).check(b"{}"), "more than 512 levels");
}

#[test]
fn a_large_payload_is_within_the_steps() {
    let choices: Vec<_> = (0..30).map(|n| json!({"properties": {"kind": {"const": n}}})).collect();
    let events = schema(Json, json!({"items": {"oneOf": choices}, "uniqueItems": true}));
    let body: Value = (0..10_000).map(|n| json!({"kind": n % 30, "n": n})).collect();
    assert_eq!(events.check(body.to_string().as_bytes()), Ok(()));
}

#[test]
fn items_are_unique_by_value_and_by_shape() {
    let unique = schema(Json, json!({"uniqueItems": true}));
    assert_says(unique.check(br#"[{"a": [1]}, 2, {"a": [1.0]}]"#), "has two equal items");
    assert_eq!(unique.check(b"[1e40, 1e41, 9007199254740992, 9007199254740993]"), Ok(()));
    let shape =
        |n: u32| (0..15).map(move |bit| if n >> bit & 1 == 1 { json!([[]]) } else { json!([]) });
    let shapes: Value = (0..10_000).map(|n| shape(n).collect::<Value>()).collect();
    assert_eq!(unique.check(shapes.to_string().as_bytes()), Ok(()));
}
