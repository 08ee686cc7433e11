//! Accepts HTTP connections, within bounds.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use klamm_engine::Engine;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::timeout;

use crate::login::{Door, Visitor};

const MAX_HEAD_BYTES: usize = 16 << 10;
const HEAD_TIMEOUT: Duration = Duration::from_secs(90);

pub(crate) async fn serve(listener: TcpListener, door: Arc<Door>, routes: Router) {
    let mut connections = JoinSet::new();
    let mut oldest_first = VecDeque::<AbortHandle>::new();
    loop {
        let (tcp, address) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                tracing::warn!("cannot accept an HTTP connection: {error}");
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        while connections.try_join_next().is_some() {}
        oldest_first.retain(|connection| !connection.is_finished());
        // Idle connections must not lock a health check out.
        if oldest_first.len() >= Engine::max_http_connections() {
            oldest_first.pop_front().inspect(|oldest| oldest.abort());
        }
        let connection = converse(tcp, address, Arc::clone(&door), routes.clone());
        oldest_first.push_back(connections.spawn(connection));
    }
}

async fn converse(tcp: TcpStream, address: SocketAddr, door: Arc<Door>, routes: Router) {
    let gate = &door.entrance.gate;
    let (stream, certified) = match timeout(gate.login_timeout, gate.accept(tcp)).await {
        Ok(Ok(accepted)) => accepted,
        Ok(Err(error)) => return tracing::debug!(%address, "an HTTPS handshake failed: {error}"),
        Err(_) => return,
    };
    let visitor = Visitor { door, host: address.ip(), certified };
    let routes = TowerToHyperService::new(routes);
    let answer = service_fn(|mut request: Request<Incoming>| {
        request.extensions_mut().insert(visitor.clone());
        routes.call(request)
    });
    // A connection that fails is the client's loss alone.
    let _ = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .max_buf_size(MAX_HEAD_BYTES)
        .serve_connection(TokioIo::new(stream), answer)
        .await;
}
