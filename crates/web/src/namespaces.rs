//! The metrics of namespaces and tenants: what each uses, beside its limit.

use std::collections::BTreeMap;

use klamm_engine::Engine;
use klamm_metadata::{Namespace, Space};

use crate::exposition::Page;

pub(crate) fn render(page: &mut Page, engine: &Engine) {
    let image = engine.image();
    let mut by_namespace = |name, help, value: &dyn Fn(&Namespace, &Space) -> Option<u64>| {
        let mut family = page.gauge(name, help);
        for (namespace, space) in image.tenancy().spaces() {
            value(namespace, space)
                .inspect(|it| family.sample(&[("namespace", namespace.as_str())], it));
        }
    };
    by_namespace("klamm_namespace_partitions", "Partitions, without internal ones.", &|it, _| {
        Some(image.partition_count_in(it) as u64)
    });
    by_namespace(
        "klamm_namespace_connections",
        "Open connections that have logged in.",
        &|it, _| Some(engine.clients().count_in(it) as u64),
    );
    let help = "Bytes on all brokers, of a namespace that is under a disk quota.";
    by_namespace("klamm_namespace_stored_bytes", help, &|it, _| engine.stored_bytes(it));
    by_namespace("klamm_namespace_quota_bytes", "Its klamm.quota.bytes.", &|_, it| it.limits.bytes);

    let help = "Time for which quotas have kept its connections waiting.";
    let mut family = page.counter("klamm_namespace_throttled_seconds_total", help);
    for (namespace, time) in engine.throttled_times() {
        family.sample(&[("namespace", namespace.as_str())], time.as_secs_f64());
    }

    let mut tenants = BTreeMap::<_, [u64; 2]>::new();
    for (namespace, space) in image.tenancy().spaces() {
        if let Some(quota) = space.tenant_limits.bytes {
            tenants.entry(namespace.tenant()).or_insert([0, quota])[0] +=
                engine.stored_bytes(namespace).unwrap_or(0);
        }
    }
    let families = [
        ("klamm_tenant_stored_bytes", "Bytes on all brokers, of a tenant that has a disk quota."),
        ("klamm_tenant_quota_bytes", "Its klamm.quota.bytes."),
    ];
    for (place, (name, help)) in families.into_iter().enumerate() {
        let mut family = page.gauge(name, help);
        tenants.iter().for_each(|(tenant, it)| family.sample(&[("tenant", tenant)], it[place]));
    }
}
