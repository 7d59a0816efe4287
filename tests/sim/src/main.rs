use std::cell::Cell;
use std::collections::BTreeMap;
use std::process::ExitCode;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use clap::Parser;

/// Runs Taffrail's broker logic through seeded histories of faults, and checks its promises.
#[derive(Parser)]
struct Options {
    /// The first seed
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// How many seeds to run
    #[arg(long, default_value_t = 1)]
    count: u64,
    /// Stop after this many have failed
    #[arg(long, default_value_t = 1)]
    max_failures: usize,
    /// Print what happens, for one seed; twice, also every message between brokers
    #[arg(long, conflicts_with = "count", action = clap::ArgAction::Count)]
    trace: u8,
}

thread_local! {
    static SEED: Cell<u64> = const { Cell::new(0) };
}

#[derive(Default)]
struct Totals {
    passed: u64,
    failed: usize,
    counts: BTreeMap<&'static str, u64>,
}

fn main() -> ExitCode {
    let options = Options::parse();
    if options.trace > 0 {
        let level = if options.trace > 1 { tracing::Level::DEBUG } else { tracing::Level::INFO };
        tracing_subscriber::fmt().with_max_level(level).without_time().with_target(false).with_ansi(false).init();
    }
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        println!("seed {}: panicked", SEED.get());
        report(panic);
        std::process::exit(1);
    }));
    let (next, totals) = (AtomicU64::new(0), Mutex::new(Totals::default()));
    let work = || {
        while let Some(seed) = Some(next.fetch_add(1, Ordering::Relaxed)).filter(|n| *n < options.count) {
            SEED.set(options.seed.wrapping_add(seed));
            let outcome = taffrail_sim::run(SEED.get());
            let Ok(mut totals) = totals.lock() else { return };
            match outcome {
                Ok(summary) => {
                    totals.passed += 1;
                    summary.counts.into_iter().for_each(|(what, n)| *totals.counts.entry(what).or_default() += n);
                }
                Err(violation) => {
                    totals.failed += 1;
                    println!("seed {}: {}", SEED.get(), violation.0);
                }
            }
            if totals.failed >= options.max_failures {
                return;
            }
        }
    };
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| (0..threads).for_each(|_| _ = scope.spawn(work)));
    let totals = totals.into_inner().unwrap_or_default();
    totals.counts.iter().for_each(|(what, n)| println!("{n:>12}  {what}"));
    println!("seeds: {} passed, {} failed", totals.passed, totals.failed);
    if totals.failed == 0 && totals.passed > 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
