//! Whom a trust store vouches for. It goes by Java in three things that rustls by itself refuses: a
//! certificate that is itself in the store, a host named only by the common name, and no host at all.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::crypto::{verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{DigitallySignedStruct, DistinguishedName, Error, RootCertStore, SignatureScheme};
use x509_parser::extensions::GeneralName;
use x509_parser::parse_x509_certificate;

#[derive(Debug)]
pub(super) struct Trust {
    certificates: Vec<CertificateDer<'static>>,
    roots: Arc<RootCertStore>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Trust {
    pub(super) fn new(certificates: Vec<CertificateDer<'static>>, crypto: &CryptoProvider) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates.iter().cloned());
        let algorithms = crypto.signature_verification_algorithms;
        Self { certificates, roots: roots.into(), algorithms }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.roots.is_empty()
    }

    pub(super) fn in_servers(self, checks_host: bool) -> Arc<dyn ServerCertVerifier> {
        Arc::new(Servers { trust: self, checks_host })
    }

    pub(super) fn in_clients(
        self,
        crypto: Arc<CryptoProvider>,
        is_required: bool,
    ) -> Result<Arc<dyn ClientCertVerifier>, Error> {
        let chains = WebPkiClientVerifier::builder_with_provider(Arc::clone(&self.roots), crypto);
        let chains = chains.build().map_err(|error| Error::General(error.to_string()))?;
        Ok(Arc::new(Clients { trust: self, chains, is_required }))
    }

    fn lists(&self, certificate: &CertificateDer<'_>) -> bool {
        self.certificates.iter().any(|listed| listed == certificate)
            && parse_x509_certificate(certificate).is_ok_and(|(_, it)| it.validity().is_valid())
    }
}

/// The parts that the verifiers of both ends have in common.
macro_rules! check_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_tls12_signature(message, certificate, signature, &self.trust.algorithms)
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_tls13_signature(message, certificate, signature, &self.trust.algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.trust.algorithms.supported_schemes()
        }
    };
}

#[derive(Debug)]
struct Servers {
    trust: Trust,
    checks_host: bool,
}

impl ServerCertVerifier for Servers {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        others: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let (parsed, Trust { roots, algorithms, .. }) =
            (ParsedCertificate::try_from(own)?, &self.trust);
        if !self.trust.lists(own) {
            verify_server_cert_signed_by_trust_anchor(&parsed, roots, others, now, algorithms.all)?;
        }
        if self.checks_host && !has_only_common_name(own, host) {
            verify_server_name(&parsed, host)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    check_signatures!();
}

fn has_only_common_name(certificate: &CertificateDer<'_>, host: &ServerName<'_>) -> bool {
    let (ServerName::DnsName(host), Ok((_, parsed))) = (host, parse_x509_certificate(certificate))
    else {
        return false;
    };
    let is_dns = |name: &GeneralName<'_>| matches!(name, GeneralName::DNSName(_));
    let has_none = parsed
        .subject_alternative_name()
        .is_ok_and(|names| names.is_none_or(|it| !it.value.general_names.iter().any(is_dns)));
    let name = parsed.subject().iter_common_name().last().and_then(|name| name.as_str().ok());
    has_none && name.is_some_and(|name| name.eq_ignore_ascii_case(host.as_ref()))
}

#[derive(Debug)]
struct Clients {
    trust: Trust,
    chains: Arc<dyn ClientCertVerifier>,
    is_required: bool,
}

impl ClientCertVerifier for Clients {
    fn client_auth_mandatory(&self) -> bool {
        self.is_required
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.chains.root_hint_subjects()
    }

    fn verify_client_cert(
        &self,
        own: &CertificateDer<'_>,
        others: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        if self.trust.lists(own) {
            return Ok(ClientCertVerified::assertion());
        }
        self.chains.verify_client_cert(own, others, now)
    }

    check_signatures!();
}
