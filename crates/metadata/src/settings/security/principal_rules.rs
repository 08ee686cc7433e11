//! `ssl.principal.mapping.rules` (KIP-371): the first rule that matches a subject names its user.

use std::str::FromStr;

use regex::Regex;

#[derive(Clone, Debug)]
pub struct PrincipalRules(Vec<Rule>);

#[derive(Clone, Debug)]
enum Rule {
    Default,
    Replace { whole: Regex, pattern: Regex, replacement: String, case: Option<char> },
}

impl PrincipalRules {
    pub fn apply(&self, subject: &str) -> Option<String> {
        self.0.iter().find_map(|rule| match rule {
            Rule::Default => Some(subject.to_owned()),
            Rule::Replace { whole, pattern, replacement, case } => {
                whole.is_match(subject).then(|| {
                    let name = pattern.replace_all(subject, replacement);
                    match case {
                        Some('L') => name.to_lowercase(),
                        Some(_) => name.to_uppercase(),
                        None => name.into_owned(),
                    }
                })
            }
        })
    }
}

impl FromStr for PrincipalRules {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (mut rest, mut rules) = (text.trim(), Vec::new());
        while !rest.is_empty() {
            let malformed = || format!("{rest:?} is not RULE:pattern/replacement/[LU] or DEFAULT");
            let (rule, after) = match rest.strip_prefix("DEFAULT") {
                Some(after) => (Rule::Default, after),
                None => {
                    let body = rest.strip_prefix("RULE:").ok_or_else(malformed)?;
                    let (pattern, body) = up_to_slash(body).ok_or_else(malformed)?;
                    let (replacement, body) = up_to_slash(body).ok_or_else(malformed)?;
                    let case = body.chars().next().filter(|c| matches!(c, 'L' | 'U'));
                    (rule(pattern, replacement, case)?, &body[case.iter().len()..])
                }
            };
            let after = after.trim_start();
            let after = after.strip_prefix(',').or(after.is_empty().then_some(""));
            rest = after.ok_or_else(malformed)?.trim_start();
            rules.push(rule);
        }
        Ok(Self(if rules.is_empty() { vec![Rule::Default] } else { rules }))
    }
}

fn up_to_slash(text: &str) -> Option<(&str, &str)> {
    let mut is_escaped = false;
    text.split_once(|c| {
        let is_end = c == '/' && !is_escaped;
        is_escaped = c == '\\' && !is_escaped;
        is_end
    })
}

fn rule(pattern: &str, replacement: &str, case: Option<char>) -> Result<Rule, String> {
    let compile = |text: &str| {
        Regex::new(text).map_err(|error| {
            let error = error.to_string();
            format!("cannot use the pattern {pattern:?}: {}", error.lines().last().unwrap_or(""))
        })
    };
    let (whole, pattern) = (compile(&format!("^(?:{pattern})$"))?, compile(pattern)?);
    let replacement = respell(replacement, pattern.captures_len());
    Ok(Rule::Replace { whole, pattern, replacement, case })
}

/// Java reads `$1a` as a group and a letter, takes the most digits that still name a group, and
/// escapes with a backslash.
fn respell(java: &str, groups: usize) -> String {
    let (mut rest, mut ours) = (java.chars().peekable(), String::new());
    while let Some(next) = rest.next() {
        match next {
            '\\' if rest.next_if_eq(&'$').is_some() => ours += "$$",
            '\\' => ours.extend(rest.next()),
            '$' if rest.peek() != Some(&'{') => {
                let mut group = String::new();
                while let Some(digit) = rest.next_if(|digit| {
                    format!("{group}{digit}").parse().is_ok_and(|number: usize| number < groups)
                }) {
                    group.push(digit);
                }
                ours += &if group.is_empty() { "$$".into() } else { format!("${{{group}}}") };
            }
            other => ours.push(other),
        }
    }
    ours
}
