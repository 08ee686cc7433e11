use klamm_formats::{Format, Invalid, declare_tuple};
use serde_json::json;

use crate::{assert_says, schema};

fn declare(name: &str, fields: &[&str]) -> Result<String, Invalid> {
    declare_tuple(name, &fields.iter().map(ToString::to_string).collect::<Vec<_>>())
}

#[test]
fn a_tuple_is_a_record_that_avro_reads() {
    let fields = ["double:INT", "s: short", "b:Byte=-7", "note:string=a=b: c", "ok:boolean=True"];
    let text = declare("9.word-count", &[&fields[..], &["raw:bytes=/wA=", "f:float=1.5"]].concat());
    let text = text.unwrap();
    let theirs = apache_avro::Schema::parse_str(&text).unwrap();
    assert_eq!(theirs.name().unwrap().name(), "_9_word_count");

    let tuple = schema(Format::Avro, text);
    assert_eq!(
        tuple.decode(&tuple.encode(&json!([4, 300])).unwrap()).unwrap(),
        r#"{"double":4,"s":300,"b":-7,"note":"a=b: c","ok":true,"raw":"/wA=","f":1.5}"#
    );
    for topic in ["string", "", "a.b"] {
        schema(Format::Avro, declare(topic, &["a:long"]).unwrap());
    }
}

#[test]
fn short_and_byte_keep_to_their_ranges() {
    let tuple = schema(Format::Avro, declare("t", &["s:short", "b:byte"]).unwrap());
    let wide = schema(Format::Avro, declare("t", &["s:int", "b:int"]).unwrap());
    tuple.check(&wide.encode(&json!([-32768, 127])).unwrap()).unwrap();
    for (values, words) in [
        (json!([32768, 0]), "the field s must be an integer from -32768 to 32767, not 32768"),
        (json!([0, -129]), "the field b must be an integer from -128 to 127, not -129"),
    ] {
        assert_says(tuple.encode(&values), words);
        assert_says(tuple.check(&wide.encode(&values).unwrap()), words);
    }
}

#[test]
fn a_bad_declaration_names_its_fault() {
    for (fields, words) in [
        (&[][..], "at least one field"),
        (&["word"], "\"word\" needs a type"),
        (&["a:int", "a:long"], "two fields are named a"),
        (&["a-b:int"], "\"a-b\" is not a legal name"),
        (&[":int"], "\"\" is not a legal name"),
        (&["a:text"], "unknown type \"text\": use int, long"),
        (&["a:null"], "unknown type"),
        (&["a:byte=200"], "the default of a must be an integer from -128 to 127"),
        (&["a:int=many"], "the default of a must be an integer"),
        (&["a:bytes=?"], "base64"),
    ] {
        assert_says(declare("t", fields), words);
    }
}
