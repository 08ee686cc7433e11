//! The arithmetic of SCRAM (RFC 5802). As in Kafka, a password is used as typed, without SASLprep.

use std::num::NonZeroU32;

use klamm_metadata::{ScramCredential, ScramMechanism};
use ring::rand::{SystemRandom, generate};
use ring::{digest, hmac, pbkdf2};

/// What Kafka's tools use unless they are told otherwise, and the least that they may.
pub const DEFAULT_ITERATIONS: u32 = 4096;

pub fn salted_password(
    mechanism: ScramMechanism,
    password: &str,
    salt: &[u8],
    iterations: u32,
) -> Vec<u8> {
    let algorithm = match mechanism {
        ScramMechanism::Sha256 => pbkdf2::PBKDF2_HMAC_SHA256,
        ScramMechanism::Sha512 => pbkdf2::PBKDF2_HMAC_SHA512,
    };
    let mut salted = vec![0; algorithm_of(mechanism).digest_algorithm().output_len()];
    let iterations = NonZeroU32::new(iterations).unwrap_or(NonZeroU32::MIN);
    pbkdf2::derive(algorithm, iterations, salt, password.as_bytes(), &mut salted);
    salted
}

/// What a server keeps. Nobody can log in with it.
pub fn credential(
    mechanism: ScramMechanism,
    salted_password: &[u8],
    salt: &[u8],
    iterations: u32,
) -> ScramCredential {
    ScramCredential {
        salt: salt.to_vec(),
        stored_key: hash(mechanism, &client_key(mechanism, salted_password)),
        server_key: sign(mechanism, salted_password, b"Server Key"),
        iterations,
    }
}

pub fn new_salt() -> Vec<u8> {
    salt_from(&random())
}

/// In the shape of those that Kafka's tools draw, so that a made-up one looks like any other.
pub(crate) fn salt_from(entropy: &[u8]) -> Vec<u8> {
    let digits = b"0123456789abcdefghijklmnopqrstuvwxyz";
    entropy.iter().take(25).map(|&byte| digits[usize::from(byte) % digits.len()]).collect()
}

pub(crate) fn random() -> [u8; 32] {
    generate(&SystemRandom::new()).expect("the system has random numbers").expose()
}

pub(crate) fn client_key(mechanism: ScramMechanism, salted_password: &[u8]) -> Vec<u8> {
    sign(mechanism, salted_password, b"Client Key")
}

pub(crate) fn sign(mechanism: ScramMechanism, key: &[u8], text: &[u8]) -> Vec<u8> {
    hmac::sign(&hmac::Key::new(algorithm_of(mechanism), key), text).as_ref().to_vec()
}

pub(crate) fn hash(mechanism: ScramMechanism, bytes: &[u8]) -> Vec<u8> {
    digest::digest(algorithm_of(mechanism).digest_algorithm(), bytes).as_ref().to_vec()
}

pub(crate) fn xor(left: &[u8], right: &[u8]) -> Vec<u8> {
    left.iter().zip(right).map(|(left, right)| left ^ right).collect()
}

fn algorithm_of(mechanism: ScramMechanism) -> hmac::Algorithm {
    match mechanism {
        ScramMechanism::Sha256 => hmac::HMAC_SHA256,
        ScramMechanism::Sha512 => hmac::HMAC_SHA512,
    }
}
