#[test]
fn the_table_in_the_docs_is_the_one_that_is_served() {
    let rows = klamm_broker::served_versions().map(|(api, versions)| {
        format!("| {} | {api:?} | {}-{} |\n", api as i16, versions.start(), versions.end())
    });
    let table = format!("| Key | API | Versions |\n|---|---|---|\n{}\n", rows.collect::<String>());
    let page = include_str!("../../../../docs/compatibility.md");
    assert!(page.contains(&table), "docs/compatibility.md should hold:\n\n{table}");
}
