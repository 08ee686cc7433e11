//! Settings files, variables and listeners: a bad one gives one line, never a panic.

#![no_main]

use klamm_metadata::settings::{Layers, Scope, Setting, Sources};
use klamm_metadata::{Image, NodeSettings};

/// A key by its number, and its value.
type Override<'a> = (u8, &'a str);

libfuzzer_sys::fuzz_target!(|input: (Vec<Override<'_>>, (String, String), &[u8])| {
    let (values, (variable, value), file) = input;
    let mut sources = Sources::default();
    drop(sources.add_properties("file", file));
    sources.add_environment([(format!("KAFKA_{variable}"), value)]);
    // Chance would take long to spell a key.
    let keys: Vec<_> = Setting::all(Scope::Broker).collect();
    for (number, value) in values {
        sources.set(keys[usize::from(number) % keys.len()].name, value, "an override");
    }
    if let Ok((settings, _)) = NodeSettings::load(&sources) {
        Layers::new(&settings, &Image::default()).describe_broker().for_each(drop);
    }
});
