use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use klamm_metadata::settings::{ClientLogin, Secret, Sources};
use klamm_metadata::{Image, NodeSettings, ScramMechanism, User};
use ring::hmac;
use ring::signature::{Ed25519KeyPair, KeyPair};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::*;
use crate::scram;

const SCRAM: &str = "SCRAM-SHA-256";

struct Server {
    logins: Logins,
    initial: InitialUsers,
    image: Image,
    _keys: NamedTempFile,
}

fn signer() -> Ed25519KeyPair {
    Ed25519KeyPair::from_seed_unchecked(&[7; 32]).unwrap()
}

fn token(algorithm: &str, claims: &Value, sign: impl Fn(&[u8]) -> Vec<u8>) -> String {
    let parts = [&json!({"alg": algorithm}), claims];
    let text = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    format!("{text}.{}", BASE64_URL_SAFE_NO_PAD.encode(sign(text.as_bytes())))
}

impl Server {
    fn new() -> Self {
        let (keys, public) = (NamedTempFile::new().unwrap(), *signer().public_key());
        let public = BASE64_URL_SAFE_NO_PAD.encode(public);
        let set = json!({"keys": [
            {"kty": "unheard of"},
            {"kty": "oct", "k": public},
            {"kty": "OKP", "crv": "Ed25519", "x": public},
        ]});
        std::fs::write(&keys, format!("\u{feff}{set}")).unwrap();
        let settings = format!(
            "listeners=SASL_PLAINTEXT://:0
             sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER
             sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required \
                 user_listed=word user_blank=\"\";
             sasl.oauthbearer.jwks.endpoint.url=file:{}
             sasl.oauthbearer.expected.audience=a,b
             sasl.oauthbearer.expected.issuer=i
             klamm.initial.users=stored:wört,a=2C:word",
            keys.path().display()
        );
        let mut sources = Sources::default();
        sources.add_properties("settings", settings.as_bytes()).unwrap();
        let (node, _) = NodeSettings::load(&sources).unwrap();
        Self {
            logins: Logins::new(node.listeners[0].security.sasl.as_ref().unwrap()).unwrap(),
            initial: InitialUsers::new(&node.initial_users),
            image: Image::default(),
            _keys: keys,
        }
    }

    async fn step(&self, exchange: &mut Exchange, message: &[u8]) -> Result<Step, &'static str> {
        let accounts =
            Accounts { tenancy: self.image.tenancy(), initial: &self.initial, bound: None };
        exchange.step(message, &self.logins, accounts).await.map_err(|failure| failure.reason)
    }

    /// The login that one message proves, or the challenge that it gets.
    async fn answer(&self, mechanism: &str, message: &str) -> Result<String, &'static str> {
        match self.step(&mut self.logins.begin(mechanism).unwrap(), message.as_bytes()).await? {
            Step::Proved(proof, _) => Ok(proof.login),
            Step::Challenge(challenge) => Ok(String::from_utf8(challenge).unwrap()),
            Step::Rejection(_, failure) => Err(failure.reason),
        }
    }
}

fn client(mechanism: ScramMechanism, user: &str, password: &str) -> Credentials {
    let (user, password) = (user.into(), Secret::new(password));
    Credentials::new(ClientLogin::Scram { mechanism, user, password })
}

#[test]
fn scram_agrees_with_the_example_in_rfc_7677() {
    let (mechanism, decode) = (ScramMechanism::Sha256, |it| BASE64_STANDARD.decode(it).unwrap());
    let salt = decode("W22ZaJ0SNY7soEsUEjb6gQ==");
    let salted = scram::salted_password(mechanism, "pencil", &salt, 4096);
    let nonce = "rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
    let transcript = format!(
        "n=user,r=rOprNGfwEbeRWgbNEkqO,r={nonce},s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096,c=biws,r={nonce}"
    );
    let key = scram::credential(mechanism, &salted, &salt, 4096).server_key;
    let signature = scram::sign(mechanism, &key, transcript.as_bytes());
    assert_eq!(signature, decode("6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4="));
}

