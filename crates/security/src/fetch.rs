//! Reads the files and URLs that settings name. Everything here blocks.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use klamm_metadata::settings::{Place, Url};
use rustls::pki_types::CertificateDer;
use ureq::tls::{Certificate, ClientCert, RootCerts, TlsConfig};

use crate::SetupError;

/// Above the bundle of every public authority.
const MAX_BYTES: u64 = 4 << 20;
const TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) fn file(path: &Path) -> Result<Vec<u8>, String> {
    let read = std::fs::File::open(path).and_then(bounded);
    read.map_err(|cause| format!("cannot read {}: {cause}", path.display()))
}

pub(crate) fn get(url: &Url) -> Result<Vec<u8>, SetupError> {
    let read = match &url.place {
        Place::File(path) => file(path),
        Place::Http(address) => body(agent(address).get(address).call()),
    };
    read.map_err(|why| SetupError::new(&url.origin, why))
}

pub(crate) fn post(
    address: &str,
    authorization: &str,
    form: &[(&str, &str)],
) -> Result<Vec<u8>, String> {
    let request = agent(address).post(address).header("Authorization", authorization);
    body(request.header("Accept", "application/json").send_form(form.iter().copied()))
}

fn body(sent: Result<ureq::http::Response<ureq::Body>, ureq::Error>) -> Result<Vec<u8>, String> {
    let response = sent.map_err(|cause| match cause {
        // Its text has the URL, which may hold a password.
        ureq::Error::BadUri(_) => "it is not a URL".into(),
        cause => format!("the request failed: {cause}"),
    })?;
    match response.status() {
        status if status.is_success() => bounded(response.into_body().into_reader())
            .map_err(|cause| format!("cannot read the answer: {cause}")),
        status => Err(format!("the server answered {status}")),
    }
}

fn bounded(source: impl Read) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    match source.take(MAX_BYTES + 1).read_to_end(&mut bytes)? as u64 {
        ..=MAX_BYTES => Ok(bytes),
        _ => Err(std::io::Error::other(format!("it is larger than {} MiB", MAX_BYTES >> 20))),
    }
}

pub(crate) fn is_https(url: &str) -> bool {
    url.get(..6).is_some_and(|it| it.eq_ignore_ascii_case("https:"))
}

fn agent(address: &str) -> ureq::Agent {
    let roots =
        if is_https(address) { rustls_native_certs::load_native_certs().certs } else { Vec::new() };
    http_config(&roots, None).timeout_global(Some(TIMEOUT)).build().into()
}

/// It follows no redirect, which would take a secret elsewhere, and leaves the status to the caller.
pub(crate) fn http_config(roots: &[CertificateDer<'_>], own: Option<ClientCert>) -> HttpConfig {
    let roots = roots.iter().map(|root| Certificate::from_der(root).to_owned());
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::from(roots))
        .client_cert(own)
        .unversioned_rustls_crypto_provider(Arc::new(crate::tls::provider()));
    let config = ureq::Agent::config_builder().tls_config(tls.build());
    config.http_status_as_error(false).max_redirects(0)
}

pub(crate) type HttpConfig = ureq::config::ConfigBuilder<ureq::typestate::AgentScope>;
