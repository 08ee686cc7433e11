//! From settings and the bytes of their stores to what rustls needs.

use std::sync::Arc;

use klamm_metadata::settings::{ClientAuth, Store, TlsSettings};
use rustls::crypto::CryptoProvider;
use rustls::server::NoServerSessionStorage;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, ServerConfig, SupportedCipherSuite, SupportedProtocolVersion};
use x509_parser::parse_x509_certificate;

use super::stores::{self, Purpose};
use super::trust::Trust;
use crate::SetupError;

/// The bytes of both stores.
#[derive(PartialEq, Eq)]
pub(super) struct Files {
    key: Option<Vec<u8>>,
    trust: Option<Vec<u8>>,
}

impl Files {
    pub(super) fn read(settings: &TlsSettings) -> Result<Self, SetupError> {
        let read = |store: &Option<Store>| store.as_ref().map(stores::read).transpose();
        Ok(Self { key: read(&settings.keystore)?, trust: read(&settings.truststore)? })
    }

    pub(super) fn key(
        &self,
        settings: &TlsSettings,
    ) -> Result<Option<Arc<SingleCertAndKey>>, SetupError> {
        let Some((store, bytes)) = settings.keystore.as_ref().zip(self.key.as_ref()) else {
            return Ok(None);
        };
        let error = |why| SetupError::new(&store.origin, why);
        let contents = stores::open(store, bytes, Purpose::Key)?;
        let key = contents.key.ok_or_else(|| error("it holds no private key"))?;
        let key = rustls::crypto::ring::sign::any_supported_type(&key).map_err(|_| {
            error("its key must be RSA of 2048 to 4096 bits, ECDSA P-256 or P-384, or Ed25519")
        })?;
        let own = contents.chain.first().ok_or_else(|| error("it holds no certificate"))?;
        let (_, own) =
            parse_x509_certificate(own).map_err(|_| error("its certificate is damaged"))?;
        if key.public_key().is_some_and(|public| *public != *own.public_key().raw) {
            return Err(error("its first certificate is not that of its private key"));
        }
        if !own.validity().is_valid() {
            let (origin, validity) = (&store.origin, own.validity());
            let (from, to) = (validity.not_before, validity.not_after);
            tracing::warn!("{origin}: its certificate is valid only from {from} to {to}");
        }
        Ok(Some(Arc::new(CertifiedKey::new(contents.chain, key).into())))
    }

    fn trust(&self, settings: &TlsSettings, crypto: &CryptoProvider) -> Result<Trust, SetupError> {
        let Some((store, bytes)) = settings.truststore.as_ref().zip(self.trust.as_ref()) else {
            return Ok(Trust::new(rustls_native_certs::load_native_certs().certs, crypto));
        };
        let trust = Trust::new(stores::open(store, bytes, Purpose::Trust)?.trusted, crypto);
        if trust.is_empty() {
            return Err(SetupError::new(&store.origin, "it holds no certificate"));
        }
        Ok(trust)
    }
}

pub(super) fn server(settings: &TlsSettings, files: &Files) -> Result<ServerConfig, SetupError> {
    let (crypto, unusable) = (crypto(settings), |error| no_suites(settings, error));
    let builder = ServerConfig::builder_with_provider(Arc::clone(&crypto));
    let builder = builder.with_protocol_versions(&versions(settings)).map_err(unusable)?;
    let builder = match settings.client_auth {
        ClientAuth::None => builder.with_no_client_auth(),
        asked => {
            let clients =
                files.trust(settings, &crypto)?.in_clients(crypto, asked == ClientAuth::Required);
            let clients = clients.map_err(|error| SetupError::new("the trust store", error))?;
            builder.with_client_cert_verifier(clients)
        }
    };
    let key = files.key(settings)?.expect("a listener's settings have a key store");
    let mut config = builder.with_cert_resolver(key);
    // Connections last long, and a resumed session would pass over the check of its certificate.
    (config.session_storage, config.send_tls13_tickets) = (Arc::new(NoServerSessionStorage {}), 0);
    Ok(config)
}

pub(super) fn client(settings: &TlsSettings, files: &Files) -> Result<ClientConfig, SetupError> {
    let crypto = crypto(settings);
    let servers = files.trust(settings, &crypto)?.in_servers(settings.checks_host);
    let builder = ClientConfig::builder_with_provider(crypto)
        .with_protocol_versions(&versions(settings))
        .map_err(|error| no_suites(settings, error))?
        .dangerous()
        .with_custom_certificate_verifier(servers);
    Ok(match files.key(settings)? {
        Some(key) => builder.with_client_cert_resolver(key),
        None => builder.with_no_client_auth(),
    })
}

fn versions(settings: &TlsSettings) -> Vec<&'static SupportedProtocolVersion> {
    let all = [settings.has_tls13.then_some(&TLS13), settings.has_tls12.then_some(&TLS12)];
    let has_suite = |version: &&SupportedProtocolVersion| {
        crypto(settings).cipher_suites.iter().any(|suite| suite.version() == *version)
    };
    all.into_iter().flatten().filter(has_suite).collect()
}

fn crypto(settings: &TlsSettings) -> Arc<CryptoProvider> {
    let (mut crypto, wanted) = (super::provider(), &settings.cipher_suites);
    let is_wanted = |name: String| wanted.iter().any(|it| it.eq_ignore_ascii_case(&name));
    crypto.cipher_suites.retain(|suite| wanted.is_empty() || is_wanted(iana_name(suite)));
    crypto.into()
}

fn iana_name(suite: &SupportedCipherSuite) -> String {
    suite.suite().as_str().unwrap_or_default().replace("TLS13_", "TLS_")
}

fn no_suites(settings: &TlsSettings, _: rustls::Error) -> SetupError {
    let all: Vec<_> = rustls::crypto::ring::DEFAULT_CIPHER_SUITES.iter().map(iana_name).collect();
    let reason = format!("for an enabled version of TLS, name one of {}", all.join(", "));
    SetupError::new(&settings.cipher_suites_origin, reason)
}
