use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use fastrand::Rng;
use klamm_formats::Format::Protobuf;
use klamm_formats::Schema;
use prost_reflect::prost::Message;
use prost_reflect::prost::encoding::encode_varint;
use prost_reflect::prost_types::{DescriptorProto, FileDescriptorProto};
use prost_reflect::{DescriptorPool, DynamicMessage};
use protox::file::{FileResolver, GoogleFileResolver};
use serde_json::{Value, json};

use crate::{assert_says, compile, mutated, schema};

pub(crate) fn proto3(text: &str) -> Schema {
    schema(Protobuf, format!("syntax = 'proto3'; {text}"))
}

const ORDER: &str = r#"
    syntax = "proto3";
    package shop;
    import "google/protobuf/timestamp.proto";
    message Order {
        string user_name = 2;
        int64 id = 1;
        map<int32, Line> by_number = 3;
        message Line { repeated string notes = 1; repeated sint32 counts = 2; }
        repeated Line lines = 4;
        oneof payment { bytes card = 5; fixed64 account = 6; }
        optional double weight = 7;
        State state = 8;
        google.protobuf.Timestamp at = 9;
    }
    enum State { NEW = 0; PAID = 1; }
    message Receipt { bool paid = 1; }"#;

const ORNATE: &str = r#"
    syntax = "proto2";
    package a.b;
    import "confluent/meta.proto";
    import public "confluent/type/decimal.proto";
    import "google/protobuf/descriptor.proto";
    option java_package = "x\"y\né";
    option optimize_for = SPEED;
    extend google.protobuf.FieldOptions { repeated float scale = 5000; }
    message M {
        option (confluent.message_meta) = { doc: "d" params: [{key: "z" value: "1"}, {key: "a" value: "2"}] };
        message First {}
        map<string, E> by_name = 9;
        required bytes raw = 1 [default = "\0\377\"", (confluent.field_meta).tags = "PII"];
        optional string text = 2 [default = "é\\", json_name = "words", deprecated = true];
        optional double real = 3 [default = -inf, (scale) = 1.5, (scale) = -2e30];
        repeated int32 packed = 4 [packed = true];
        optional group Part = 5 { optional E e = 1 [default = ONE]; }
        oneof choice { confluent.type.Decimal price = 6; group Other = 7 { required int32 n = 1; } }
        message Last { extend M { optional int32 extra = 100; } }
        extensions 100 to max;
        reserved 20, 30 to 40;
        reserved "old";
    }
    enum E { option allow_alias = true; TWO = 2; ONE = -1 [deprecated = true]; UNO = -1; reserved 5 to 6; }
    service S { rpc Go(stream M) returns (M.First) { option deprecated = true; } }"#;

fn descriptor(schema: &Schema) -> FileDescriptorProto {
    let bytes = BASE64_STANDARD.decode(schema.serialized().unwrap()).unwrap();
    FileDescriptorProto::decode(bytes.as_slice()).unwrap()
}

#[test]
fn payloads_are_those_of_prost_reflect() {
    let ours = schema(Protobuf, ORDER);
    let mut pool = DescriptorPool::global();
    pool.add_file_descriptor_proto(descriptor(&ours)).unwrap();
    let order = pool.get_message_by_name("shop.Order").unwrap();
    for seed in 0..300 {
        let random = &mut Rng::with_seed(seed);
        let mut line = || json!({"notes": vec![random.char(..); random.usize(..3)], "counts": vec![random.i32(..); random.usize(..3)]});
        let (first, second) = (line(), line());
        let mut value = json!({
            "user_name": random.char(..), "id": random.i64(..) >> random.u32(..64),
            "by_number": {random.i32(..).to_string(): first}, "lines": [second],
            "weight": random.bool().then(|| random.f64()), "state": random.choice(["NEW", "PAID"]),
            "at": random.bool().then_some("2020-01-02T03:04:05Z"),
        });
        if random.bool() {
            value["account"] = json!(random.u64(..));
        } else {
            value["card"] = json!("AP8=");
        }
        let theirs = DynamicMessage::deserialize(order.clone(), &value).unwrap();
        let body = [vec![0], theirs.encode_to_vec()].concat();
        assert_eq!(ours.encode(&value).unwrap(), body, "seed {seed}");
        assert_eq!(ours.decode(&body).unwrap().parse::<Value>().unwrap(), value, "seed {seed}");
        for _ in 0..20 {
            let damaged = mutated(random, &body[1..]);
            let fits = ours.check(&[&[0], &damaged[..]].concat()).is_ok();
            let decodes = DynamicMessage::decode(order.clone(), damaged.as_slice()).is_ok();
            // prost-reflect takes a map's entry whatever wire type it comes with.
            let is_odd_entry = || {
                let misfit = ours.check(&[&[0], &damaged[..]].concat()).unwrap_err();
                misfit.field == "by_number" && misfit.problem.starts_with("is sent as")
            };
            assert!(fits == decodes || (decodes && is_odd_entry()), "seed {seed}: {damaged:?}");
        }
    }
}

