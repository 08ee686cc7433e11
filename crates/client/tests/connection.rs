//! A connection against a scripted broker. Real brokers are met in `compat-tests/commands`.

use std::time::Duration;

use bytes::BytesMut;
use klamm_client::{ClientError, Cluster, Connection, Options};
use klamm_protocol::messages::api_versions_response::ApiVersion;
use klamm_protocol::messages::*;
use klamm_protocol::{ErrorCode, Request, RequestHead, encode_response};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

struct Script(TcpStream);

impl Script {
    async fn request(&mut self) -> RequestHead {
        let mut frame = vec![0; self.0.read_u32().await.unwrap() as usize];
        self.0.read_exact(&mut frame).await.unwrap();
        RequestHead::peek(&frame).unwrap()
    }

    async fn answer<R: Request>(&mut self, to: RequestHead, response: &R::Response) {
        let mut frame = BytesMut::new();
        encode_response::<R>(&mut frame, to.correlation_id, to.version, response).unwrap();
        self.0.write_all(&frame).await.unwrap();
    }

    /// Offers Metadata 0 to 5, and nothing else.
    async fn offer_versions(&mut self) -> i16 {
        let request = self.request().await;
        let metadata = ApiVersion::default().with_api_key(3).with_max_version(5);
        let offer = ApiVersionsResponse::default().with_api_keys(vec![metadata]);
        self.answer::<ApiVersionsRequest>(request, &offer).await;
        request.version
    }
}

async fn listen() -> (String, impl Future<Output = Script>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    (address, async move { Script(listener.accept().await.unwrap().0) })
}

async fn greet(accepted: impl Future<Output = Script>) -> Script {
    let mut broker = accepted.await;
    broker.offer_versions().await;
    broker
}

async fn connected() -> (Connection, Script) {
    let options = Options::default();
    let (address, accepted) = listen().await;
    let (connection, broker) = tokio::join!(Connection::open(&address, &options), greet(accepted));
    (connection.unwrap(), broker)
}

#[tokio::test]
async fn the_highest_common_version_is_used_and_a_missing_api_is_named() {
    let (connection, _broker) = connected().await;

    assert_eq!(connection.version::<MetadataRequest>().unwrap(), 5);
    let missing = connection.call(&DeleteGroupsRequest::default()).await.unwrap_err();
    let expected = "the broker does not serve DeleteGroups, which came with Kafka 1.1";
    assert_eq!(missing.to_string(), expected);
}

#[tokio::test]
async fn an_old_broker_is_asked_again_with_the_oldest_api_versions() {
    let (address, accepted) = listen().await;
    let options = Options::default();
    let (connection, second_version) = tokio::join!(Connection::open(&address, &options), async {
        let mut broker = accepted.await;
        let too_new = RequestHead { version: 0, ..broker.request().await };
        let refusal = ApiVersionsResponse::default().with_error_code(35);
        broker.answer::<ApiVersionsRequest>(too_new, &refusal).await;
        broker.offer_versions().await
    });

    assert_eq!(second_version, 0);
    assert_eq!(connection.unwrap().version::<MetadataRequest>().unwrap(), 5);
}

#[tokio::test]
async fn pipelined_requests_each_get_their_own_reply() {
    let (connection, mut broker) = connected().await;
    let (mut pending, mut received) = (Vec::new(), Vec::new());
    for _ in 0..300 {
        let request = MetadataRequest::default();
        pending.push(connection.send(5, &request, Duration::ZERO).await.unwrap());
        received.push(broker.request().await);
    }
    for (request, number) in received.into_iter().zip(0..) {
        let response = MetadataResponse::default().with_controller_id(number.into());
        broker.answer::<MetadataRequest>(request, &response).await;
    }

    for (request, number) in pending.into_iter().zip(0..) {
        assert_eq!(*request.reply().await.unwrap().controller_id, number);
    }
}

#[tokio::test]
async fn a_silent_broker_times_out() {
    let (address, accepted) = listen().await;
    let hasty = Options { request_timeout: Duration::from_millis(50), ..Options::default() };
    let (outcome, _broker) = tokio::join!(Connection::open(&address, &hasty), accepted);

    let error = outcome.err().unwrap();
    assert_eq!(error.to_string(), format!("{address} did not answer within 50ms"));
}

#[tokio::test]
async fn a_broken_reply_is_an_error_that_names_the_cause() {
    let cases: [(&[u8], &str); 4] = [
        (b"", "the broker closed it"),
        (b"HTTP/1.1 400 Bad Request\r\n", "HTTP"),
        (b"\0\0\0\x04\0\0\0\x63", "a request that was not made"),
        // A count of two thousand million brokers.
        (b"\0\0\0\x0c\0\0\0\x01\0\0\0\0\x77\x35\x94\0", "cannot understand"),
    ];
    for (bytes, cause) in cases {
        let (connection, mut broker) = connected().await;
        let pending = connection.send(5, &MetadataRequest::default(), Duration::ZERO).await;
        broker.request().await;
        broker.0.write_all(bytes).await.unwrap();
        drop(broker);

        let error = pending.unwrap().reply().await.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[tokio::test]
async fn only_passing_failures_are_retried_and_not_for_ever() {
    let (address, accepted) = listen().await;
    let options = Options { retry_timeout: Duration::from_millis(50), ..Options::default() };
    let (cluster, _broker) =
        tokio::join!(Cluster::connect(vec![address], options), greet(accepted));
    let cluster = cluster.unwrap();

    for (code, is_retried) in [(ErrorCode::NotController, true), (ErrorCode::InvalidConfig, false)]
    {
        let mut attempts = 0;
        let outcome = cluster.retry(|| {
            attempts += 1;
            async move { Err::<(), _>(ClientError::refused("it", code)) }
        });
        assert_eq!(outcome.await.unwrap_err().code(), Some(code));
        assert_eq!(attempts > 1, is_retried);
    }
}
