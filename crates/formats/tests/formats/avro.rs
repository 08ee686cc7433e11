use apache_avro::types::Value as Theirs;
use apache_avro::writer::datum::GenericDatumWriter;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use fastrand::Rng;
use klamm_formats::Format::Avro;
use serde_json::{Value, json};

use crate::{assert_says, compile, mutated, schema};

pub(crate) fn record(name: &str, fields: Value) -> Value {
    json!({"type": "record", "name": name, "fields": fields})
}

fn person() -> klamm_formats::Schema {
    let lines = json!([{"name": "lines", "type": {"type": "array", "items": "string"}}]);
    let fields = json!([
        {"name": "id", "type": "int"},
        {"name": "address", "type": ["null", record("Address", lines)], "default": null},
        {"name": "active", "type": "boolean", "default": true},
        {"name": "code", "type": {"type": "fixed", "name": "Code", "size": 1}, "default": "\u{ff}"},
    ]);
    schema(Avro, record("org.Person", fields))
}

/// A type, with one value of it as plain JSON and as apache-avro holds it.
fn sample(random: &mut Rng, depth: u32) -> (Value, Value, Theirs) {
    let name = format!("N{}", random.u64(..));
    let long = random.i64(..) >> random.u32(..64);
    let bytes: Vec<u8> = (0..random.usize(1..200)).map(|_| random.u8(..)).collect();
    let base64 = json!(BASE64_STANDARD.encode(&bytes));
    let real = f32::from(random.i8(..)) / 4.0;
    match random.u32(..if depth == 0 { 10 } else { 18 }) {
        0 => (json!("null"), json!(null), Theirs::Null),
        1 => (json!("boolean"), json!(long < 0), Theirs::Boolean(long < 0)),
        2 => (json!("int"), json!(long as i32), Theirs::Int(long as i32)),
        3 => (json!("long"), json!(long), Theirs::Long(long)),
        4 => (json!("float"), json!(real), Theirs::Float(real)),
        5 => (json!("double"), json!(long as f64 / 7.0), Theirs::Double(long as f64 / 7.0)),
        6 => (json!("bytes"), base64, Theirs::Bytes(bytes)),
        7 => {
            let text: String = bytes.into_iter().map(char::from).collect();
            (json!("string"), json!(text), Theirs::String(text))
        }
        8 => {
            let of = json!({"type": "fixed", "name": name, "size": bytes.len()});
            (of, base64, Theirs::Fixed(bytes.len(), bytes))
        }
        9 => {
            let of = json!({"type": "enum", "name": name, "symbols": ["A", "B"]});
            (of, json!("B"), Theirs::Enum(1, "B".into()))
        }
        kind @ 10..14 => {
            let (of, plain, theirs) = sample(random, depth - 1);
            let count = random.usize(..4);
            match kind {
                10 => {
                    let of = json!({"type": "array", "items": of});
                    (of, json!(vec![plain; count]), Theirs::Array(vec![theirs; count]))
                }
                11 => {
                    let theirs = Theirs::Map([(name.clone(), theirs)].into());
                    (json!({"type": "map", "values": of}), json!({name: plain}), theirs)
                }
                _ if of == "null" || of.is_array() => (of, plain, theirs),
                _ => (json!(["null", of]), plain, Theirs::Union(1, theirs.into())),
            }
        }
        _ => {
            let (mut fields, mut plain, mut theirs) = (vec![], json!({}), vec![]);
            for field in ["z", "a", "m"].into_iter().take(random.usize(..4)) {
                let inner = sample(random, depth - 1);
                fields.push(json!({"name": field, "type": inner.0}));
                plain[field] = inner.1;
                theirs.push((field.to_owned(), inner.2));
            }
            (record(&name, fields.into()), plain, Theirs::Record(theirs))
        }
    }
}

#[test]
fn payloads_are_those_of_apache_avro() {
    for seed in 0..400 {
        let random = &mut Rng::with_seed(seed);
        let (of, plain, theirs) = sample(random, 4);
        let their_schema = apache_avro::Schema::parse(of.clone()).unwrap();
        let writer = GenericDatumWriter::builder(&their_schema).build().unwrap();
        let body = writer.write_value_to_vec(theirs).unwrap();

        let ours = schema(Avro, of);
        assert_eq!(ours.check(&body), Ok(()), "seed {seed}");
        assert_eq!(ours.encode(&plain).unwrap(), body, "seed {seed}");
        assert_eq!(ours.decode(&body).unwrap().parse::<Value>().unwrap(), plain, "seed {seed}");
        assert!(body.is_empty() || ours.check(&body[..body.len() - 1]).is_err(), "seed {seed}");
        for _ in 0..10 {
            let damaged = mutated(random, &body);
            assert_eq!(ours.check(&damaged), ours.decode(&damaged).map(drop), "seed {seed}");
        }
    }
}

