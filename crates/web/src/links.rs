//! The metrics of links, for the partitions that this node leads.

use klamm_engine::{Engine, LinkReport, LinkedTopic};
use klamm_metadata::{Link, LinkState};

use crate::exposition::Page;

/// A name, its help, and how to read it.
type OfLink = (&'static str, &'static str, fn(&Link, &LinkReport) -> u64);
type OfTopic = (&'static str, &'static str, fn(&LinkedTopic) -> Option<f64>);

#[rustfmt::skip]
const OF_LINKS: [OfLink; 3] = [
    ("klamm_link_copied_bytes_total", "Bytes fetched from the link's source.", |_, it| it.copied_bytes),
    ("klamm_link_missed_records_total", "Offsets that the source deleted before they were copied.", |_, it| it.missed_records),
    ("klamm_link_paused", "1 while the link is paused.", |link, _| (link.state == LinkState::Paused).into()),
];

#[rustfmt::skip]
const OF_TOPICS: [OfTopic; 5] = [
    ("klamm_link_lag_records", "Offsets that the source has, and that have not been copied.", |it| it.lag_records().map(|lag| lag as f64)),
    ("klamm_link_lag_seconds", "How old the copy is.", |it| Some(it.lag_seconds())),
    ("klamm_link_progress_ratio", "The share of the source's offsets that has been copied.", LinkedTopic::progress),
    ("klamm_link_topic_stopped", "1 if the mirror no longer fits its source, and waits for an operator.", |it| Some(u8::from(it.is_stopped).into())),
    ("klamm_link_tombstone_risk_ratio", "A compacted mirror's lag over its delete.retention.ms.", |it| it.tombstone_risk),
];

pub(crate) fn render(page: &mut Page, engine: &Engine) {
    let image = engine.image();
    let reports = image.tenancy().links().filter_map(|(namespace, link)| {
        let labels = [("namespace", namespace.as_str()), ("link", &*link.name)];
        Some((labels, link, engine.report_link(namespace, link.id)?))
    });
    let reports: Vec<_> = reports.collect();
    for (name, help, value) in OF_LINKS {
        let mut family = page.of_either_kind(name, help);
        reports
            .iter()
            .for_each(|(labels, link, report)| family.sample(labels, value(link, report)));
    }
    for (name, help, value) in OF_TOPICS {
        let mut family = page.gauge(name, help);
        for ([namespace, link], _, report) in &reports {
            let values = report.topics.iter().filter(|(_, it)| it.is_led());
            for (topic, value) in values.filter_map(|(topic, it)| Some((topic, value(it)?))) {
                family.sample(&[*namespace, *link, ("topic", topic)], value);
            }
        }
    }
    let mut family = page.gauge("klamm_link_error", "1 for each error that a link has now.");
    for ([namespace, link], _, report) in &reports {
        let of_topics =
            report.topics.iter().filter_map(|(topic, it)| Some((&**topic, it.error.as_ref()?)));
        for (topic, error) in report.errors.iter().map(|error| ("", error)).chain(of_topics) {
            family.sample(&[*namespace, *link, ("topic", topic), ("error", error)], 1);
        }
    }
}
