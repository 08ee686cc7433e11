use std::time::{Duration, Instant};

use klamm_replication::Throttle;

#[test]
fn batches_larger_than_the_rate_still_average_out_at_it() {
    let (mut throttle, began) = (Throttle::default(), Instant::now());
    let (mut now, mut sent) = (began, 0);
    while now - began < Duration::from_secs(100) {
        match throttle.allowance(1_000, now) {
            Ok(_) => {
                throttle.spend(2_500);
                sent += 2_500;
            }
            Err(wait) => now += wait + Duration::from_millis(1),
        }
    }
    assert!((100_000..=103_500).contains(&sent), "{sent}");
}

#[test]
fn a_long_rest_earns_only_a_second_of_the_rate() {
    let (mut throttle, began) = (Throttle::default(), Instant::now());
    throttle.allowance(1_000, began).unwrap();
    assert_eq!(throttle.allowance(1_000, began + Duration::from_secs(3_600)), Ok(1_000));
}
