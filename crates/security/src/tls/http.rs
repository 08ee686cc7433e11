//! The same stores, for a client of the HTTP listener.

use klamm_metadata::settings::{Store, TlsSettings};
use ureq::tls::{Certificate, ClientCert, PrivateKey};

use super::config::Files;
use super::stores;
use crate::SetupError;
use crate::fetch::{self, HttpConfig};

/// It always checks the host's name. Without settings it is good for `http:` only.
pub fn http_config(settings: Option<&TlsSettings>) -> Result<HttpConfig, SetupError> {
    let Some(settings) = settings else { return Ok(fetch::http_config(&[], None)) };
    // Checked here, since ureq panics at its first request on a key that rustls refuses.
    Files::read(settings)?.key(settings)?;
    let own = settings.keystore.as_ref().map(client_cert).transpose()?;
    let roots = match &settings.truststore {
        Some(store) => stores::trusted(store)?,
        None => rustls_native_certs::load_native_certs().certs,
    };
    Ok(fetch::http_config(&roots, own))
}

/// ureq takes a key only as PEM.
fn client_cert(store: &Store) -> Result<ClientCert, SetupError> {
    let (pem, chain) = stores::key_as_pem(store)?;
    let key =
        PrivateKey::from_pem(pem.as_bytes()).map_err(|why| SetupError::new(&store.origin, why))?;
    let chain: Vec<_> = chain.iter().map(|link| Certificate::from_der(link).to_owned()).collect();
    Ok(ClientCert::new_with_certs(&chain, key))
}
