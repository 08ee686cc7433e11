//! A certificate's subject, spelled as Java spells it (RFC 2253), since ACLs name users that way.

use std::fmt::Write;

use x509_parser::asn1_rs::{Tag, ToDer};
use x509_parser::x509::{AttributeTypeAndValue, X509Name};

const KEYWORDS: [(&str, &str); 9] = [
    ("2.5.4.3", "CN"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.9", "STREET"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("0.9.2342.19200300.100.1.1", "UID"),
    ("0.9.2342.19200300.100.1.25", "DC"),
];

pub(super) fn spell(name: &X509Name<'_>) -> String {
    let parts = name.iter().map(|part| part.iter().map(attribute).collect::<Vec<_>>().join("+"));
    let mut parts: Vec<_> = parts.collect();
    parts.reverse();
    parts.join(",")
}

fn attribute(attribute: &AttributeTypeAndValue<'_>) -> String {
    let oid = attribute.attr_type().to_id_string();
    let keyword = KEYWORDS.iter().find(|(known, _)| *known == oid).map(|(_, keyword)| *keyword);
    let value = attribute.attr_value();
    let text = match value.tag() {
        Tag::Utf8String | Tag::PrintableString | Tag::Ia5String => {
            String::from_utf8(value.data.to_vec()).ok()
        }
        Tag::T61String => Some(value.data.iter().map(|&byte| char::from(byte)).collect()),
        Tag::BmpString => {
            let units = value.data.as_chunks().0.iter().map(|&pair| u16::from_be_bytes(pair));
            char::decode_utf16(units).collect::<Result<_, _>>().ok()
        }
        _ => None,
    };
    match keyword.zip(text) {
        Some((keyword, text)) => format!("{keyword}={}", escape(&text)),
        None => {
            let start = format!("{}=#", keyword.unwrap_or(&oid));
            value.to_der_vec().unwrap_or_default().iter().fold(start, |mut text, byte| {
                let _ = write!(text, "{byte:02x}");
                text
            })
        }
    }
}

fn escape(text: &str) -> String {
    let is_blank = |c| c == ' ' || c == '\r';
    let inner =
        text.len() - text.trim_start_matches(is_blank).len()..text.trim_end_matches(is_blank).len();
    let mut escaped = String::new();
    for (at, letter) in text.char_indices() {
        match letter {
            '\0' => escaped += "\\00",
            _ if ",=+<>#;\"\\".contains(letter) || !inner.contains(&at) => {
                escaped.extend(['\\', letter]);
            }
            _ => escaped.push(letter),
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use x509_parser::prelude::FromDer;

    use super::*;

    const UTF8: u8 = 12;
    const BMP: u8 = 30;

    fn der(tag: u8, body: &[u8]) -> Vec<u8> {
        [&[tag, body.len() as u8], body].concat()
    }

    /// Each part is the last number of its attribute's id, and a value with its tag.
    fn spelled(parts: &[(u8, u8, &[u8])]) -> String {
        let part = |&(id, tag, value): &(u8, u8, &[u8])| {
            der(0x31, &der(0x30, &[der(6, &[0x55, 4, id]), der(tag, value)].concat()))
        };
        let name = der(0x30, &parts.iter().flat_map(part).collect::<Vec<_>>());
        spell(&X509Name::from_der(&name).unwrap().1)
    }

    #[test]
    fn a_value_cannot_pass_for_another_attribute() {
        assert_eq!(spelled(&[(10, UTF8, b"Shop"), (3, UTF8, b"a")]), "CN=a,O=Shop");
        assert_eq!(spelled(&[(3, UTF8, b"a,O=Shop")]), r"CN=a\,O\=Shop");
        assert_eq!(spelled(&[(3, UTF8, b" a b\0 ")]), r"CN=\ a b\00\ ");
    }

    #[test]
    fn every_encoding_gives_the_same_text_and_an_unknown_attribute_its_bytes() {
        assert_eq!(spelled(&[(3, BMP, b"\0\xe9"), (7, UTF8, "é".as_bytes())]), "L=é,CN=é");
        assert_eq!(spelled(&[(5, UTF8, b"12")]), "2.5.4.5=#0c023132");
    }
}
