//! Random operations against a plain model. `LOG_SEEDS=500..9000` runs other seeds.

mod history;
mod random;
mod transactions;
mod world;

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use self::world::{Faults, World};

fn for_seeds(default: Range<u64>, test: impl Fn(u64)) {
    let parse = |text: String| text.split_once("..").map(|(from, to)| from.parse().unwrap()..to.parse().unwrap());
    for seed in std::env::var("LOG_SEEDS").map_or(Some(default), parse).expect("LOG_SEEDS is FROM..TO") {
        assert!(catch_unwind(AssertUnwindSafe(|| test(seed))).is_ok(), "replay with LOG_SEEDS={seed}..{}", seed + 1);
    }
}

#[test]
fn restarts_between_operations_lose_nothing() {
    for_seeds(0..10, |seed| World::new(seed, Faults::BetweenSteps).run(1200));
}

#[test]
fn crashes_failed_syncs_and_full_disks_lose_nothing() {
    for_seeds(0..100, |seed| World::new(seed, Faults::All).run(800));
}

#[test]
fn a_crash_at_any_step_loses_nothing() {
    for_seeds(0..1, |seed| {
        for steps in 0.. {
            let mut world = World::new(seed, Faults::NoRestarts);
            world.disk.halt_after(steps);
            world.run(250);
            if world.disk.stats().steps < steps {
                break;
            }
        }
    });
}

#[test]
fn a_seed_gives_one_history() {
    let stats = || {
        let mut world = World::new(7, Faults::All);
        world.run(600);
        (world.disk.stats(), world.disk.used_bytes())
    };
    assert_eq!(stats(), stats());
}
