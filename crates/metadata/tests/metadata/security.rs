use klamm_metadata::settings::{ClientAuth, ClientLogin, PrincipalRules};

use crate::load;

const SASL: &str = "listeners=SASL_PLAINTEXT://:1\nsasl.enabled.mechanisms=PLAIN\n";
const JAAS: &str = "sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule";
const TWO_VOTERS: &str = "controller.listener.names=C
    controller.quorum.voters=1@a:2,2@b:2
    listeners=IN://:1,C://:2\n";

#[test]
fn a_jaas_entry_is_read_as_java_reads_it() {
    let entry = r#"Required \
        username=node password='a;b' \
        user_node = "say \\"x\\"" "user_t/n/u"="=";"#;
    let (node, _) = load(&format!("{SASL}{JAAS} {entry}")).unwrap();
    let passwords = &node.listeners[0].security.sasl.as_ref().unwrap().passwords;
    let passwords: Vec<_> = passwords.iter().map(|(user, it)| (&**user, it.expose())).collect();
    assert_eq!(passwords, [("node", r#"say "x""#), ("t/n/u", "=")]);
    let Some(ClientLogin::Plain { password, .. }) = &node.replication.security.login else {
        panic!()
    };
    assert_eq!(password.expose(), "a;b");
    assert!(!format!("{node:?}").contains("a;b"));
}

#[test]
fn a_security_setting_that_cannot_be_honoured_is_named() {
    let tokens = format!("{SASL}sasl.enabled.mechanisms=OAUTHBEARER\n");
    let tls = "listeners=SSL://:1\nssl.keystore.location=a\n";
    for (settings, key, advice) in [
        ("listeners=SSL://:1".into(), "ssl.keystore.location", "needs a key store"),
        ("listeners=SASL_PLAINTEXT://:1".into(), "sasl.enabled.mechanisms", "GSSAPI is not served"),
        (format!("{tls}ssl.client.auth=required"), "ssl.client.auth", "ssl.truststore.location"),
        (format!("{tls}ssl.enabled.protocols=TLSv1.1"), "ssl.enabled.protocols", "TLSv1.2"),
        (
            format!("{tls}ssl.principal.mapping.rules=RULE:a"),
            "ssl.principal.mapping.rules",
            "RULE:",
        ),
        (format!("{tls}ssl.keystore.key=-----BEGIN"), "ssl.keystore.key", "not whole PEM"),
        (
            format!("{tls}listener.name.sls.ssl.client.auth=none"),
            "listener.name.sls",
            "no listener",
        ),
        (format!("{SASL}{JAAS} required a=b"), "sasl.jaas.config", "end in ';'"),
        (format!("{SASL}sasl.jaas.config=Mine required;"), "sasl.jaas.config", "login module"),
        (format!("{SASL}sasl.server.callback.handler.class=Mine"), "sasl.server", "cannot honour"),
        ("principal.builder.class=Mine".into(), "principal.builder.class", "cannot honour"),
        (tokens.clone(), "sasl.oauthbearer.jwks.endpoint.url", "no unsigned tokens"),
        (
            format!("{tokens}sasl.oauthbearer.jwks.endpoint.url=file:a"),
            "sasl.oauthbearer.expected.audience",
            "allow.unverified.audience",
        ),
        (
            "klamm.initial.users=a:b,c".into(),
            "klamm.initial.users",
            "number 2 is not name:password",
        ),
        ("klamm.namespace=a/b".into(), "klamm.namespace", "listener.name.NAME."),
        (
            format!("{TWO_VOTERS}{SASL}listeners=SASL_PLAINTEXT://:1,C://:2"),
            "listener.security.protocol.map",
            "C has no protocol",
        ),
        (
            format!(
                "{SASL}{TWO_VOTERS}listener.security.protocol.map=IN:PLAINTEXT,C:SASL_PLAINTEXT"
            ),
            "sasl.jaas.config",
            "a username and a password in listener.name.c.plain.sasl.jaas.config",
        ),
    ] {
        let error = load(&settings).unwrap_err();
        assert!(error.starts_with(key) && error.contains(advice), "{error}");
    }
}

#[test]
fn a_listener_with_sasl_heeds_only_its_own_wish_for_certificates() {
    let (node, _) = load(
        "listeners=A://:1,B://:2,C://:3
         listener.security.protocol.map=A:SSL,B:SASL_SSL,C:SASL_SSL
         sasl.enabled.mechanisms=PLAIN
         ssl.keystore.location=a
         ssl.truststore.location=b
         ssl.client.auth=required
         listener.name.C.ssl.client.auth=Requested",
    )
    .unwrap();
    let asked = node.listeners.iter().map(|it| it.security.tls.as_ref().unwrap().client_auth);
    assert!(asked.eq([ClientAuth::Required, ClientAuth::None, ClientAuth::Requested]));
    assert!(!node.http.takes_anonymous);
}

#[test]
fn a_controller_listener_that_lets_in_everybody_or_nobody_gets_a_warning() {
    let map = "listener.security.protocol.map=C:PLAINTEXT,IN:SASL_PLAINTEXT";
    let open = format!("{SASL}{TWO_VOTERS}{map}\n{JAAS} required username=a password=b;\n");
    let closed = format!("{open}authorizer.class.name=kafka.security.authorizer.AclAuthorizer");
    for (settings, warning) in [(open, "can act as a node"), (closed, "User:ANONYMOUS")] {
        let (_, warnings) = load(&settings).unwrap();
        assert!(matches!(&warnings[..], [only] if only.contains(warning)), "{warnings:?}");
    }
}

#[test]
fn the_first_rule_that_matches_a_whole_subject_names_its_user() {
    let rules = r"RULE:^CN=(.*?),OU=Ops$/$1/L, RULE:CN=(\w+),O=(\w+)/$2\/$1x\$/U,RULE:O=a/b/";
    let rules: PrincipalRules = rules.parse().unwrap();
    let named = ["CN=Ann,OU=Ops", "CN=bo,O=shop", "O=ab"].map(|subject| rules.apply(subject));
    assert_eq!(named, [Some("ann".into()), Some("SHOP/BOX$".into()), None]);
    assert_eq!("DEFAULT".parse::<PrincipalRules>().unwrap().apply("O=a").unwrap(), "O=a");
    assert!("RULE:(?=a)/b/".parse::<PrincipalRules>().unwrap_err().contains("look-around"));
}
