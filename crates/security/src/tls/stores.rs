//! Key stores and trust stores. The format is told from the contents: Java too opens a PKCS#12 file
//! that is said to be JKS, and many settings rely on that.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use klamm_metadata::settings::{Secret, Store, StoreContents, TlsSettings};
use p12_keystore::{KeyStore, Pkcs12Archive, Pkcs12ImportPolicy};
use rustls::pki_types::{
    CertificateDer, PrivateKeyDer, PrivatePkcs1KeyDer, PrivatePkcs8KeyDer, PrivateSec1KeyDer,
};

use super::jks;
use crate::{SetupError, fetch};

/// How DER begins a sequence of more than 127 bytes, which no text does.
const DER_START: [[u8; 2]; 4] = [[0x30, 0x80], [0x30, 0x81], [0x30, 0x82], [0x30, 0x83]];

#[derive(Default)]
pub(super) struct Contents {
    pub(super) key: Option<PrivateKeyDer<'static>>,
    /// The key's certificate first.
    pub(super) chain: Vec<CertificateDer<'static>>,
    pub(super) trusted: Vec<CertificateDer<'static>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Key,
    Trust,
}

/// Settings that hold what the stores do, as PEM text with no password.
pub fn stores_as_text(tls: &TlsSettings) -> Result<Vec<(&'static str, String)>, SetupError> {
    let blocks =
        |all: &[CertificateDer<'_>]| all.iter().map(|it| block("CERTIFICATE", it)).collect();
    let mut settings = Vec::new();
    if let Some(store) = &tls.truststore {
        settings.push(("ssl.truststore.certificates", blocks(&trusted(store)?)));
    }
    if let Some(store) = &tls.keystore {
        let (key, chain) = key_as_pem(store)?;
        settings.push(("ssl.keystore.key", key));
        settings.push(("ssl.keystore.certificate.chain", blocks(&chain)));
    }
    Ok(settings)
}

/// Never empty.
pub(super) fn trusted(store: &Store) -> Result<Vec<CertificateDer<'static>>, SetupError> {
    let trusted = open(store, &read(store)?, Purpose::Trust)?.trusted;
    if trusted.is_empty() {
        return Err(SetupError::new(&store.origin, "it holds no certificate"));
    }
    Ok(trusted)
}

/// The private key, with its chain.
pub(super) fn key_as_pem(
    store: &Store,
) -> Result<(String, Vec<CertificateDer<'static>>), SetupError> {
    let Contents { key, chain, .. } = open(store, &read(store)?, Purpose::Key)?;
    let key = key.ok_or_else(|| SetupError::new(&store.origin, "it holds no private key"))?;
    let label = match key {
        PrivateKeyDer::Pkcs1(_) => "RSA PRIVATE KEY",
        PrivateKeyDer::Sec1(_) => "EC PRIVATE KEY",
        _ => "PRIVATE KEY",
    };
    Ok((block(label, key.secret_der()), chain))
}

fn block(label: &str, der: &[u8]) -> String {
    format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", BASE64_STANDARD.encode(der))
}

pub(super) fn read(store: &Store) -> Result<Vec<u8>, SetupError> {
    match &store.contents {
        StoreContents::File(path) => fetch::file(path),
        StoreContents::Pem(text) => Ok(text.expose().into()),
    }
    .map_err(|why| SetupError::new(&store.origin, why))
}

pub(super) fn open(store: &Store, bytes: &[u8], purpose: Purpose) -> Result<Contents, SetupError> {
    let password = store.password.as_ref().map(Secret::expose);
    let key_password = store.key_password.as_ref().map(Secret::expose).or(password);
    let opened = if bytes.starts_with(&jks::MAGIC) {
        let key_password = (purpose == Purpose::Key).then(|| key_password.unwrap_or_default());
        jks::read(bytes, password, key_password).map_err(Into::into)
    } else if DER_START.iter().any(|start| bytes.starts_with(start)) {
        pkcs12(bytes, password.unwrap_or_default(), purpose)
    } else {
        pem(&String::from_utf8_lossy(bytes), key_password, purpose)
    };
    opened.map_err(|why| SetupError::new(&store.origin, why))
}

