//! Puts a node together on a runtime of its own, and takes it apart in the opposite order.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Instant;

use klamm_broker::Listeners;
use klamm_engine::{Engine, Meters, Options};
use klamm_metadata::{Endpoint, NodeSettings};
use klamm_web::{Door, Web};
use tempfile::TempDir;
use tokio::sync::oneshot;

use crate::logging::Log;
use crate::{Error, phrases};

/// How many jobs may wait for the disk at once.
const MAX_BLOCKING_THREADS: usize = 256;

#[derive(Debug)]
pub(crate) struct Addresses {
    pub(crate) bootstrap_server: String,
    pub(crate) http: Option<SocketAddr>,
    pub(crate) is_https: bool,
    pub(crate) pulsar_url: Option<String>,
}

#[derive(Debug)]
pub(crate) struct Running {
    pub(crate) addresses: Addresses,
    pub(crate) data_dir: PathBuf,
    /// Dropping the sender stops the node.
    stop: Option<oneshot::Sender<()>>,
    thread: Option<JoinHandle<Result<(), Error>>>,
}

impl Running {
    /// With a `temporary` folder nothing is synced, and the folder is removed at the end.
    pub(crate) fn start(
        settings: NodeSettings,
        temporary: Option<TempDir>,
        log: Option<Log>,
        is_in_container: bool,
    ) -> Result<Self, Error> {
        let data_dir = settings.data_dir.clone();
        let ((ready, is_ready), (stop, is_stopped)) = (mpsc::channel(), oneshot::channel());
        let cannot_spawn = |cause| Error::new(format!("cannot start a thread: {cause}"));
        let live = move || {
            let mut runtime = tokio::runtime::Builder::new_multi_thread();
            runtime.enable_all().thread_name("klamm").max_blocking_threads(MAX_BLOCKING_THREADS);
            let outcome = runtime.build().map_err(cannot_spawn)?.block_on(run(
                settings,
                temporary.is_none(),
                log,
                is_in_container,
                ready,
                is_stopped,
            ));
            drop(temporary);
            outcome
        };
        let thread =
            thread::Builder::new().name("klamm".into()).spawn(live).map_err(cannot_spawn)?;
        match is_ready.recv() {
            Ok(addresses) => {
                Ok(Self { addresses, data_dir, stop: Some(stop), thread: Some(thread) })
            }
            Err(_) => {
                Err(join(thread).expect_err("a node ends before it is ready only by failing"))
            }
        }
    }

    pub(crate) fn stop(&mut self) -> Result<(), Error> {
        self.stop = None;
        self.thread.take().map_or(Ok(()), join)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // The log has the cause.
        let _ = self.stop();
    }
}

fn join(thread: JoinHandle<Result<(), Error>>) -> Result<(), Error> {
    thread.join().unwrap_or_else(|_| Err(Error::new("the broker panicked")))
}

async fn run(
    settings: NodeSettings,
    sync: bool,
    log: Option<Log>,
    is_in_container: bool,
    ready: mpsc::Sender<Addresses>,
    stop: oneshot::Receiver<()>,
) -> Result<(), Error> {
    let began = Instant::now();
    // Ports come first: a start that cannot have them leaves no trace on the disk.
    let listeners = Listeners::bind(&settings).await.map_err(Error::new)?;
    let controller = klamm_broker::bind_controller(&settings).await.map_err(Error::new)?;
    let pulsar = klamm_pulsar::Listener::bind(&settings).await.map_err(Error::new)?;
    let (mut web, mut http) = (None, None);
    if let Some(address) = &settings.http_listener {
        let door = Door::new(&settings).map_err(Error::new)?;
        let bound =
            klamm_engine::connections::bind(address, "klamm.http.listener", |_| Ok(())).await;
        let (listener, local) = bound.map_err(Error::new)?;
        (web, http) = (Some(Web::start(listener, door)), Some(local));
    }

    let mut endpoints = listeners.endpoints();
    let addresses: Vec<_> = endpoints.iter().map(Endpoint::address).collect();
    let pulsar_url = pulsar.as_ref().map(klamm_pulsar::Listener::url);
    endpoints.extend(pulsar.as_ref().map(|it| it.endpoint.clone()));
    let meters: Meters =
        web.as_ref().map_or_else(|| Arc::new(metrics::NoopRecorder) as _, Web::meters);
    let engine =
        Engine::start(Options { settings, endpoints, controller, meters, sync, disk: None })
            .await
            .map_err(Error::new)?;
    let following = log.map(|log| tokio::spawn(log.follow(Arc::clone(&engine))));
    // First, since a client that has been answered may call an admin route next.
    web.iter().for_each(|web| web.ready(Arc::clone(&engine)));
    let mut acceptors = listeners.serve(Arc::clone(&engine));
    pulsar.into_iter().for_each(|it| it.serve(&engine, &mut acceptors));
    tracing::info!(
        version = %env!("CARGO_PKG_VERSION"),
        kafka = %addresses.join(","),
        pulsar = pulsar_url.as_ref().map(tracing::field::display),
        http = http.map(tracing::field::display),
        data = %engine.settings().data_dir.display(),
        millis = began.elapsed().as_millis() as u64,
        "Klamm is ready"
    );
    let _ = ready.send(Addresses {
        bootstrap_server: addresses.into_iter().next().unwrap_or_default(),
        http,
        is_https: engine.settings().http.security.tls.is_some(),
        pulsar_url,
    });
    let printing = is_in_container.then(|| tokio::spawn(phrases::print(Arc::clone(&engine))));

    let _ = stop.await;
    web.iter().for_each(Web::stopping);
    engine.hand_over().await;
    acceptors.shutdown().await;
    let is_clean = engine.shutdown().await;
    following.iter().chain(&printing).for_each(|task| task.abort());
    if let Some(web) = web {
        web.shutdown().await;
    }
    tracing::info!("Klamm has stopped");
    is_clean.then_some(()).ok_or_else(|| {
        Error::new("the last checkpoint failed; the next start recovers as after a crash")
    })
}
