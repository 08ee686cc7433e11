//! The `ssl.*` settings, for either end.

use std::path::PathBuf;

use super::view::View;
use super::{PrincipalRules, Secret};
use crate::settings::{SettingError, split_list};

const LOCATION: &str = "ssl.keystore.location";
const KEY: &str = "ssl.keystore.key";
const CHAIN: &str = "ssl.keystore.certificate.chain";
const TRUSTED: &str = "ssl.truststore.certificates";
const PROTOCOLS: &str = "ssl.enabled.protocols";
const CLIENT_AUTH: &str = "ssl.client.auth";

#[derive(Clone, Debug)]
pub struct TlsSettings {
    /// A listener always has one.
    pub keystore: Option<Store>,
    /// Without one, the system's certificates vouch for servers.
    pub truststore: Option<Store>,
    pub has_tls12: bool,
    pub has_tls13: bool,
    /// Empty for all.
    pub cipher_suites: Vec<String>,
    pub cipher_suites_origin: String,
    pub checks_host: bool,
    pub client_auth: ClientAuth,
    pub principal_rules: PrincipalRules,
}

#[derive(Clone, Debug)]
pub struct Store {
    pub contents: StoreContents,
    pub password: Option<Secret>,
    pub key_password: Option<Secret>,
    /// The setting, and where it was set.
    pub origin: String,
}

#[derive(Clone, Debug)]
pub enum StoreContents {
    File(PathBuf),
    Pem(Secret),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientAuth {
    None,
    Requested,
    Required,
}

impl TlsSettings {
    pub(super) fn for_client(view: View<'_>) -> Result<Self, SettingError> {
        let versions: Vec<_> = split_list(view.text(PROTOCOLS)).collect();
        let has = |version| {
            versions.is_empty() || versions.iter().any(|it| it.eq_ignore_ascii_case(version))
        };
        if !has("TLSv1.2") && !has("TLSv1.3") {
            return Err(view.error(PROTOCOLS, "name TLSv1.2, TLSv1.3 or both"));
        }
        let is_capped =
            view.text("ssl.protocol").eq_ignore_ascii_case("TLSv1.2") && !view.is_given(PROTOCOLS);
        let identification = "ssl.endpoint.identification.algorithm";
        let checks_host = view.optional(identification).is_some();
        if checks_host && !view.text(identification).eq_ignore_ascii_case("https") {
            return Err(view.error(identification, "it must be https, or empty"));
        }
        let rules = "ssl.principal.mapping.rules";
        Ok(Self {
            keystore: keystore(view)?,
            truststore: truststore(view)?,
            has_tls12: has("TLSv1.2"),
            has_tls13: has("TLSv1.3") && !is_capped,
            cipher_suites: split_list(view.text("ssl.cipher.suites")).map(Into::into).collect(),
            cipher_suites_origin: view.origin("ssl.cipher.suites"),
            checks_host,
            client_auth: ClientAuth::None,
            principal_rules: view.text(rules).parse().map_err(|why| view.error(rules, why))?,
        })
    }

    /// A listener with logins of another kind heeds only its own `ssl.client.auth` (KIP-684).
    pub(super) fn for_listener(view: View<'_>, has_logins: bool) -> Result<Self, SettingError> {
        let client_auth = match view.text(CLIENT_AUTH) {
            _ if has_logins && view.key(CLIENT_AUTH) == CLIENT_AUTH => ClientAuth::None,
            "required" => ClientAuth::Required,
            "requested" => ClientAuth::Requested,
            _ => ClientAuth::None,
        };
        let tls = Self { client_auth, ..Self::for_client(view)? };
        if tls.keystore.is_none() {
            let name = view.listener.unwrap_or_default();
            let reason = format!("the listener {name} uses TLS, so it needs a key store");
            return Err(view.error(LOCATION, reason));
        }
        if client_auth != ClientAuth::None && tls.truststore.is_none() {
            let reason = "it needs ssl.truststore.location, to say whose certificates count";
            return Err(view.error(CLIENT_AUTH, reason));
        }
        Ok(tls)
    }
}

fn keystore(view: View<'_>) -> Result<Option<Store>, SettingError> {
    let text = match (pem(view, KEY)?, pem(view, CHAIN)?) {
        (Some(key), Some(chain)) => Some(format!("{key}\n{chain}")),
        (None, None) => None,
        (Some(_), None) => return Err(view.error(KEY, format!("it needs {CHAIN} too"))),
        (None, Some(_)) => return Err(view.error(CHAIN, format!("it needs {KEY} too"))),
    };
    Ok(file_or_text(view, LOCATION, KEY, text)?.map(|store| Store {
        password: view.secret("ssl.keystore.password"),
        key_password: view.secret("ssl.key.password"),
        ..store
    }))
}

fn truststore(view: View<'_>) -> Result<Option<Store>, SettingError> {
    let text = pem(view, TRUSTED)?.map(str::to_owned);
    let store = file_or_text(view, "ssl.truststore.location", TRUSTED, text)?;
    Ok(store.map(|store| Store { password: view.secret("ssl.truststore.password"), ..store }))
}

/// A listener's own store replaces the node's, even if one is a file and the other text.
fn file_or_text(
    view: View<'_>,
    file_key: &'static str,
    text_key: &'static str,
    text: Option<String>,
) -> Result<Option<Store>, SettingError> {
    let is_own = |key| view.key(key) != key;
    let (key, contents) = match (view.optional(file_key), text) {
        (Some(_), Some(_)) if is_own(file_key) == is_own(text_key) => {
            return Err(view.error(text_key, format!("set this or {file_key}, not both")));
        }
        (Some(path), text) if text.is_none() || is_own(file_key) => {
            (file_key, StoreContents::File(path.into()))
        }
        (_, Some(text)) => (text_key, StoreContents::Pem(Secret::new(text))),
        (_, None) => return Ok(None),
    };
    Ok(Some(Store { contents, password: None, key_password: None, origin: view.origin(key) }))
}

fn pem<'a>(view: View<'a>, key: &'static str) -> Result<Option<&'a str>, SettingError> {
    match view.optional(key) {
        // Its other lines would pass for unknown keys, and be logged.
        Some(text) if !text.contains("-----END") => {
            Err(view.error(key, "it is not whole PEM text; end each line but the last in \\"))
        }
        text => Ok(text),
    }
}