fn pkcs12(bytes: &[u8], password: &str, purpose: Purpose) -> Result<Contents, Cow<'static, str>> {
    let explain = |error| match error {
        p12_keystore::error::Error::MacError(_) => "the password is wrong or missing".into(),
        other => Cow::from(format!("it is not a PKCS#12 file that Klamm can open ({other})")),
    };
    let der = |certificate: &p12_keystore::Certificate| certificate.as_der().to_vec().into();
    let mut contents = Contents::default();
    if purpose == Purpose::Trust {
        // As in Java, a key's own certificate is trusted, and those that signed it are not.
        let archive = Pkcs12Archive::from_pkcs12(bytes, password).map_err(explain)?;
        let has_keys = !archive.keys.is_empty();
        let bags = archive.certs.iter();
        let trusted = bags.filter(|bag| !has_keys || bag.trusted || bag.local_key_id.is_some());
        contents.trusted = trusted.map(|bag| der(&bag.cert)).collect();
        return Ok(contents);
    }
    let store = KeyStore::from_pkcs12(bytes, password, Pkcs12ImportPolicy::Strict);
    if let Some((_, entry)) = store.map_err(explain)?.private_key_chain() {
        contents.key = Some(PrivatePkcs8KeyDer::from(entry.key().as_der().to_vec()).into());
        contents.chain = entry.certs().iter().map(der).collect();
    }
    Ok(contents)
}

/// A properties file joins the lines of PEM text, so line ends count for nothing here.
fn pem(
    text: &str,
    password: Option<&str>,
    purpose: Purpose,
) -> Result<Contents, Cow<'static, str>> {
    if !text.contains("-----BEGIN ") {
        return Err("it is neither PEM, PKCS#12 nor JKS".into());
    }
    let mut contents = Contents::default();
    for block in text.split("-----BEGIN ").skip(1) {
        let parts = block.split_once("-----");
        let parts = parts.and_then(|(label, rest)| Some((label, rest.split_once("-----END ")?.0)));
        let (label, body) = parts.ok_or("a PEM block has no end")?;
        let der = || {
            let der = BASE64_STANDARD.decode(body.split_whitespace().collect::<String>());
            der.map_err(|_| Cow::from("a PEM block is damaged"))
        };
        let key: PrivateKeyDer<'_> = match label {
            "CERTIFICATE" => {
                contents.chain.push(der()?.into());
                continue;
            }
            _ if purpose == Purpose::Trust => continue,
            _ if body.contains("Proc-Type:") => return Err(OLD_ENCRYPTION.into()),
            "PRIVATE KEY" => PrivatePkcs8KeyDer::from(der()?).into(),
            "RSA PRIVATE KEY" => PrivatePkcs1KeyDer::from(der()?).into(),
            "EC PRIVATE KEY" => PrivateSec1KeyDer::from(der()?).into(),
            "ENCRYPTED PRIVATE KEY" => decrypt(&der()?, password)?.into(),
            _ => continue,
        };
        if contents.key.replace(key).is_some() {
            return Err("it holds more than one private key".into());
        }
    }
    contents.trusted = contents.chain.clone();
    Ok(contents)
}

const OLD_ENCRYPTION: &str = "its private key is encrypted in an obsolete way; \
    convert it with openssl pkcs8 -topk8 -v2 aes-256-cbc";

fn decrypt(
    der: &[u8],
    password: Option<&str>,
) -> Result<PrivatePkcs8KeyDer<'static>, &'static str> {
    let info = pkcs8::EncryptedPrivateKeyInfoRef::try_from(der).or(Err(OLD_ENCRYPTION))?;
    info.encryption_algorithm.pbes2().ok_or(OLD_ENCRYPTION)?;
    let password = password.ok_or("its private key is encrypted; set ssl.key.password")?;
    let key = info.decrypt(password).or(Err("ssl.key.password does not open its private key"))?;
    Ok(key.as_bytes().to_vec().into())
}
