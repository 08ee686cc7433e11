//! The same stores, for a client of the HTTP listener.

use base64::prelude::{BASE64_STANDARD, Engine};
use klamm_metadata::settings::{Store, TlsSettings};
use rustls::pki_types::PrivateKeyDer;
use ureq::tls::{Certificate, ClientCert, PrivateKey};

use super::stores::{self, Contents, Purpose};
use crate::SetupError;
use crate::fetch::{self, HttpConfig};

/// It always checks the host's name. Without settings it is good for `http:` only.
pub fn http_config(settings: Option<&TlsSettings>) -> Result<HttpConfig, SetupError> {
    let Some(settings) = settings else { return Ok(fetch::http_config(&[], None)) };
    let open = |store: &Option<Store>, purpose| {
        store.as_ref().map(|store| stores::open(store, &stores::read(store)?, purpose)).transpose()
    };
    let roots = match open(&settings.truststore, Purpose::Trust)? {
        Some(contents) => contents.trusted,
        None => rustls_native_certs::load_native_certs().certs,
    };
    Ok(fetch::http_config(&roots, open(&settings.keystore, Purpose::Key)?.and_then(client_cert)))
}

/// ureq takes a key only as PEM.
fn client_cert(Contents { key, chain, .. }: Contents) -> Option<ClientCert> {
    let label = match key.as_ref()? {
        PrivateKeyDer::Pkcs1(_) => "RSA PRIVATE KEY",
        PrivateKeyDer::Sec1(_) => "EC PRIVATE KEY",
        _ => "PRIVATE KEY",
    };
    let body = BASE64_STANDARD.encode(key?.secret_der());
    let pem = format!("-----BEGIN {label}-----\n{body}\n-----END {label}-----\n");
    let chain: Vec<_> = chain.iter().map(|link| Certificate::from_der(link).to_owned()).collect();
    Some(ClientCert::new_with_certs(&chain, PrivateKey::from_pem(pem.as_bytes()).ok()?))
}
