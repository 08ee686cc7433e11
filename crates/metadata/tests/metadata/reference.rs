//! The tables of `docs/settings.md` come from the registry.

use klamm_metadata::settings::{Scope, Setting};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/settings.md");
const MARKER: &str =
    "<!-- The rest is generated: KLAMM_WRITE_DOCS=1 cargo test -p klamm-metadata -->\n";

fn code(text: Option<&str>) -> String {
    text.filter(|text| !text.is_empty()).map(|text| format!("`{text}`")).unwrap_or_default()
}

fn table(
    title: &str,
    keys: &str,
    rows: impl Iterator<Item = (String, &'static Setting)>,
) -> String {
    let mut text =
        format!("\n## {title}\n\n| {keys} | Default | Values | Meaning |\n|---|---|---|---|\n");
    for (keys, Setting { kind, default, help, .. }) in rows {
        text += &format!("| {keys} | {} | {kind} | {help} |\n", code(*default));
    }
    text
}

#[test]
fn the_reference_page_matches_the_registry() {
    let brokers = Setting::all(Scope::Broker).filter(|setting| !setting.dynamic);
    let live = Setting::all(Scope::Broker).filter(|s| s.dynamic && s.broker_key.is_none());
    let is_inherited =
        |name| [Scope::Topic, Scope::Group].iter().any(|&it| Setting::find(it, name).is_some());
    let limits = Setting::all(Scope::Namespace).filter(|it| !is_inherited(it.name));
    let named = |setting: &'static Setting| (code(Some(setting.name)), setting);
    let both_keys = |setting: &'static Setting| {
        let keys: Vec<_> = [Some(setting.name), setting.broker_key].into_iter().flatten().collect();
        (format!("`{}`", keys.join("`<br>`")), setting)
    };
    let page = std::fs::read_to_string(PAGE).unwrap();
    let (prose, _) = page.split_once(MARKER).unwrap();
    let expected = [
        prose,
        MARKER,
        &table("Broker settings", "Key", brokers.map(named)),
        &table("Broker settings that can change at run time", "Key", live.map(named)),
        &table("Topic settings", "Key, broker key", Setting::all(Scope::Topic).map(both_keys)),
        &table("Limits of a namespace or a tenant", "Key", limits.map(named)),
        &table("Group settings", "Key, broker key", Setting::all(Scope::Group).map(both_keys)),
    ]
    .concat();
    if std::env::var_os("KLAMM_WRITE_DOCS").is_some() {
        std::fs::write(PAGE, expected).unwrap();
    } else {
        assert!(page == expected, "docs/settings.md is out of date: {MARKER}");
    }
}
