//! The headers by which a producer says when a record is due, how long it lives, and which records it
//! follows.

use super::Record;

/// Milliseconds since 1970, as decimal text.
pub const DELIVER_AT_HEADER: &str = "klamm-deliver-at";
/// Milliseconds, as decimal text.
const TTL_HEADER: &str = "klamm-ttl-ms";
/// Any bytes. They take the key's place where a subscription keeps keys in order.
pub const ORDERING_KEY_HEADER: &str = "klamm-ordering-key";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Timing {
    pub deliver_at_ms: Option<i64>,
    pub ttl_ms: Option<i64>,
}

impl Timing {
    /// Sums up several records by the highest value of each header.
    pub(super) fn max(self, other: Self) -> Self {
        Self {
            deliver_at_ms: self.deliver_at_ms.max(other.deliver_at_ms),
            ttl_ms: self.ttl_ms.max(other.ttl_ms),
        }
    }
}

impl<'a> Record<'a> {
    pub fn ordering_key(&self) -> Option<&'a [u8]> {
        let named = self.headers().filter(|(name, _)| *name == ORDERING_KEY_HEADER.as_bytes());
        named.last().and_then(|(_, value)| value).or(self.key)
    }

    /// The last of a repeated header counts. The error names one that holds no whole number.
    pub fn timing(&self) -> Result<Timing, &'static str> {
        let mut timing = Timing::default();
        for (name, value) in self.headers() {
            let (header, field) = match name {
                _ if name == DELIVER_AT_HEADER.as_bytes() => {
                    (DELIVER_AT_HEADER, &mut timing.deliver_at_ms)
                }
                _ if name == TTL_HEADER.as_bytes() => (TTL_HEADER, &mut timing.ttl_ms),
                _ => continue,
            };
            let number = value.and_then(|text| str::from_utf8(text).ok()?.trim().parse().ok());
            *field = Some(number.filter(|&ms: &i64| ms >= 0).ok_or(header)?);
        }
        Ok(timing)
    }
}
