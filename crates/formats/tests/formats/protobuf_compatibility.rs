use klamm_formats::Format::Protobuf;

use crate::protobuf::proto3;
use crate::{assert_objects, compile, schema};

#[test]
fn fields_are_matched_by_number() {
    let with =
        |fields| proto3(&format!("message M {{ {fields} }} message N {{}} enum E {{ Z = 0; }}"));
    for (reader, writer, words) in [
        ("int32 a = 1; string b = 2;", "int32 renamed = 1; bool c = 3;", ""),
        ("uint64 a = 1; bytes b = 2; E c = 3;", "bool a = 1; string b = 2; int32 c = 3;", ""),
        ("sint64 a = 1; sfixed32 b = 2;", "sint32 a = 1; fixed32 b = 2;", ""),
        ("sint32 a = 1;", "int32 a = 1;", "M.a is written as int32 but read as sint32"),
        ("double a = 1;", "float a = 1;", "written as float"),
        ("fixed64 a = 1;", "fixed32 a = 1;", "written as fixed32"),
        ("N a = 1;", "string a = 1;", "read as .N"),
        ("N a = 1;", "M a = 1;", "written as .M"),
        ("repeated string a = 1; N b = 2;", "string a = 1; repeated N b = 2;", ""),
        ("int32 a = 1;", "repeated int32 a = 1;", "only one of the two repeats"),
        ("optional int32 a = 1;", "int32 a = 1;", ""),
        ("int32 a = 1;", "optional int32 a = 1;", ""),
        ("map<int64, N> b = 1;", "map<int32, N> a = 1;", ""),
        ("map<string, N> a = 1;", "map<string, E> a = 1;", "written as map<string, .E>"),
        ("", "map<string, N> a = 1;", ""),
        ("oneof o { int32 a = 1; int32 b = 2; }", "int32 a = 1;", ""),
        ("oneof o { int32 a = 1; int32 b = 2; }", "oneof o { int32 a = 1; }", ""),
        ("oneof p { int32 a = 1; int32 b = 2; }", "oneof o { int32 a = 1; int32 b = 2; }", ""),
        ("int32 a = 1; int32 b = 2;", "oneof o { int32 a = 1; int32 b = 2; }", ""),
        ("oneof o { int32 a = 1; int32 b = 2; }", "int32 a = 1; int32 b = 2;", "M.o joins a and b"),
        ("oneof o { int32 a = 1; int32 b = 2; }", "oneof o { int32 a = 1; } int32 b = 2;", "joins"),
        (
            "oneof o { int32 a = 1; }",
            "oneof o { int32 a = 1; int32 b = 2; }",
            "M.b is missing from",
        ),
    ] {
        assert_objects(&with(reader), &with(writer), words);
    }
}

#[test]
fn messages_packages_and_required_fields_must_stay() {
    for (reader, writer, words) in [
        ("message N {} message M {}", "message M {}", ""),
        ("message M {}", "message M {} message N {}", "N is a message that the reader lacks"),
        ("message M {}", "message M { message N {} }", "M.N is a message"),
        ("message M {}", "message M {} enum E { A = 1; }", ""),
        ("package b; message M {}", "package a; message M {}", "its package from \"a\" to \"b\""),
        ("message M { required bool a = 1; }", "message M {}", "M.a is required, but the writer"),
        ("message M {}", "message M { required bool a = 1; }", "but the reader lacks it"),
        (
            "message M { required bool a = 1; }",
            "message M { optional bool a = 1; }",
            "leave it out",
        ),
        ("message M { optional bool a = 1; }", "message M { required bool a = 1; }", ""),
    ] {
        assert_objects(&schema(Protobuf, reader), &schema(Protobuf, writer), words);
    }
}

#[test]
fn a_change_in_an_import_counts() {
    let with = |of: &str| {
        let import = format!("message I {{ optional {of} a = 1; optional I next = 2; }}");
        let root = "import 'i.proto'; message M { map<string, I> i = 1; }";
        compile(Protobuf, root, &[("i.proto", &import)]).unwrap()
    };
    assert_objects(&with("int64"), &with("int32"), "");
    assert_objects(&with("string"), &with("int32"), "I.a is written as int32");
}
