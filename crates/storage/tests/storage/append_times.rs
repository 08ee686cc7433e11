use klamm_storage::*;

use crate::rig::*;

fn mortal(durability: Durability) -> Rig {
    let lifespan = Lifespan { ttl_ms: Some(1), ..Lifespan::UNLIMITED };
    Rig { append: AppendOptions { lifespan, durability, ..APPEND }, ..Rig::new() }
}

fn write_at(rig: &mut Rig, times: impl IntoIterator<Item = i64>) {
    for now_ms in times {
        rig.now_ms = now_ms;
        rig.write(&[row("k", "v")]);
    }
}

fn times(rig: &Rig) -> Vec<i64> {
    let (log, bounds) = (rig.log(), rig.log().bounds().unwrap());
    let appended = |at| log.appended_ms(offset(at), rig.now_ms).unwrap();
    (bounds.start.get()..bounds.end.get()).map(appended).collect()
}

#[test]
fn a_kill_forgets_no_time_whatever_the_durability() {
    for durability in [Durability::Sync, Durability::Os] {
        let mut rig = mortal(durability);
        write_at(&mut rig, [1_000]);
        rig.checkpoint();
        write_at(&mut rig, [2_000, 3_000]);
        rig.now_ms = 9_000;
        for _ in 0..2 {
            rig.reopen();
            assert_eq!(times(&rig), [1_000, 2_000, 3_000]);
        }
    }
}

#[test]
fn a_clock_that_goes_back_makes_no_record_older_than_the_one_before() {
    let mut rig = mortal(Durability::Os);
    write_at(&mut rig, [5_000, 100, 6_000]);
    assert_eq!(times(&rig), [5_000, 5_000, 6_000]);
}

#[test]
fn an_offset_that_comes_again_after_a_cut_has_its_new_time() {
    let mut rig = mortal(Durability::Sync);
    write_at(&mut rig, [1_000, 2_000, 3_000]);
    rig.store.cut(&[(rig.log(), Cut::From(offset(1)))], 3_000).remove(0).unwrap();
    write_at(&mut rig, [4_000]);
    assert_eq!(times(&rig), [1_000, 4_000]);
    rig.reopen();
    assert_eq!(times(&rig), [1_000, 4_000]);
}

#[test]
fn a_late_copy_keeps_the_times_of_its_leader() {
    let (mut leader, mut follower) = (mortal(Durability::Os), mortal(Durability::Os));
    write_at(&mut leader, [1_000, 2_000, 3_000]);
    follower.now_ms = 9_000;
    while let end = follower.log().bounds().unwrap().end
        && end < offset(3)
    {
        let piece = leader.log().read(end, 150, true, Isolation::Replica).unwrap();
        let told = piece.times.clone();
        follower.log().copy(&bytes_of(piece).into(), &told, &follower.append, 9_000).unwrap();
    }
    follower.reopen();
    assert_eq!(times(&follower), [1_000, 2_000, 3_000]);
}

/// Appends ever more often up to the present, so that there are records of every age from a
/// millisecond to a week. Returns each one's true age with the error in its time, and the periods.
fn errors_over_a_week(mut rig: Rig) -> (Vec<(i64, i64)>, usize) {
    const NOW_MS: i64 = 700_000_000;
    let ages: Vec<_> = (0..10_000).rev().map(|step| 1.002_025f64.powi(step) as i64).collect();
    write_at(&mut rig, ages.iter().map(|age| NOW_MS - age));
    rig.checkpoint();
    rig.reopen();
    let errors = ages.iter().zip(times(&rig)).map(|(age, time)| (*age, time - (NOW_MS - age)));
    let piece = rig.log().read(offset(0), usize::MAX, true, Isolation::Replica).unwrap();
    (errors.collect(), piece.times.len())
}

#[test]
fn a_time_that_a_life_depends_on_is_never_late_and_hardly_early() {
    let (errors, periods) = errors_over_a_week(mortal(Durability::Os));
    for (age, error) in errors {
        assert!((-(age / 64).max(10)..=0).contains(&error), "{error} ms at an age of {age}");
    }
    assert!(periods < 1_600, "{periods}");
}

#[test]
fn any_other_time_is_rough_but_cheap_and_hardly_early() {
    let append = AppendOptions { durability: Durability::Os, ..APPEND };
    let (errors, periods) = errors_over_a_week(Rig { append, ..Rig::new() });
    for (age, error) in errors {
        let allowed = -(age / 64).max(10)..=(age / 8).max(1_000);
        assert!(allowed.contains(&error), "{error} ms at an age of {age}");
    }
    assert!(periods < 200, "{periods}");
}
