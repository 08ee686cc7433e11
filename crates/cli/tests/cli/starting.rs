//! Starting and stopping, and the one line that a failed start prints.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::process::Signal;
use serde_json::Value;

use crate::calls::{connect, create_topic};
use crate::process::{Running, klamm, serve};

#[track_caller]
fn assert_refused(command: &mut Command, words: &[&str]) {
    let output = command.output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert_eq!((output.status.code(), said.lines().count()), (Some(1), 1), "{said}");
    assert!(words.iter().all(|word| said.contains(word)), "{said}");
}

#[test]
fn a_taken_port_is_named_with_its_setting_and_nothing_is_written() {
    let (folder, taken) = (tempfile::tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    let (data, address) = (folder.path().join("data"), taken.local_addr().unwrap().to_string());
    for (key, scheme) in [("listeners", "PLAINTEXT://"), ("klamm.http.listener", "")] {
        let setting = format!("{key}={scheme}{address}");
        assert_refused(&mut serve(&data, &[&setting]), &[&address, "stop the program", key]);
    }
    assert!(!data.exists());
}

#[test]
fn a_data_directory_that_cannot_be_used_is_named_with_the_way_out() {
    let folder = tempfile::tempdir().unwrap();
    let data = folder.path().to_str().unwrap();
    let first = Running::start(&mut serve(folder.path(), &[]));
    assert_refused(&mut serve(folder.path(), &[]), &[data, "in use by another Klamm", "log.dirs"]);
    drop(first);

    let below_a_file = folder.path().join("lock/data");
    assert_refused(&mut serve(&below_a_file, &[]), &["cannot write", data, "log.dirs"]);

    fs::write(folder.path().join("meta.properties"), "version=1\n").unwrap();
    assert_refused(&mut serve(folder.path(), &[]), &["Apache Kafka's data", "log.dirs"]);
}

#[tokio::test]
async fn half_a_data_directory_is_not_taken_for_a_new_one() {
    let folder = tempfile::tempdir().unwrap();
    let broker = Running::start(&mut serve(folder.path(), &[]));
    create_topic(&connect(&broker.address).await, "orders", 1, &[]).await;
    drop(broker);
    for half in ["metadata", "logs"] {
        let (place, aside) = (folder.path().join(half), folder.path().join("aside"));
        fs::rename(&place, &aside).unwrap();
        assert_refused(&mut serve(folder.path(), &[]), &[&format!("{half} is missing"), "restore"]);
        fs::rename(&aside, &place).unwrap();
    }
    Running::start(&mut serve(folder.path(), &[]));
}

#[test]
fn a_bad_setting_is_named_with_where_it_was_set() {
    let folder = tempfile::tempdir().unwrap();
    let (data, file) = (folder.path().join("data"), folder.path().join("server.properties"));
    assert_refused(serve(&data, &[]).arg(&file), &["cannot read", "server.properties"]);
    fs::write(&file, "\u{feff}# mine\r\nnum.partitions=many\r\n").unwrap();
    assert_refused(serve(&data, &[]).arg(&file), &["num.partitions", "many", "server.properties"]);
    assert_refused(
        serve(&data, &[]).env("KAFKA_KLAMM_DURABILITY", "never"),
        &["KAFKA_KLAMM_DURABILITY", "sync"],
    );
    assert_refused(
        klamm().args(["serve", "--ephemeral", "--override", "log.dirs=x"]),
        &["leave log.dirs out"],
    );
}

#[test]
fn a_signal_stops_the_broker_cleanly_and_an_unknown_key_only_warns() {
    let folder = tempfile::tempdir().unwrap();
    for signal in [Signal::TERM, Signal::INT] {
        let broker = Running::start(&mut serve(folder.path(), &["num.partition=3"]));
        let _idle_client = TcpStream::connect(&broker.address).unwrap();
        let (status, log) = broker.end(signal);
        let messages: Vec<_> = log.iter().map(|event| event["message"].as_str().unwrap()).collect();
        assert!(status.success() && messages[0].contains("num.partitions"), "{messages:?}");
        assert_eq!(messages[1..], ["Klamm is ready", "Klamm has stopped"]);
    }
}

#[test]
fn an_ephemeral_broker_prints_its_addresses_and_takes_its_folder_along() {
    let mut command = klamm();
    command.args(["serve", "--ephemeral", "--override", "klamm.log.format=json"]);
    let mut broker = Running::start(
        command.env("KAFKA_LISTENERS", "PLAINTEXT://127.0.0.1:1").stdout(Stdio::piped()),
    );
    let mut line = String::new();
    BufReader::new(broker.child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    let printed: Value = serde_json::from_str(&line).unwrap();
    assert!(printed["bootstrap_server"] == broker.address && !broker.address.ends_with(":1"));

    for (path, status) in [("/healthz", 200), ("/readyz", 200), ("/metrics", 200), ("/other", 404)]
    {
        let mut http =
            TcpStream::connect(&printed["http"].as_str().unwrap()["http://".len()..]).unwrap();
        write!(http, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
        let mut reply = String::new();
        http.read_to_string(&mut reply).unwrap();
        assert!(reply.starts_with(&format!("HTTP/1.0 {status}")), "{reply}");
    }

    let folder = Path::new(printed["data_dir"].as_str().unwrap());
    assert!(folder.join("audit").exists());
    assert!(broker.end(Signal::TERM).0.success() && !folder.exists());
}
