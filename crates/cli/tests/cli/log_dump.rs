use std::fs;

use klamm_protocol::Compression;
use klamm_protocol::batch::BatchBuilder;
use serde_json::{Value, json};

use crate::calls::*;
use crate::process::klamm;

#[tokio::test]
async fn a_dump_shows_batches_and_records_and_goes_on_past_damage() {
    let broker = klamm::Broker::ephemeral().unwrap();
    let to = connect(broker.bootstrap_server()).await;
    create_topic(&to, "orders", 1, &[]).await;
    for codec in [Compression::None, Compression::Gzip] {
        let mut builder = BatchBuilder::default();
        builder.push(7, Some(b"\xff"), Some(b"two\nlines"), &[(b"h", None)]);
        base_offset(
            &to.call_at(9, &produce_request("orders", 0, builder.build(codec, None)))
                .await
                .unwrap(),
        );
    }
    let dump = |flags: &[&str]| {
        let output = klamm()
            .args(["log", "dump"])
            .args(flags)
            .arg(broker.data_dir().join("logs"))
            .output()
            .unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        (output.status.success(), text(output.stdout), text(output.stderr))
    };

    let (succeeded, table, _) = dump(&["--records"]);
    assert!(
        succeeded && table.contains(r#"  1 at 7 key=b"\xff" value="two\nlines" "h":null"#),
        "{table}"
    );

    let segment = table.lines().next().unwrap();
    let mut bytes = fs::read(segment).unwrap();
    bytes[16 + 65] ^= 1;
    fs::write(segment, bytes).unwrap();
    let (succeeded, lines, errors) = dump(&["--records", "--json"]);
    assert!(!succeeded && errors.contains(&format!("{segment} is damaged at byte 16")), "{errors}");
    let second: Value = serde_json::from_str(&lines).unwrap();
    assert_eq!((&second["base_offset"], &second["codec"]), (&json!(1), &json!("gzip")));
    assert_eq!(second["records"][0]["value"], "two\nlines");
}
