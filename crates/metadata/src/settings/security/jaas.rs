//! One entry of JAAS: `module flag name="value" ...;`. No error quotes the text, which holds secrets.

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::str::{Chars, FromStr};

use super::Secret;

const FLAGS: [&str; 4] = ["required", "requisite", "sufficient", "optional"];

#[derive(Debug, Default)]
pub(super) struct Jaas {
    pub(super) module: String,
    pub(super) options: BTreeMap<String, Secret>,
}

#[derive(PartialEq)]
enum Token {
    Text(String),
    Equals,
    End,
}

impl FromStr for Jaas {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut tokens = tokens(text)?.into_iter();
        let module = match (tokens.next(), tokens.next()) {
            (Some(Token::Text(module)), Some(Token::Text(flag)))
                if FLAGS.contains(&&*flag.to_lowercase()) =>
            {
                module
            }
            _ => return Err("it must begin with a login module and the word required".into()),
        };
        let mut options = BTreeMap::new();
        for place in 1.. {
            match (tokens.next(), tokens.next(), tokens.next()) {
                (Some(Token::Text(name)), Some(Token::Equals), Some(Token::Text(value))) => {
                    options.insert(name, Secret::new(value));
                }
                (Some(Token::End), None, _) => break,
                (Some(Token::End), ..) => return Err("it must end at its first ';'".into()),
                (None, ..) => {
                    return Err("it must end in ';'; is a \\ missing at the end of a line?".into());
                }
                _ => return Err(format!("its option number {place} is not name=\"value\"")),
            }
        }
        Ok(Self { module, options })
    }
}

fn tokens(text: &str) -> Result<Vec<Token>, String> {
    let (mut rest, mut tokens) = (text.chars().peekable(), Vec::new());
    while let Some(first) = rest.next() {
        tokens.push(match first {
            '=' => Token::Equals,
            ';' => Token::End,
            '"' | '\'' => Token::Text(quoted(&mut rest, first).ok_or("a quote is not closed")?),
            _ if first.is_whitespace() => continue,
            _ => {
                let is_of_word = |c: &char| !c.is_whitespace() && !"=;\"'".contains(*c);
                let others = std::iter::from_fn(|| rest.next_if(is_of_word));
                Token::Text([first].into_iter().chain(others).collect())
            }
        });
    }
    Ok(tokens)
}

fn quoted(rest: &mut Peekable<Chars<'_>>, quote: char) -> Option<String> {
    let mut text = String::new();
    loop {
        text.push(match rest.next()? {
            '\\' => match rest.next()? {
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                other => other,
            },
            last if last == quote => return Some(text),
            other => other,
        });
    }
}
