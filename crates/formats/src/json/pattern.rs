//! What a pattern may cost. Matching never backtracks, but at worst it visits each of the pattern's
//! characters for each byte of the text.

use crate::errors::Invalid;

const MAX_PATTERN_BYTES: usize = 4096;
/// Keeps the sums small. Nothing this wide compiles within the engine's limit.
const MAX_WIDTH: usize = 1 << 20;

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
            '(' if rest
                .strip_prefix('?')
                .is_some_and(|it| it.starts_with(['i', 'm', 's', '-'])) =>
            {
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
                repeats += usize::from(most.is_some());
                total -= last;
                last.saturating_mul(most.unwrap_or(1).max(1)).min(MAX_WIDTH)
            }
            '[' => {
                while let Some(inner) = letters.next().filter(|it| *it != ']') {
                    if inner == '\\' {
                        letters.next();
                    }
                }
                1
            }
            '\\' => letters.next().map_or(0, |_| 1),
            _ => 1,
        };
        total += last;
    }
    // A match of `^.{1,4000}$` is at only one of the repeats at a time.
    let is_one_run = pattern.starts_with('^') && !pattern.contains('|') && repeats <= 1;
    Ok(if is_one_run { pattern.len() } else { total + outer.iter().sum::<usize>() })
}
