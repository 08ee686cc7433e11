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