#[tokio::test]
async fn both_ends_of_scram_prove_the_password_and_no_proof_is_good_twice() {
    let server = Server::new();
    for (mechanism, (user, password)) in
        ScramMechanism::ALL.into_iter().zip([("stored", "wört"), ("a=2C", "word")])
    {
        let credentials = client(mechanism, user, password);
        let (mut ours, first) = credentials.begin().await.unwrap();
        let [mut theirs, mut again] =
            [(); 2].map(|()| server.logins.begin(mechanism.name()).unwrap());
        let Ok(Step::Challenge(challenge)) = server.step(&mut theirs, &first).await else {
            panic!()
        };
        let last = ours.answer(&challenge).await.unwrap().unwrap();
        let Ok(Step::Proved(proof, verifier)) = server.step(&mut theirs, &last).await else {
            panic!()
        };
        assert_eq!(proof.checked, Some(User::of_cluster(user)));
        assert_eq!(ours.answer(&verifier).await.unwrap(), None);

        assert!(server.step(&mut theirs, &last).await.is_err());
        assert!(server.step(&mut again, &first).await.is_ok());
        assert!(server.step(&mut again, &last).await.is_err());
    }
}

#[tokio::test]
async fn a_client_refuses_a_server_that_does_not_know_the_password_or_asks_too_much() {
    let credentials = client(ScramMechanism::Sha256, "user", "word");
    for (iterations, is_sane) in [(1, false), (4096, true), (u32::MAX, false)] {
        let (mut exchange, first) = credentials.begin().await.unwrap();
        let nonce = str::from_utf8(&first).unwrap().rsplit(',').next().unwrap();
        let challenge = format!("{nonce}more,s=c2FsdA==,i={iterations}");
        assert_eq!(exchange.answer(challenge.as_bytes()).await.is_ok(), is_sane);
        assert!(!is_sane || exchange.answer(b"v=c2lnbmVk").await.is_err());
    }
}

#[tokio::test]
async fn an_unknown_user_gets_a_steady_salt_like_any_other() {
    let server = Server::new();
    let salt = async |user: &str| {
        let challenge = server.answer(SCRAM, &format!("n,,n={user},r=x,unknown=1")).await.unwrap();
        challenge.split_once(',').unwrap().1.to_owned()
    };
    assert_eq!(salt("nobody").await, salt("public/default/nobody").await);
    assert_ne!(salt("nobody").await, salt("somebody").await);
    assert_eq!(salt("nobody").await.len(), salt("stored").await.len());
}

#[tokio::test]
async fn plain_takes_listed_and_stored_users_as_themselves() {
    let server = Server::new();
    assert_eq!(server.answer("PLAIN", "listed\0listed\0word").await.unwrap(), "listed");
    assert_eq!(server.answer("PLAIN", "\0stored\0wört").await.unwrap(), "stored");
    for bad in
        ["stored\0listed\0word", "\0listed\0wört", "\0blank\0", "\0listed\0word\0", "", "\0\0"]
    {
        assert!(server.answer("PLAIN", bad).await.is_err(), "{bad:?}");
    }
}

#[tokio::test]
async fn a_malformed_or_overreaching_start_of_scram_is_refused() {
    let server = Server::new();
    for bad in [
        "n,,n=,r=x",
        "n,,n=a=b,r=x",
        "n,,n=stored,r=",
        "n,,m=must,n=stored,r=x",
        "p=tls-unique,,n=stored,r=x",
        "n,a=other,n=stored,r=x",
        "n,,n=stored,r=x,tokenauth=true",
    ] {
        assert!(server.answer(SCRAM, bad).await.is_err(), "{bad:?}");
    }
}

#[tokio::test]
async fn only_the_issuers_private_key_makes_a_token() {
    let server = Server::new();
    let bearer = async |acts_as: &str, token: &str| {
        let message = format!("n,{acts_as},\x01auth=Bearer {token}\x01extension=1\x01\x01");
        server.answer("OAUTHBEARER", &message).await
    };
    let claims = json!({"sub": "user", "aud": ["other", "b"], "iss": "i", "exp": 4e9});
    let signed = token("EdDSA", &claims, |text| signer().sign(text).as_ref().into());
    assert_eq!(bearer("", &signed).await.unwrap(), "user");
    assert!(bearer("a=admin", &signed).await.is_err());

    let public = hmac::Key::new(hmac::HMAC_SHA256, signer().public_key().as_ref());
    let keyed = token("HS256", &claims, |text| hmac::sign(&public, text).as_ref().into());
    assert_eq!(bearer("", &keyed).await, Err("the token's signature is wrong"));
}
