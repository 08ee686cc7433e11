//! Three voters in one process, over real sockets.

use std::fs;
use std::time::Duration;

use klamm_metadata::settings::{Address, Contact, QuorumSettings};
use klamm_metadata::{ClusterFormat, Command, Endpoint, Registration};
use klamm_protocol::NodeId;
use klamm_quorum::{Options, Quorum, StartError};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::{Disk, create, names};

/// Its port stays bound between starts.
struct Voter {
    disk: Disk,
    id: NodeId,
    socket: std::net::TcpListener,
    settings: QuorumSettings,
}

impl Voter {
    fn address(&self) -> Address {
        Address { host: "127.0.0.1".into(), port: self.socket.local_addr().unwrap().port() }
    }

    async fn start(&self) -> Quorum {
        self.try_start().await.unwrap()
    }

    async fn try_start(&self) -> Result<Quorum, StartError> {
        let Address { host, port } = self.address();
        let socket = self.socket.try_clone().unwrap();
        socket.set_nonblocking(true).unwrap();
        let endpoint = Endpoint { listener: "CONTROLLER".into(), host, port };
        let listener = Some((TcpListener::from_std(socket).unwrap(), endpoint));
        let settings = self.settings.clone();
        Quorum::start(Options { node: self.id, settings, listener, ..self.disk.options() }).await
    }
}

async fn three() -> ([Voter; 3], [Quorum; 3]) {
    three_with_last_in(ClusterFormat::NEWEST).await
}

async fn three_with_last_in(format: ClusterFormat) -> ([Voter; 3], [Quorum; 3]) {
    let mut voters = [1, 2, 3].map(|id| {
        let socket = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        Voter {
            disk: Disk::new(),
            id: NodeId::new(id).unwrap(),
            socket,
            settings: Default::default(),
        }
    });
    let contacts = voters.each_ref().map(|it| Contact { id: Some(it.id), address: it.address() });
    voters.iter_mut().for_each(|voter| voter.settings.contacts = contacts.to_vec());
    voters[2].settings.newest_format = format;
    let quorums: [Quorum; 3] =
        tokio::join!(voters[0].start(), voters[1].start(), voters[2].start()).into();
    let broker = Registration { id: voters[0].id, ..Default::default() };
    quorums[0].submit(Command::RegisterBroker(broker)).await.unwrap();
    quorums[0].vouch_for_broker(quorums[0].image().broker(voters[0].id).unwrap().epoch);
    (voters, quorums)
}

async fn until(is_met: impl Fn() -> bool) {
    while !is_met() {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_voter_that_missed_a_purged_part_of_the_log_gets_the_snapshot_even_across_a_crash() {
    let (voters, [first, second, third]) = three().await;
    third.shutdown().await;
    let old_log = fs::read(voters[2].disk.file("log")).unwrap();
    second.submit(create("wide", 30_000)).await.unwrap();
    let is_purged = |it: &Voter| {
        it.disk.file("snapshot").exists()
            && fs::metadata(it.disk.file("log")).unwrap().len() < 300_000
    };
    until(|| voters[..2].iter().all(is_purged)).await;

    let third = voters[2].start().await;
    assert_eq!(names(&third), ["wide"]);
    third.shutdown().await;

    // As if the power had failed just after the snapshot was stored. The leader must not remember more.
    first.shutdown().await;
    second.shutdown().await;
    fs::write(voters[2].disk.file("log"), old_log).unwrap();
    let (second, third) = tokio::join!(voters[1].start(), voters[2].start());
    assert_eq!((names(&second), names(&third)), (vec!["wide".to_owned()], vec!["wide".to_owned()]));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_emptied_disk_takes_the_old_ones_vote_once_it_has_caught_up() {
    let (mut voters, [first, second, third]) = three().await;
    second.submit(create("kept", 1)).await.unwrap();
    third.shutdown().await;
    voters[2].disk = Disk::new();
    let third = voters[2].start().await;
    let voting =
        || third.status().members.iter().map(|it| (it.votes, it.directory)).collect::<Vec<_>>();
    until(|| voting() == [&first, &second, &third].map(|it| (true, it.directory()))).await;

    second.shutdown().await;
    third.submit(create("later", 1)).await.unwrap();
    assert_eq!(names(&third), ["kept", "later"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stranger_on_the_controller_listener_loses_only_its_connection() {
    let (voters, quorums) = three().await;
    let greeting = b"\0\0\0\x0d\x0cKLAMM QUORUM";
    for bytes in [
        &b"GET / HTTP/1.1\r\n\r\n"[..],
        b"\x7f\0\0\0",
        &[greeting, &b"\0\0\0\x02\xff\xff"[..]].concat(),
        // A sound format, and then a malformed login.
        &[greeting, &b"\0\0\0\x01\x01\0\0\0\x02\xff\xff"[..]].concat(),
    ] {
        let mut stream = TcpStream::connect(voters[0].address().to_string()).await.unwrap();
        stream.write_all(bytes).await.unwrap();
        assert_eq!(stream.read(&mut [0]).await.unwrap_or(0), 0);
    }
    quorums[1].submit(create("t", 1)).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_that_the_roll_call_missed_stops_without_storing_the_newer_format() {
    let (mut voters, [first, _second, third]) = three_with_last_in(ClusterFormat::FIRST).await;
    // A leader is on its own roll, so it must be one of the others.
    third.shutdown().await;
    while first.catch_up().await.is_err() {}
    let third = voters[2].start().await;

    first.submit(Command::Finalize(ClusterFormat::NEWEST)).await.unwrap();
    until(|| !third.is_running()).await;
    third.shutdown().await;
    assert!(matches!(voters[2].try_start().await, Err(StartError::TooOld(_))));

    voters[2].settings.newest_format = ClusterFormat::NEWEST;
    assert_eq!(voters[2].start().await.image().format(), ClusterFormat::NEWEST);
}
