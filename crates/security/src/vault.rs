//! The client settings that a link keeps in the metadata. They name no file, and are encrypted if the
//! node has a secret.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use klamm_metadata::Sealed;
use klamm_metadata::settings::{
    ClientLogin, ClientSecurity, Place, Secret, Sources, StoreContents,
};
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::pbkdf2;
use ring::rand::{SecureRandom, SystemRandom};

use crate::{Dialer, HttpSource, fetch};

type Settings = BTreeMap<String, String>;

const MAX_BYTES: usize = 256 << 10;
const ROUNDS: NonZeroU32 = NonZeroU32::new(20_000).expect("it is not zero");

/// Checks the settings, and returns them with the dialer that they make. This takes some milliseconds.
pub fn seal(settings: &Settings, secret: Option<&Secret>) -> Result<(Sealed, Dialer), String> {
    Ok((lock(settings, secret)?, dialer(settings)?))
}

pub fn open(sealed: &Sealed, secret: Option<&Secret>) -> Result<Dialer, String> {
    dialer(&unlock(sealed, secret)?)
}

/// As [`seal`], for an HTTP server.
pub fn seal_http(
    url: &str,
    settings: &Settings,
    secret: Option<&Secret>,
) -> Result<(Sealed, HttpSource), String> {
    Ok((lock(settings, secret)?, http_source(url, settings.clone())?))
}

pub fn open_http(
    url: &str,
    sealed: &Sealed,
    secret: Option<&Secret>,
) -> Result<HttpSource, String> {
    http_source(url, unlock(sealed, secret)?)
}

fn lock(settings: &Settings, secret: Option<&Secret>) -> Result<Sealed, String> {
    let mut bytes = serde_json::to_vec(settings).expect("every key is text");
    if bytes.len() > MAX_BYTES {
        return Err(format!("The source's client settings can take at most {MAX_BYTES} bytes."));
    }
    let Some(secret) = secret.filter(|_| !settings.is_empty()) else {
        return Ok(Sealed { is_encrypted: false, bytes });
    };
    // It salts the key too, so no key is used twice.
    let mut nonce = [0; NONCE_LEN];
    SystemRandom::new().fill(&mut nonce).or(Err("The system has no randomness."))?;
    key(secret, &nonce)
        .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut bytes)
        .expect("the text is short");
    Ok(Sealed { is_encrypted: true, bytes: [&nonce[..], &bytes].concat() })
}

fn unlock(sealed: &Sealed, secret: Option<&Secret>) -> Result<Settings, String> {
    let decrypt = || {
        let (nonce, text) = sealed.bytes.split_first_chunk()?;
        let (key, mut text) = (key(secret?, nonce), text.to_vec());
        let plain =
            key.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::empty(), &mut text);
        plain.ok().map(|plain| plain.to_vec())
    };
    let plain = if sealed.is_encrypted { decrypt() } else { Some(sealed.bytes.clone()) };
    let settings = plain.and_then(|plain| serde_json::from_slice(&plain).ok());
    Ok(settings.ok_or(
        "this broker's klamm.link.secret does not open the link's credentials; set the one that \
         they were stored with, or give them to the link again",
    )?)
}

fn key(secret: &Secret, salt: &[u8; NONCE_LEN]) -> LessSafeKey {
    let mut key = [0; 32];
    pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, ROUNDS, salt, secret.expose().as_bytes(), &mut key);
    LessSafeKey::new(UnboundKey::new(&AES_256_GCM, &key).expect("the key has that length"))
}

fn dialer(settings: &Settings) -> Result<Dialer, String> {
    Dialer::new(&security(settings, false)?).map_err(|why| why.to_string())
}

fn http_source(url: &str, mut settings: Settings) -> Result<HttpSource, String> {
    let login = settings.remove(HttpSource::LOGIN);
    if settings.keys().any(|key| !key.starts_with("ssl.")) {
        return Err(format!("A registry's settings are {} and ssl.*.", HttpSource::LOGIN));
    }
    let tls = security(&settings, fetch::is_https(url))?.tls;
    HttpSource::new(url, tls.as_ref(), login.as_deref())
}

