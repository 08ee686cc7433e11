//! Each test runs on a thread with a stack of 2 MiB, as the broker's own are.

mod avro;
mod avro_compatibility;
mod bundles;
mod json;
mod json_compatibility;
mod protobuf;
mod protobuf_compatibility;
mod tuples;

use klamm_formats::{Bundle, Format, Import, Invalid, Schema};

fn compile(format: Format, text: &str, imports: &[(&str, &str)]) -> Result<Schema, Invalid> {
    let imports =
        imports.iter().map(|&(name, text)| Import { name: name.into(), text: text.into() });
    Schema::compile(&Bundle { format, text: text.into(), imports: imports.collect() })
}

#[track_caller]
fn schema(format: Format, text: impl ToString) -> Schema {
    let text = text.to_string();
    compile(format, &text, &[]).unwrap_or_else(|error| panic!("{error}: {text:.300}"))
}

#[track_caller]
fn assert_says<T>(outcome: Result<T, impl ToString>, words: &str) {
    let Err(error) = outcome else { panic!("accepted, where it should say {words:?}") };
    let error = error.to_string();
    assert!(error.contains(words), "{error:?} lacks {words:?}");
    assert!(error.len() < 700 && !error.contains('\n'), "{error:?} is not one short line");
}

/// No words stand for no objection.
#[track_caller]
fn assert_objects(reader: &Schema, writer: &Schema, words: &str) {
    let objections = reader.objections_to(writer).join("; ");
    assert!(
        objections.contains(words) && objections.is_empty() == words.is_empty(),
        "{objections:?} instead of {words:?}\nreader {reader:?}\nwriter {writer:?}"
    );
    for same in [reader, writer] {
        assert_eq!(same.objections_to(same), [""; 0], "{same:?}");
    }
}

fn mutated(random: &mut fastrand::Rng, bytes: &[u8]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for _ in 0..random.usize(1..4) {
        let at = random.usize(..=bytes.len());
        match random.u8(..4) {
            0 => bytes.insert(at, random.u8(..)),
            _ if at == bytes.len() => {}
            1 => drop(bytes.remove(at)),
            _ => bytes[at] ^= 1 << random.u8(..8),
        }
    }
    bytes
}
