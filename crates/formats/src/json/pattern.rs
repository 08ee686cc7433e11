//! What a pattern may cost. Matching never backtracks, but at worst it visits each of the pattern's
//! characters for each byte of the text.

use regex_syntax::ast::parse::Parser;
use regex_syntax::ast::{Ast, RepetitionKind, RepetitionRange};

use crate::errors::Invalid;

const MAX_PATTERN_BYTES: usize = 4096;
/// Keeps the sums small. Nothing this wide compiles within the engine's limit.
const MAX_WIDTH: usize = 1 << 20;

#[derive(Default)]
struct Survey {
    repeats: usize,
    has_choice: bool,
    sets_flag: bool,
}

/// About how many characters the pattern has once its counted repeats are written out.
pub(super) fn width(pattern: &str) -> Result<usize, Invalid> {
    if pattern.len() > MAX_PATTERN_BYTES {
        return Err(Invalid::new(format!("a pattern exceeds {MAX_PATTERN_BYTES} bytes")));
    }
    // This is the text that the engine will compile. Its parser bounds the nesting.
    let translated = jsonschema_regex::to_rust_regex(pattern).map_err(|()| unusable(pattern))?;
    let tree = Parser::new().parse(&translated).map_err(|_| unusable(pattern))?;
    let mut survey = Survey::default();
    let width = survey.width(&tree);
    // Ignoring case in a class of all Unicode takes milliseconds, each time it is written.
    if survey.sets_flag {
        let refusal = format!("the pattern {pattern:?} sets a flag, which is not supported");
        return Err(Invalid::new(refusal));
    }
    // A match of `^.{1,4000}$` is at only one of the repeats at a time.
    let is_one_run = pattern.starts_with('^') && !survey.has_choice && survey.repeats <= 1;
    Ok(if is_one_run { pattern.len() } else { width })
}

pub(super) fn unusable(pattern: &str) -> Invalid {
    Invalid::new(format!(
        "the pattern {pattern:?} is malformed or too large, or looks ahead or back"
    ))
}

impl Survey {
    fn width(&mut self, tree: &Ast) -> usize {
        match tree {
            Ast::Empty(_) => 0,
            Ast::Flags(_) => {
                self.sets_flag = true;
                0
            }
            Ast::Group(group) => {
                self.sets_flag |= group.flags().is_some_and(|flags| !flags.items.is_empty());
                self.width(&group.ast)
            }
            Ast::Concat(all) => all.asts.iter().map(|part| self.width(part)).sum(),
            Ast::Alternation(any) => {
                self.has_choice = true;
                any.asts.iter().map(|choice| 1 + self.width(choice)).sum()
            }
            Ast::Repetition(repeat) => {
                use RepetitionRange::{AtLeast, Bounded, Exactly};
                self.repeats += 1;
                let once = self.width(&repeat.ast);
                match repeat.op.kind {
                    RepetitionKind::Range(Exactly(most) | AtLeast(most) | Bounded(_, most)) => {
                        once.saturating_mul(most.max(1) as usize).min(MAX_WIDTH)
                    }
                    _ => once + 1,
                }
            }
            _ => 1,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeat_of_a_repeat_multiplies_however_it_is_written() {
        for pattern in ["([ab]{50}){50}", "[ab]{50}{50}", r"\x41{50}?{50}", r"([)\]]{50}){50}"] {
            assert_eq!(width(pattern), Ok(2500), "{pattern}");
        }
    }

    #[test]
    fn no_flag_hides_another() {
        assert!(width("(?ui)a").is_err());
        assert!(width("(?:a)(?<name>b)").is_ok());
    }

    #[test]
    fn the_syntax_of_javascript_is_measured_too() {
        assert_eq!(width(r"\cJ\d\w\s\S\/[\w-]"), Ok(7));
    }
}
