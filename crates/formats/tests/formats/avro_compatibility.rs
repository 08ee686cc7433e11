use klamm_formats::Format::Avro;
use serde_json::{Value, json};

use crate::avro::record;
use crate::{assert_objects, schema};

#[test]
fn a_reader_follows_the_rules_of_resolution() {
    let holding = |of: Value| record("R", json!([{"name": "a", "type": of}]));
    let empty = record("R", json!([]));
    let defaulted =
        |default| record("R", json!([{"name": "a", "type": "int", "default": default}]));
    let symbols = |symbols: Value| json!({"type": "enum", "name": "E", "symbols": symbols});
    let fixed = |size| json!({"type": "fixed", "name": "F", "size": size});
    let list =
        |of| record("L", json!([{"name": "n", "type": ["null", "L"]}, {"name": "v", "type": of}]));
    let nested = |of| holding(json!({"type": "array", "items": {"type": "map", "values": of}}));
    let with = |mut json: Value, key: &str, value| {
        json[key] = value;
        json
    };
    for (reader, writer, words) in [
        (json!("long"), json!("int"), ""),
        (json!("float"), json!("long"), ""),
        (json!("double"), json!("float"), ""),
        (json!("bytes"), json!("string"), ""),
        (json!("string"), json!("bytes"), ""),
        (json!("int"), json!("long"), "the schema is written as long but read as int"),
        (json!("float"), json!("double"), "written as double"),
        (json!("int"), json!({"type": "int", "logicalType": "date"}), ""),
        (json!(["null", "long"]), json!("int"), ""),
        (json!("long"), json!(["int", "long"]), ""),
        (json!("int"), json!(["null", "int"]), "written as null"),
        (
            json!(["int", "null"]),
            json!(["null", "string"]),
            "string, which the reader's union lacks",
        ),
        (empty.clone(), holding(json!("int")), ""),
        (holding(json!("int")), empty.clone(), "a is not written, and has no default"),
        (defaulted(json!(1)), empty.clone(), ""),
        (defaulted(json!(null)), empty.clone(), "a default that does not fit"),
        (
            record("R", json!([{"name": "b", "type": "int", "aliases": ["a"]}])),
            holding(json!("int")),
            "",
        ),
        (record("S", json!([])), empty.clone(), "written as record R but read as record S"),
        (with(record("S", json!([])), "aliases", json!(["Z", "R"])), empty.clone(), ""),
        (record("other.R", json!([])), empty.clone(), ""),
        (symbols(json!(["B", "A"])), symbols(json!(["A"])), ""),
        (
            symbols(json!(["A"])),
            symbols(json!(["A", "B"])),
            "may be B, which the reader's enum lacks",
        ),
        (with(symbols(json!(["A"])), "default", json!("A")), symbols(json!(["A", "B"])), ""),
        (fixed(4), fixed(8), "written as 8 bytes, read as 4"),
        (list("long"), list("int"), ""),
        (list("int"), list("long"), "v is written as long"),
        (nested("int"), nested("string"), "a[].* is written as string"),
    ] {
        assert_objects(&schema(Avro, reader), &schema(Avro, writer), words);
    }
}

#[test]
fn a_long_chain_of_types_is_compared_without_recursion() {
    let chain = |last: &str| {
        let link = |n: usize| {
            let of = if n == 0 { last.to_owned() } else { format!("R{}", n - 1) };
            let fields = json!([{"name": "a", "type": of}]);
            json!({"name": format!("{last}{n}"), "type": record(&format!("R{n}"), fields), "default": 0})
        };
        let end = json!({"name": "end", "type": "R4999"});
        schema(Avro, record("Top", (0..5000).map(link).chain([end]).collect()))
    };
    let objections = chain("int").objections_to(&chain("long"));
    assert_eq!(objections.len(), 20);

    let top = |last: &str| {
        let text = chain(last).text().to_owned();
        crate::compile(Avro, "\"R4999\"", &[("Top", &text)]).unwrap()
    };
    assert_objects(&top("int"), &top("long"), "a.a is written as long but read as int");
}