#[test]
fn indexes_choose_the_message() {
    let order = schema(Protobuf, ORDER);
    assert_eq!(order.decode(&[2, 2, 8, 1]).unwrap(), r#"{"paid":true}"#);
    assert_eq!(order.decode(&[2, 0]), order.decode(&[0]));
    // The map's entry is the first nested message.
    assert_eq!(order.decode(&[4, 0, 2, 16, 1]).unwrap(), r#"{"notes":[],"counts":[-1]}"#);
    for body in [&[][..], &[1], &[2, 4], &[2, 1], &[4, 2, 0], &[0xfe, 0xff, 0xff, 0x7f, 0]] {
        assert_says(order.check(body), "does not start with the indexes");
    }
}

#[test]
fn a_misfit_names_its_field() {
    let order = schema(Protobuf, ORDER);
    for (body, words) in [
        (
            &b"\0\x22\0\x22\x05\x0a\0\x0a\x01\xff"[..],
            "the field lines[1].notes[1] is not valid UTF-8",
        ),
        (b"\0\x10\x01", "the field user_name is sent as a varint, but its type needs bytes"),
        (b"\0\x22\x03\x12\x01\x80", "the field lines[0].counts is cut short"),
        (b"\0\x2a\xff\xff\xff\xff\x0f", "the field card is cut short"),
        (b"\0\x08\x01\0", "the value has bytes that start no field"),
        (b"\0\x7c", "ends a group that it has not begun"),
    ] {
        assert_says(order.check(body), words);
    }
    assert_eq!(order.check(b"\0\x78\x01\x7b\x08\x01\x7c\x7a\x01\xff"), Ok(()));

    let ornate = schema(Protobuf, ORNATE);
    assert_says(ornate.check(b"\0"), "the field raw is missing");
    assert_says(ornate.check(b"\0\x0a\0\x3b\x3c"), "the field other.n is missing");
    assert_says(ornate.encode(&json!({})), "the field raw is missing");
    assert_eq!(
        ornate.decode(b"\0\x0a\0\x2b\x2c").unwrap(),
        r#"{"by_name":{},"raw":"","text":"é\\","real":"-Infinity","packed":[],"part":{"e":"ONE"}}"#
    );
}

#[test]
fn json_goes_in_by_name_or_by_position() {
    let order = schema(Protobuf, ORDER);
    for value in
        [json!(["a", 7]), json!({"user_name": "a", "id": 7}), json!({"userName": "a", "id": "7"})]
    {
        assert_eq!(
            order.decode(&order.encode(&value).unwrap()).unwrap(),
            r#"{"user_name":"a","id":7,"by_number":{},"lines":[],"weight":null,"state":"NEW","at":null}"#
        );
    }
    for (value, words) in [
        (json!({"name": "a"}), "the field name is not in the schema"),
        (json!([1]), "the field user_name must be a string, not 1"),
        (json!({"lines": [{"counts": [1, 3e9]}]}), "lines[0].counts[1] must be an integer from"),
        (json!({"account": -1}), "account must be an integer from 0"),
        (json!({"account": 1, "card": ""}), "card shares a oneof of Order with account"),
        (json!({"state": "LOST"}), "no value of shop.State"),
        (json!({"by_number": {"x": {}}}), "by_number has the key \"x\""),
        (json!({"at": "noon"}), "at is not a google.protobuf.Timestamp"),
        (json!({"user_name": "", "userName": ""}), "is given again"),
        (json!(vec![0; 10]), "the value has 10 items"),
    ] {
        assert_says(order.encode(&value), words);
    }
}

#[test]
fn well_known_types_come_back_as_they_went_in() {
    let imports = ["any", "duration", "struct", "timestamp", "wrappers"];
    let imports = imports.map(|name| format!("import 'google/protobuf/{name}.proto';")).concat();
    let known = proto3(&format!(
        "{imports} package google.protobuf.mine; message M {{ Any a = 1; Duration d = 2; \
         Struct s = 3; Timestamp t = 4; Int64Value w = 5; Value v = 6; }}"
    ));
    let value = json!({"a": {"type_url": "x/y", "value": "AA=="}, "d": "1.500s", "s": {"k": [null]},
        "t": {"seconds": i64::MAX, "nanos": -1}, "w": 5, "v": null});
    let printed = known.decode(&known.encode(&value).unwrap()).unwrap();
    assert_eq!(printed.parse::<Value>().unwrap(), value);

    let arrays = |levels| json!({"v": (0..levels).fold(json!(true), |inner, _| json!([inner]))});
    let printed = known.decode(&known.encode(&arrays(49)).unwrap()).unwrap();
    assert_eq!(printed.parse::<Value>().unwrap()["v"], arrays(49)["v"]);
    assert_says(known.encode(&arrays(126)), "more than 100 levels");
}

#[test]
fn a_descriptor_in_base64_is_the_same_schema() {
    let google = ["descriptor", "struct", "type"].map(|name| {
        let file = GoogleFileResolver::new().open_file(&format!("google/protobuf/{name}.proto"));
        let file = FileDescriptorProto { source_code_info: None, ..file.unwrap().into() };
        BASE64_STANDARD.encode(file.encode_to_vec())
    });
    for text in google.iter().map(String::as_str).chain([ORDER, ORNATE]) {
        let written = schema(Protobuf, text);
        let sent = schema(Protobuf, written.serialized().unwrap());
        assert_eq!(sent.normal_form(), written.normal_form());
        assert_eq!(sent.text(), written.normal_form());
        assert_eq!(descriptor(&sent), descriptor(&written));
    }
    let printed = schema(Protobuf, ORNATE).normal_form().to_owned();
    for part in ["tags: \"PII\"", "(.a.b.scale) = -2e30", "{ key: \"a\", value: \"2\" }"] {
        assert!(printed.contains(part), "{part} is not in {printed}");
    }

    // Python's descriptors have a file name of their own, and no JSON names.
    let order = schema(Protobuf, ORDER);
    let mut python = FileDescriptorProto { name: Some("o.proto".into()), ..descriptor(&order) };
    python.message_type[0].field.iter_mut().for_each(|field| field.json_name = None);
    let python = schema(Protobuf, BASE64_STANDARD.encode(python.encode_to_vec()));
    assert_eq!(python.normal_form(), order.normal_form());
}

#[test]
fn spellings_of_one_schema_share_a_normal_form() {
    let form = |text: &str| proto3(text).normal_form().to_owned();
    let plain = form("package p; message M { map<string, M> a_b = 1; }");
    assert_eq!(
        plain,
        form("package p; /* {{ */ message M{map<string,.p.M>a_b=1[json_name='aB'];}")
    );
    // As Confluent's Java client prints a map.
    let spelled_out = "package p; message M { repeated .p.M.ABEntry a_b = 1; \
        message ABEntry { option map_entry = true; string key = 1; .p.M value = 2; } }";
    assert_eq!(plain, form(spelled_out));
    assert_ne!(plain, form("package p; message M { map<string, M> a_b = 1 [json_name='x']; }"));
    assert_ne!(plain, form("package p; message M { map<string, M> a_b = 1 [deprecated=true]; }"));
}

#[test]
fn an_import_comes_from_the_bundle_and_never_from_a_file() {
    let money = proto3("package m; message Money { int32 cents = 1; }");
    let root = "syntax = 'proto3'; import 'a/money.proto'; message M { m.Money price = 1; }";
    for text in [money.text(), &money.serialized().unwrap()] {
        let priced = compile(Protobuf, root, &[("a/money.proto", text)]).unwrap();
        assert_eq!(priced.decode(&[0, 10, 2, 8, 5]).unwrap(), r#"{"price":{"cents":5}}"#);
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, money.text()).unwrap();
    assert_says(compile(Protobuf, root, &[]), "a/money.proto, which is not among its references");
    let root = root.replace("a/money.proto", file.path().to_str().unwrap());
    assert_says(compile(Protobuf, &root, &[]), "import path");
}

#[test]
fn the_longest_chain_of_imports_compiles() {
    let file = |n: usize| {
        let imports = (n.saturating_sub(2)..n).map(|earlier| format!("import public '{earlier}';"));
        format!("{} message M{n} {{ optional M0 m = 1; }}", imports.collect::<String>())
    };
    let files: Vec<_> = (0..500).map(|n| (n.to_string(), file(n))).collect();
    let imports: Vec<_> = files.iter().map(|(name, text)| (&name[..], &text[..])).collect();
    let last = compile(Protobuf, &file(500), &imports).unwrap();
    assert_eq!(last.decode(&[0]).unwrap(), r#"{"m":null}"#);
}

const OPTION: &str = "import 'google/protobuf/descriptor.proto'; message O { optional O o = 1; } \
    extend google.protobuf.FileOptions { optional O o = 5000; }";

#[test]
fn an_unsound_schema_is_refused() {
    for (text, words) in [
        ("syntax = 'proto3';\nmessage M {\n int32 a = ;\n}".to_owned(), "line 3:"),
        (
            "syntax = 'proto3';\nmessage M { N a = 1; }".to_owned(),
            "line 2:13: name 'N' is not defined",
        ),
        ("message M { optional int32 a = 1; optional int32 b = 1; }".to_owned(), "already used"),
        ("edition = \"2023\"; message M {}".to_owned(), "line 1:"),
        (format!("enum E {{ A = 0; {} }}", "reserved 1;".repeat(1001)), "more than 1000 ranges"),
        ("2p2c".to_owned(), "neither .proto text nor a descriptor"),
        ("nonsense".to_owned(), "neither .proto text nor a descriptor"),
        (
            "message M { option map_entry = true; } message N { repeated M m = 1; }".to_owned(),
            "map",
        ),
        ("message M {".repeat(50_000), "more than 32 levels"),
        (format!("{OPTION} option (o) = {{ {}", "o < ".repeat(50_000)), "more than 32 levels"),
        (format!("{OPTION} option (o){} = {{}};", " . o".repeat(50_000)), "more than 32 levels"),
        (format!("package {}; message M {{}}", "p".repeat(600)), "longer than 512 bytes"),
    ] {
        assert_says(compile(Protobuf, &text, &[]), words);
    }
    let deep = (0..99).fold(DescriptorProto::default(), |inner, _| DescriptorProto {
        nested_type: vec![inner],
        ..DescriptorProto::default()
    });
    let deep = FileDescriptorProto { message_type: vec![deep], ..FileDescriptorProto::default() };
    assert_says(compile(Protobuf, &BASE64_STANDARD.encode(deep.encode_to_vec()), &[]), "32 levels");
}

#[test]
fn a_schema_at_the_limit_of_nesting_compiles() {
    schema(Protobuf, "message M {".repeat(31) + &"}".repeat(31));
    let (name, value) = (".o".repeat(32), "{ o ".repeat(31) + "{}" + &"}".repeat(31));
    schema(Protobuf, format!("{OPTION} option (o){name} = {value};"));
    schema(Protobuf, format!("option java_package = '\\'{0}'; // {0}\n/* {0} */", "{".repeat(99)));
}

#[test]
fn a_damaged_descriptor_is_refused_or_works() {
    let sound = BASE64_STANDARD.decode(schema(Protobuf, ORDER).serialized().unwrap()).unwrap();
    let mut accepted = 0;
    for seed in 0..1500 {
        let damaged = BASE64_STANDARD.encode(mutated(&mut Rng::with_seed(seed), &sound));
        if let Ok(it) = compile(Protobuf, &damaged, &[]) {
            accepted += 1;
            assert_eq!(schema(Protobuf, it.text()).normal_form(), it.normal_form(), "seed {seed}");
            assert_eq!(it.check(&[0]).is_ok(), it.decode(&[0]).is_ok(), "seed {seed}");
        }
    }
    assert!(accepted > 10, "{accepted}");
}

#[test]
fn a_payload_has_a_limit_of_nesting() {
    let list = proto3("message L { L next = 1; }");
    let body = |links| {
        let message = (0..links).fold(Vec::new(), |inner: Vec<u8>, _| {
            let mut outer = vec![10];
            encode_varint(inner.len() as u64, &mut outer);
            [outer, inner].concat()
        });
        [vec![0], message].concat()
    };
    let value = |links| (0..=links).fold(json!(null), |next, _| json!({"next": next}));
    assert_eq!(list.decode(&body(99)).unwrap(), value(99).to_string());
    assert_eq!(list.encode(&value(99)).unwrap(), body(99));
    assert_says(list.check(&body(100)), "more than 100 levels");
    assert_says(list.encode(&value(100)), "more than 100 levels");
    assert_says(list.check(&[vec![0], vec![0x7b; 1 << 20]].concat()), "more than 100 levels");
}