#[test]
fn a_misfit_names_its_field() {
    for (body, words) in [
        (&b"\x02\x02\x06\x02a\x02b\x02\xff"[..], "the field address.lines[2] is not valid UTF-8"),
        (b"\x02\x04", "the field address has union branch 2, but the schema has only 2"),
        (b"\x02\x00\x02x", "the field active is neither true nor false"),
        (b"\x02\x00\x01", "the field code is cut short"),
        (b"\x02\x00\x01xyz", "the value is followed by 2 stray bytes"),
        (b"\x80\x80\x80\x80\x10", "the field id must be an integer from"),
        (&[0xff; 11], "the field id holds a number of more than 64 bits"),
        (b"\x02\x02\x02\x01", "address.lines[0] has a negative length"),
        (b"\x02\x02\xfe\xff\xff\xff\x0f", "address.lines claims 2147483647 items in 0 bytes"),
        (b"\x02\x02\x01\x06\x02a\x00\x01x", "has a block of 2 bytes that claims 3"),
    ] {
        assert_says(person().check(body), words);
    }
    person().check(b"\x02\x02\x01\x04\x02a\x02\x02b\x00\x01x").unwrap();
}

#[test]
fn json_goes_in_by_name_or_by_position() {
    let person = person();
    let printed = r#"{"id":1,"address":{"lines":["a"]},"active":true,"code":"/w=="}"#;
    for value in [
        printed.parse().unwrap(),
        json!([1, {"lines": ["a"]}]),
        json!({"id": 1, "address": {"org.Address": {"lines": ["a"]}}}),
    ] {
        assert_eq!(person.decode(&person.encode(&value).unwrap()).unwrap(), printed);
    }
    for (value, words) in [
        (json!({}), "the field id is missing"),
        (json!({"id": 1, "age": 2}), "the field age is not in the schema"),
        (json!([1.5]), "the field id must be an integer"),
        (json!(["1"]), "not a string"),
        (json!([1, {"lines": ["a", 2]}]), "the field address.lines[1] must be a string, not 2"),
        (json!([1, null, true, "AAA="]), "the field code has 2 bytes, not 1"),
        (json!([1, 2, 3, 4, 5]), "the value has 5 items"),
        (json!({"id": 1, "é\n".repeat(9000): 2}), "is not in the schema"),
    ] {
        assert_says(person.encode(&value), words);
    }
}

#[test]
fn a_union_takes_the_first_branch_that_fits() {
    let union = schema(Avro, json!(["int", "long", "float", "double"]));
    for (value, branch) in [
        (json!(1), 0),
        (json!(1_i64 << 40), 1),
        (json!(0.5), 2),
        (json!("NaN"), 2),
        (json!(1e300), 3),
        (json!({"long": 1}), 1),
    ] {
        let body = union.encode(&value).unwrap();
        assert_eq!(body[0], branch * 2);
        assert_eq!(union.decode(&body).unwrap(), value.get("long").unwrap_or(&value).to_string());
    }
    assert_says(union.encode(&json!(true)), "no branch of the union [int, long, float, double]");
}

