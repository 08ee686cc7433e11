//! The messages that clients send in each mechanism (RFCs 4616, 5802 and 7628).

use base64::prelude::{BASE64_STANDARD, Engine};

/// `acts_as` is SASL's authorization id. It may only repeat the login.
pub(super) struct Plain<'a> {
    pub(super) acts_as: &'a str,
    pub(super) login: &'a str,
    pub(super) password: &'a str,
}

impl<'a> Plain<'a> {
    pub(super) fn parse(message: &'a str) -> Option<Self> {
        let [acts_as, login, password] = message.splitn(4, '\0').collect::<Vec<_>>()[..] else {
            return None;
        };
        Some(Self { acts_as, login, password })
    }
}

pub(super) struct ScramFirst<'a> {
    pub(super) header: &'a str,
    pub(super) acts_as: String,
    /// What follows the header.
    pub(super) bare: &'a str,
    pub(super) login: String,
    pub(super) nonce: &'a str,
    pub(super) is_delegation_token: bool,
}

impl<'a> ScramFirst<'a> {
    pub(super) fn parse(message: &'a str) -> Option<Self> {
        let (acts_as, bare) = after_header(message)?;
        let mut parts = bare.split(',');
        let login = unescape(parts.next()?.strip_prefix("n=")?).filter(|it| !it.is_empty())?;
        let nonce = parts.next()?.strip_prefix("r=")?;
        let is_delegation_token = parts.any(|part| part.eq_ignore_ascii_case("tokenauth=true"));
        let header = &message[..message.len() - bare.len()];
        (!nonce.is_empty() && nonce.bytes().all(|byte| byte.is_ascii_graphic())).then_some(Self {
            header,
            acts_as,
            bare,
            login,
            nonce,
            is_delegation_token,
        })
    }
}

pub(super) struct ScramFinal<'a> {
    pub(super) header: Vec<u8>,
    pub(super) nonce: &'a str,
    pub(super) without_proof: &'a str,
    pub(super) proof: Vec<u8>,
}

impl<'a> ScramFinal<'a> {
    pub(super) fn parse(message: &'a str) -> Option<Self> {
        let (without_proof, proof) = message.rsplit_once(",p=")?;
        let mut parts = without_proof.split(',');
        let header = BASE64_STANDARD.decode(parts.next()?.strip_prefix("c=")?).ok()?;
        let nonce = parts.next()?.strip_prefix("r=")?;
        Some(Self { header, nonce, without_proof, proof: BASE64_STANDARD.decode(proof).ok()? })
    }
}

/// Extensions are passed over, as Kafka does with those that no plug-in asks for.
pub(super) struct Bearer<'a> {
    pub(super) acts_as: String,
    pub(super) token: &'a str,
}

impl<'a> Bearer<'a> {
    pub(super) fn parse(message: &'a str) -> Option<Self> {
        let (acts_as, rest) = after_header(message)?;
        let mut pairs = rest.strip_prefix('\x01')?.strip_suffix('\x01')?.split('\x01');
        let (scheme, token) = pairs.find_map(|pair| pair.strip_prefix("auth="))?.split_once(' ')?;
        scheme.eq_ignore_ascii_case("Bearer").then(|| Self { acts_as, token: token.trim() })
    }
}

/// Takes off `n,a=NAME,`. No mechanism here binds to the TLS channel.
fn after_header(message: &str) -> Option<(String, &str)> {
    let rest = message.strip_prefix("n,").or(message.strip_prefix("y,"))?;
    match rest.split_once(',')? {
        ("", rest) => Some((String::new(), rest)),
        (acts_as, rest) => Some((unescape(acts_as.strip_prefix("a=")?)?, rest)),
    }
}

pub(super) fn escape(name: &str) -> String {
    name.replace('=', "=3D").replace(',', "=2C")
}

fn unescape(text: &str) -> Option<String> {
    let name = text.replace("=2C", ",").replace("=3D", "=");
    (escape(&name) == text).then_some(name)
}
