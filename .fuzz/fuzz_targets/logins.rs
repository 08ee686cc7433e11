//! SASL messages: nobody is let in who does not know a password, and neither end panics.

#![no_main]

use std::sync::LazyLock;

use klamm_metadata::settings::{ClientSecurity, Mechanism, Sources};
use klamm_metadata::{Image, NodeSettings};
use klamm_security::Dialer;
use klamm_security::sasl::{Accounts, InitialUsers, Logins, Step};
use tokio::runtime::Runtime;

const KEYS: &str = r#"{"keys":[{"kty":"OKP","crv":"Ed25519",
    "x":"WGZmZmZmZmZmZmZmZmZmZmZmZmZmZmZmZmZmZmZmZmY"}]}"#;

struct Ends {
    logins: Logins,
    users: InitialUsers,
    client: Dialer,
    runtime: Runtime,
    _keys: tempfile::NamedTempFile,
}

static ENDS: LazyLock<Ends> = LazyLock::new(|| {
    let keys = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&keys, KEYS).unwrap();
    let settings = format!(
        "listeners=SASL_PLAINTEXT://:0
         sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER
         sasl.oauthbearer.jwks.endpoint.url=file:{}
         sasl.oauthbearer.expected.audience=a
         sasl.oauthbearer.expected.issuer=i
         klamm.initial.users=a:a password that chance does not find
         security.protocol=SASL_PLAINTEXT
         sasl.mechanism=SCRAM-SHA-256
         sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required \
             username=a password=b;",
        keys.path().display()
    );
    let mut sources = Sources::default();
    sources.add_properties("settings", settings.as_bytes()).unwrap();
    let (node, _) = NodeSettings::load(&sources).unwrap();
    Ends {
        logins: Logins::new(node.listeners[0].security.sasl.as_ref().unwrap()).unwrap(),
        users: InitialUsers::new(&node.initial_users),
        client: Dialer::new(&ClientSecurity::load(&sources, false).unwrap().0).unwrap(),
        runtime: tokio::runtime::Builder::new_current_thread().build().unwrap(),
        _keys: keys,
    }
});

libfuzzer_sys::fuzz_target!(|input: (u8, bool, &[u8], &[u8])| {
    let ((choice, knows_nonce, first, second), image) = (input, Image::default());
    let mechanism = Mechanism::ALL[usize::from(choice) % Mechanism::ALL.len()];
    let accounts = Accounts { tenancy: image.tenancy(), initial: &ENDS.users, bound: None };
    ENDS.runtime.block_on(async {
        let mut server = ENDS.logins.begin(mechanism.name()).unwrap();
        let mut second = second.to_vec();
        match server.step(first, &ENDS.logins, accounts).await {
            Ok(Step::Proved(proof, _)) => panic!("{proof:?}"),
            // Chance would not repeat the server's nonce.
            Ok(Step::Challenge(challenge)) if knows_nonce => {
                let nonce = challenge.split(|&byte| byte == b',').next().unwrap();
                second = [b"c=biws,", nonce, &second].concat();
            }
            _ => {}
        }
        assert!(server.step(&second, &ENDS.logins, accounts).await.is_err());

        let (mut client, _) = ENDS.client.credentials().unwrap().begin().await.unwrap();
        assert!(client.answer(first).await.is_err());
    });
});
