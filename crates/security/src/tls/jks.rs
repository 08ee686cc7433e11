//! Java's own format of key store, which `keytool` wrote by default until Java 9.

use ring::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};

use super::stores::Contents;

pub(super) const MAGIC: [u8; 4] = [0xfe, 0xed, 0xfe, 0xed];
const DIGEST_BYTES: usize = 20;
const KEY_ENTRY: u32 = 1;
const DAMAGED: &str = "it is a damaged JKS file";

/// As in Java, a store opens without its password, and is then not checked for damage.
pub(super) fn read(
    file: &[u8],
    password: Option<&str>,
    key_password: Option<&str>,
) -> Result<Contents, &'static str> {
    let (body, digest) = file.split_last_chunk::<DIGEST_BYTES>().ok_or(DAMAGED)?;
    if password.is_some_and(|it| sha1(it, &[b"Mighty Aphrodite", body]) != *digest) {
        return Err("the password is wrong, or the file is damaged");
    }
    let (mut contents, mut rest) = (Contents::default(), Reader(body));
    let (_magic, version, entries) = (rest.number()?, rest.number()?, rest.number()?);
    for _ in 0..entries {
        let (kind, _alias, _date) = (rest.number()?, rest.text()?, rest.take(8)?);
        if kind != KEY_ENTRY {
            contents.trusted.push(rest.certificate(version)?);
            continue;
        }
        let (protected, links) = (rest.bytes()?, rest.number()?);
        let chain: Vec<_> =
            (0..links).map(|_| rest.certificate(version)).collect::<Result<_, _>>()?;
        contents.trusted.extend(chain.first().cloned());
        if let Some(password) = key_password.filter(|_| contents.key.is_none()) {
            (contents.key, contents.chain) = (Some(unprotect(protected, password)?.into()), chain);
        }
    }
    Ok(contents)
}

/// The key is masked with a chain of digests that begins at a salt, and followed by its own digest.
fn unprotect(der: &[u8], password: &str) -> Result<PrivatePkcs8KeyDer<'static>, &'static str> {
    let (_, info) = x509_parser::der_parser::parse_der(der).or(Err(DAMAGED))?;
    let data = info.as_sequence().ok().and_then(|it| it.get(1)?.as_slice().ok()).ok_or(DAMAGED)?;
    let (salt, rest) = data.split_first_chunk::<DIGEST_BYTES>().ok_or(DAMAGED)?;
    let (masked, digest) = rest.split_last_chunk::<DIGEST_BYTES>().ok_or(DAMAGED)?;
    let masks = std::iter::successors(Some(*salt), |last| Some(sha1(password, &[last])));
    let key: Vec<u8> = masked.iter().zip(masks.skip(1).flatten()).map(|(a, b)| a ^ b).collect();
    if sha1(password, &[&key]) != *digest {
        return Err("the private key has another password; set ssl.key.password");
    }
    Ok(key.into())
}

fn sha1(password: &str, parts: &[&[u8]]) -> [u8; DIGEST_BYTES] {
    let mut digest = Context::new(&SHA1_FOR_LEGACY_USE_ONLY);
    password.encode_utf16().for_each(|unit| digest.update(&unit.to_be_bytes()));
    parts.iter().for_each(|part| digest.update(part));
    digest.finish().as_ref().try_into().expect("SHA-1 has 20 bytes")
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, count: usize) -> Result<&'a [u8], &'static str> {
        self.0.split_off(..count).ok_or(DAMAGED)
    }

    fn unsigned(&mut self, width: usize) -> Result<u32, &'static str> {
        Ok(self.take(width)?.iter().fold(0, |number, &byte| number << 8 | u32::from(byte)))
    }

    fn number(&mut self) -> Result<u32, &'static str> {
        self.unsigned(4)
    }

    fn text(&mut self) -> Result<&'a [u8], &'static str> {
        self.unsigned(2).and_then(|count| self.take(count as usize))
    }

    fn bytes(&mut self) -> Result<&'a [u8], &'static str> {
        self.number().and_then(|count| self.take(count as usize))
    }

    fn certificate(&mut self, version: u32) -> Result<CertificateDer<'static>, &'static str> {
        if version > 1 {
            let _kind = self.text()?;
        }
        Ok(self.bytes()?.to_vec().into())
    }
}
