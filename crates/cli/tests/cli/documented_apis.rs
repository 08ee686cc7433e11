use klamm_protocol::{Release, api_name};

#[test]
fn the_table_in_the_docs_is_the_one_that_is_served() {
    let rows = klamm_broker::served_versions(None).map(|(key, served)| {
        let name = api_name(key).unwrap();
        let (kafka, since) = (Release::NEWEST.versions(key).unwrap(), Release::first_with(key, 0));
        let served = format!("{}-{}", served.start(), served.end());
        format!(
            "| {key} | {name} | {served} | {}-{} | {} |\n",
            kafka.min,
            kafka.max,
            since.unwrap()
        )
    });
    let head = format!("| Key | API | Klamm | Kafka {} | Since Kafka |", Release::NEWEST);
    let table = format!("{head}\n|---|---|---|---|---|\n{}\n", rows.collect::<String>());
    let page = include_str!("../../../../docs/compatibility.md");
    assert!(page.contains(&table), "docs/compatibility.md should hold:\n\n{table}");
}