fn security(settings: &Settings, needs_tls: bool) -> Result<ClientSecurity, String> {
    let mut sources = Sources::default();
    for (key, value) in settings {
        if !ClientSecurity::covers(key) {
            let key = &key[..key.floor_char_boundary(100)];
            return Err(format!("A link takes security.protocol, ssl.* and sasl.*, not {key:?}."));
        }
        sources.set(key, value, "the source's client settings");
    }
    let (security, _) = ClientSecurity::load(&sources, needs_tls).map_err(|why| why.to_string())?;
    // Otherwise whoever makes a link could have any file of the broker's sent to an address.
    let stores = security.tls.iter().flat_map(|tls| [&tls.keystore, &tls.truststore]);
    let file = stores.flatten().find(|it| matches!(it.contents, StoreContents::File(_)));
    let token_file = match &security.login {
        Some(ClientLogin::Token(it)) if matches!(it.url.place, Place::File(_)) => {
            Some(&it.url.origin)
        }
        _ => None,
    };
    if let Some(origin) = file.map(|store| &store.origin).or(token_file) {
        return Err(format!("{origin}: a broker opens no file for a link."));
    }
    Ok(security)
}

#[cfg(test)]
mod tests {
    use super::*;

    const JAAS: &str = "org.apache.kafka.common.security.plain.PlainLoginModule required \
        username=\"u\" password=\"hunter2\";";

    fn settings(pairs: &[(&str, &str)]) -> BTreeMap<String, String> {
        pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect()
    }

    #[test]
    fn only_the_same_secret_opens_what_was_sealed() {
        let login = [
            ("security.protocol", "SASL_PLAINTEXT"),
            ("sasl.mechanism", "PLAIN"),
            ("sasl.jaas.config", JAAS),
        ];
        let (right, wrong) = (Secret::new("right"), Secret::new("wrong"));
        let (sealed, _) = seal(&settings(&login), Some(&right)).unwrap();

        assert!(!sealed.bytes.windows(7).any(|bytes| bytes == b"hunter2"));
        assert_eq!(open(&sealed, Some(&right)).unwrap().protocol(), "SASL_PLAINTEXT");
        for secret in [Some(&wrong), None] {
            assert!(open(&sealed, secret).unwrap_err().contains("klamm.link.secret"));
        }
    }

    #[test]
    fn settings_that_name_a_file_are_refused() {
        let token = [
            ("security.protocol", "SASL_PLAINTEXT"),
            ("sasl.mechanism", "OAUTHBEARER"),
            ("sasl.oauthbearer.token.endpoint.url", "file:token"),
        ];
        let store = [("security.protocol", "SSL"), ("ssl.truststore.location", "store")];
        for pairs in [&token[..], &store] {
            assert!(seal(&settings(pairs), None).unwrap_err().contains("opens no file"));
        }
    }

    fn registry_refusal(url: &str, pairs: &[(&str, &str)]) -> String {
        seal_http(url, &settings(pairs), None).err().expect("the settings should be refused")
    }

    #[test]
    fn a_registrys_stores_count_in_any_letter_case_of_https() {
        for url in ["https://registry", "HTTPS://registry"] {
            let refusal = registry_refusal(url, &[("ssl.truststore.location", "store")]);
            assert!(refusal.contains("opens no file"), "{refusal}");
        }
    }

    #[test]
    fn a_registrys_store_that_cannot_be_used_is_refused_with_the_cause() {
        let key = "-----BEGIN PRIVATE KEY-----\nAAAA\n-----END PRIVATE KEY-----";
        let certificate = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----";
        let chain = ("ssl.keystore.certificate.chain", certificate);
        for (pairs, cause) in [
            (vec![("ssl.keystore.key", key), chain], "its key must be"),
            (vec![("ssl.keystore.key", certificate), chain], "it holds no private key"),
            (vec![("ssl.truststore.certificates", key)], "it holds no certificate"),
        ] {
            let refusal = registry_refusal("https://registry", &pairs);
            assert!(refusal.contains(cause), "{refusal}");
        }
    }
}
