//! Prometheus's text format, for the series that are read from the node at each scrape. The
//! exporter cannot hold those: it never forgets a series, and topics and groups come and go.

use std::fmt::{Display, Write};

pub(crate) struct Page(pub(crate) String);

/// The samples of one metric.
pub(crate) struct Family<'a> {
    page: &'a mut String,
    name: &'static str,
}

impl Page {
    pub(crate) fn gauge(&mut self, name: &'static str, help: &str) -> Family<'_> {
        self.family(name, "gauge", help)
    }

    pub(crate) fn counter(&mut self, name: &'static str, help: &str) -> Family<'_> {
        self.family(name, "counter", help)
    }

    /// A counter if its name says so.
    pub(crate) fn of_either_kind(&mut self, name: &'static str, help: &str) -> Family<'_> {
        if name.ends_with("_total") { self.counter(name, help) } else { self.gauge(name, help) }
    }

    fn family(&mut self, name: &'static str, kind: &str, help: &str) -> Family<'_> {
        let _ = writeln!(self.0, "# HELP {name} {help}\n# TYPE {name} {kind}");
        Family { page: &mut self.0, name }
    }
}

impl Family<'_> {
    pub(crate) fn sample(&mut self, labels: &[(&str, &str)], value: impl Display) {
        self.page.push_str(self.name);
        for (position, (label, text)) in labels.iter().enumerate() {
            self.page.extend([if position == 0 { "{" } else { "," }, label, "=\""]);
            for character in text.chars() {
                match character {
                    '\\' | '"' => self.page.extend(['\\', character]),
                    '\n' => self.page.push_str("\\n"),
                    _ => self.page.push(character),
                }
            }
            self.page.push('"');
        }
        let _ = writeln!(self.page, "{} {value}", if labels.is_empty() { "" } else { "}" });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_groups_name_cannot_leave_its_label() {
        let mut page = Page(String::new());
        page.gauge("lag", "Lag.").sample(&[("group", "a\\\"} 1\nevil{"), ("topic", "t")], 2);
        let sample = r#"lag{group="a\\\"} 1\nevil{",topic="t"} 2"#;
        assert_eq!(page.0, format!("# HELP lag Lag.\n# TYPE lag gauge\n{sample}\n"));
    }
}
