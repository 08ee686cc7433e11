//! What a pattern may cost. Matching never backtracks, but at worst it visits each of the pattern's
//! characters for each byte of the text.

use std::str::Chars;

use crate::errors::Invalid;

const MAX_PATTERN_BYTES: usize = 4096;
/// Keeps the sums small. Nothing this wide compiles within the engine's limit.
const MAX_WIDTH: usize = 1 << 20;
/// All that the engine knows, since any of them may stand before an `i`.
const FLAGS: [char; 8] = ['i', 'm', 's', 'u', 'x', 'R', 'U', '-'];

/// About how many characters the pattern has once its counted repeats are written out.
pub(super) fn width(pattern: &str) -> Result<usize, Invalid> {
    if pattern.len() > MAX_PATTERN_BYTES {
        return Err(Invalid::new(format!("a pattern exceeds {MAX_PATTERN_BYTES} bytes")));
    }
    let (mut total, mut last, mut repeats) = (0_usize, 0_usize, 0);
    let mut outer = Vec::new();
    let mut letters = pattern.chars();
    while let Some(letter) = letters.next() {
        let rest = letters.as_str();
        repeats += usize::from(matches!(letter, '*' | '+' | '?'));
        last = match letter {
            // Ignoring case in a class of all Unicode takes milliseconds, each time it is written.
            '(' if rest.strip_prefix('?').is_some_and(|it| it.starts_with(FLAGS)) => {
                return Err(Invalid::new(format!(
                    "the pattern {pattern:?} sets a flag, which is not supported"
                )));
            }
            '(' => {
                outer.push(std::mem::take(&mut total));
                0
            }
            ')' => std::mem::replace(&mut total, outer.pop().unwrap_or(0)),
            '{' => {
                let counts = rest.split('}').next().unwrap_or_default().split(',');
                let most = counts.filter_map(|count| count.trim().parse::<usize>().ok()).max();
                if most.is_some() {
                    repeats += 1;
                    skip_braces(&mut letters);
                }
                total -= last;
                last.saturating_mul(most.unwrap_or(1).max(1)).min(MAX_WIDTH)
            }
            // A count may follow, and then repeats what stands before this sign as well.
            '*' | '+' | '?' => {
                total -= last;
                last + 1
            }
            '[' => {
                while let Some(inner) = letters.next().filter(|it| *it != ']') {
                    if inner == '\\' {
                        letters.next();
                    }
                }
                1
            }
            '\\' => {
                // The braces of `\p{L}` or `\x{41}` hold no count.
                let takes_braces = matches!(letters.next(), Some('p' | 'P' | 'u' | 'U' | 'x'));
                if takes_braces && letters.as_str().starts_with('{') {
                    skip_braces(&mut letters);
                }
                1
            }
            _ => 1,
        };
        total += last;
    }
    // A match of `^.{1,4000}$` is at only one of the repeats at a time.
    let is_one_run = pattern.starts_with('^') && !pattern.contains('|') && repeats <= 1;
    Ok(if is_one_run { pattern.len() } else { total + outer.iter().sum::<usize>() })
}

fn skip_braces(letters: &mut Chars<'_>) {
    *letters = letters.as_str().split_once('}').map_or("", |(_, after)| after).chars();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeat_of_a_repeat_multiplies_however_it_is_written() {
        for pattern in ["([ab]{50}){50}", "[ab]{50}{50}", r"\x{41}{50}{50}"] {
            assert_eq!(width(pattern), Ok(2500), "{pattern}");
        }
        assert_eq!(width("[ab]{50}?{50}"), Ok(2550));
    }

    #[test]
    fn no_flag_hides_another() {
        assert!(width("(?ui)a").is_err());
        assert!(width("(?:a)(?<name>b)").is_ok());
    }
}
