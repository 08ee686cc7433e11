//! The regular expressions that clients send, in RE2's syntax. Matching takes linear time.

use regex::{Regex, RegexBuilder};

const MAX_COMPILED_BYTES: usize = 1 << 20;

#[derive(Clone, Debug)]
pub struct Pattern(Regex);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("The regular expression is not valid: {0}.")]
pub struct InvalidPattern(String);

impl Pattern {
    /// About what one takes in memory.
    pub(crate) const BYTES: usize = 64 << 10;

    pub fn new(source: &str) -> Result<Self, InvalidPattern> {
        let build = |source: &str| {
            let mut builder = RegexBuilder::new(source);
            builder.size_limit(MAX_COMPILED_BYTES).dfa_size_limit(Self::BYTES).build().map_err(
                |error| {
                    // The lines before the last quote the whole expression.
                    let text = error.to_string();
                    let cause = text.lines().last().unwrap_or_default();
                    InvalidPattern(cause.trim_start_matches("error: ").trim_end_matches('.').into())
                },
            )
        };
        // Alone first, or a stray parenthesis would pair up with the anchoring ones.
        let source = without_quoting(source);
        build(&source)?;
        build(&format!("^(?:{source})$")).map(Self)
    }

    /// The whole text must match.
    pub fn matches(&self, text: &str) -> bool {
        self.0.is_match(text)
    }
}

/// Spells out `\Q...\E`, which Java's `Pattern.quote` writes and the regex crate lacks.
fn without_quoting(mut source: &str) -> String {
    let mut plain = String::new();
    while let Some((before, rest)) = source.split_once('\\') {
        plain += before;
        source = match rest.strip_prefix('Q') {
            Some(quoted) => {
                let (literal, after) = quoted.split_once("\\E").unwrap_or((quoted, ""));
                plain += &regex::escape(literal);
                after
            }
            None => {
                let (escaped, after) = rest.split_at(rest.ceil_char_boundary(1));
                plain.extend(["\\", escaped]);
                after
            }
        };
    }
    plain + source
}
