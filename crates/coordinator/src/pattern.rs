//! The regular expressions that clients send, in RE2's syntax. Matching takes linear time.
//!
//! Classes and letter case are ASCII, as topic names are: one short class that ignores case takes
//! milliseconds to compile for Unicode, and no size limit stops that.

use regex_automata::meta::{Config, Regex};
use regex_automata::nfa::thompson::WhichCaptures;
use regex_syntax::ParserBuilder;
use regex_syntax::hir::{Hir, Look};

/// Enough for a list of names of some 4,000 characters.
const MAX_COMPILED_BYTES: usize = 256 << 10;
const CACHE_BYTES: usize = 64 << 10;

#[derive(Clone, Debug)]
pub struct Pattern(Regex);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("The regular expression is not valid: {0}.")]
pub struct InvalidPattern(String);

impl Pattern {
    pub fn new(source: &str) -> Result<Self, InvalidPattern> {
        let source = without_quoting(source);
        // RE2 has neither. `u` would turn Unicode on, and `x` would let spaces hide a `u`.
        let has_flag = |group: &str| {
            group.trim_start_matches(['i', 'm', 's', 'R', 'U', '-']).starts_with(['u', 'x'])
        };
        if source.split("(?").skip(1).any(has_flag) {
            return Err(InvalidPattern("the flags u and x are not supported".into()));
        }
        let mut parser = ParserBuilder::new().unicode(false).utf8(false).build();
        let parsed = parser.parse(&source).map_err(|error| {
            // The lines before the last quote the whole expression.
            let text = error.to_string();
            let cause = text.lines().last().unwrap_or_default();
            InvalidPattern(cause.trim_start_matches("error: ").trim_end_matches('.').into())
        })?;
        let whole = Hir::concat(vec![Hir::look(Look::Start), parsed, Hir::look(Look::End)]);
        let config = Config::new()
            .which_captures(WhichCaptures::Implicit)
            .utf8_empty(false)
            .nfa_size_limit(Some(MAX_COMPILED_BYTES))
            .hybrid_cache_capacity(CACHE_BYTES);
        let built = Regex::builder().configure(config).build_from_hir(&whole);
        built.map(Self).map_err(|_| {
            InvalidPattern(format!("it compiles to more than {MAX_COMPILED_BYTES} bytes"))
        })
    }

    /// The whole text must match.
    pub fn matches(&self, text: &str) -> bool {
        self.0.is_match(text)
    }

    /// About what it takes in memory.
    pub(crate) fn size_bytes(&self) -> usize {
        CACHE_BYTES + 2 * self.0.memory_usage()
    }
}

/// Spells out `\Q...\E`, which Java's `Pattern.quote` writes and regex-syntax lacks.
fn without_quoting(mut source: &str) -> String {
    let mut plain = String::new();
    while let Some((before, rest)) = source.split_once('\\') {
        plain += before;
        source = match rest.strip_prefix('Q') {
            Some(quoted) => {
                let (literal, after) = quoted.split_once("\\E").unwrap_or((quoted, ""));
                plain += &regex_syntax::escape(literal);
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