#[test]
fn spellings_of_one_schema_share_a_normal_form() {
    let form = |text: &str| schema(Avro, text).normal_form().to_owned();
    let plain = r#"{"type":"record","name":"a.R","fields":[{"name":"n","type":["int","a.R"]}]}"#;
    let other = r#"{ "fields": [{"type": [{"type":"int"}, "R"], "name": "n", "order": "ascending"}],
        "namespace": "a", "name": "R", "type": "record", "aliases": [] }"#;
    assert_eq!(form(plain), form(other));
    for (old, new) in [
        (r#""n""#, r#""n","doc":"d""#),
        (r#""n""#, r#""n","default":1"#),
        (r#""n""#, r#""n","aliases":["m"]"#),
        (r#""record""#, r#""record","owner":"x""#),
        (r#""int""#, r#"{"type":"int","logicalType":"date"}"#),
        ("a.R", "b.R"),
    ] {
        assert_ne!(form(plain), form(&plain.replace(old, new)), "{new}");
    }
}

#[test]
fn a_type_may_come_from_a_reference() {
    let suit = r#"{"type":"enum","name":"cards.Suit","symbols":["A","B"]}"#;
    let card = record("cards.Card", json!([{"name": "suit", "type": "Suit"}])).to_string();
    let imports = [("cards.Suit", suit), ("cards.Card", &card)];
    let either = compile(Avro, r#"["null","cards.Card"]"#, &imports).unwrap();
    assert_eq!(either.decode(&[2, 2]).unwrap(), r#"{"suit":"B"}"#);
    assert_says(compile(Avro, &card, &[]), "the type cards.Suit is not defined");
}

#[test]
fn an_unsound_schema_is_refused() {
    let field = json!({"name": "a", "type": "int"});
    let aliases: Vec<_> = (0..1000).map(|number| format!("a{number}")).collect();
    for (json, words) in [
        (json!(7), "7 is not a type"),
        (json!({}), "needs a \"type\""),
        (json!({"type": "array"}), "an array needs \"items\""),
        (json!(["int", {"type": "int"}]), "holds int twice"),
        (json!([["int"]]), "holds another union"),
        (json!({"type": "record", "name": "R"}), "R needs an array of \"fields\""),
        (record("R", json!([field, field])), "two fields named a"),
        (record("R", json!([{"name": "a"}])), "the field a needs a \"type\""),
        (record("R", json!([{"name": "a", "type": record("R", json!([]))}])), "R is defined twice"),
        (record("a b", json!([])), "not a legal name"),
        (record("int", json!([])), "a primitive type's name"),
        (json!({"type": "enum", "name": "E", "symbols": ["A", "A"]}), "the symbol A twice"),
        (json!({"type": "enum", "name": "E", "symbols": ["A"], "default": "B"}), "default of E"),
        (json!({"type": "fixed", "name": "F", "size": -1}), "F needs a \"size\""),
        (
            json!({"type": "fixed", "name": "n".repeat(1 << 19) + ".F", "aliases": aliases}),
            "its full names exceed",
        ),
    ] {
        assert_says(compile(Avro, &json.to_string(), &[]), words);
    }
}

#[test]
fn nesting_has_a_limit() {
    let arrays = |n| format!("{}\"int\"{}", r#"{"type":"array","items":"#.repeat(n), "}".repeat(n));
    schema(Avro, arrays(127));
    assert_says(compile(Avro, &arrays(30_000), &[]), "recursion limit");

    let list = schema(Avro, record("L", json!([{"name": "next", "type": ["null", "L"]}])));
    let body = |links: usize| [vec![2; links], vec![0]].concat();
    let value = |links| (0..=links).fold(json!(null), |next, _| json!({"next": next}));
    assert_eq!(list.encode(&value(127)).unwrap(), body(127));
    assert_eq!(list.decode(&body(127)).unwrap(), value(127).to_string());
    assert_says(list.encode(&value(128)), "more than 128 levels");
    assert_says(list.check(&body(1 << 20)), "more than 128 levels");

    let endless = schema(Avro, record("E", json!([{"name": "e", "type": "E", "default": {}}])));
    assert_says(endless.check(&[]), "more than 128 levels");
    assert_says(endless.encode(&json!({})), "its default does not fit");
}

#[test]
fn values_that_take_no_bytes_cannot_take_forever() {
    let nulls = schema(Avro, json!({"type": "array", "items": "null"}));
    assert_eq!(nulls.decode(&[4, 0]).unwrap(), "[null,null]");
    assert_says(nulls.check(b"\xfe\xff\xff\xff\xff\xff\x7f\x00"), "more than 1048576 empty items");

    let long = "b".repeat(1000);
    let doubling = (1..40).fold(record("R0", json!([])), |inner, level| {
        let fields = json!([
            {"name": "a", "type": inner, "default": {}},
            {"name": long, "type": format!("R{}", level - 1), "default": {}},
        ]);
        record(&format!("R{level}"), fields)
    });
    let doubling = schema(Avro, doubling);
    assert_eq!(doubling.check(&[]), Ok(()));
    assert_says(doubling.decode(&[]), "makes the JSON longer than 16777216 bytes");
    assert_says(doubling.encode(&json!({})), "too many steps");
}

#[test]
fn unions_within_unions_are_searched_once() {
    let fields =
        |next: Value, tag| json!([{"name": "next", "type": next}, {"name": "tag", "type": tag}]);
    let second = record("B", fields(json!(["null", "A", "B"]), "string"));
    let chain = schema(Avro, record("A", fields(json!(["null", "A", second]), "int")));
    let links = |last| (0..60).fold(last, |next, _| json!({"next": next, "tag": "b"}));
    let value = json!({"next": links(json!(null)), "tag": 1});
    assert_eq!(chain.decode(&chain.encode(&value).unwrap()).unwrap(), value.to_string());
    assert_says(chain.encode(&json!({"next": links(json!(7)), "tag": 1})), "fits no branch");
}
