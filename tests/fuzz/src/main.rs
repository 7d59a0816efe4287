//! Under `tests/fuzz/run`, libFuzzer's entry point. Otherwise it replays inputs: `taffrail-fuzz TARGET FILE...`.

#![cfg_attr(fuzzing, no_main)]

mod batch;
mod broker;
mod image;
mod request;
mod volume;

struct Target {
    name: &'static str,
    /// Valid inputs, for the fuzzer to start from.
    seeds: fn() -> Vec<Vec<u8>>,
    /// Panics on a finding. Says whether the input was taken as valid.
    run: fn(&[u8]) -> bool,
}

static TARGETS: [Target; 5] = [
    Target { name: "request", seeds: request::seeds, run: request::run },
    Target { name: "batch", seeds: batch::seeds, run: batch::run },
    Target { name: "volume", seeds: volume::seeds, run: volume::run },
    Target { name: "image", seeds: image::seeds, run: image::run },
    Target { name: "broker", seeds: request::seeds, run: broker::run },
];

fn target(name: &str) -> &'static Target {
    TARGETS.iter().find(|target| target.name == name).unwrap_or_else(|| panic!("there is no target {name:?}"))
}

#[cfg(fuzzing)]
static CHOSEN: std::sync::LazyLock<&Target> =
    std::sync::LazyLock::new(|| target(&std::env::var("FUZZ_TARGET").unwrap()));

#[cfg(fuzzing)]
libfuzzer_sys::fuzz_target!(
    init: for (number, seed) in (CHOSEN.seeds)().iter().enumerate() {
        std::fs::write(format!("{}/seed-{number}", std::env::var("FUZZ_CORPUS").unwrap()), seed).unwrap();
    },
    |input: &[u8]| {
        (CHOSEN.run)(input);
    }
);

/// Without files, it runs the target's seeds.
#[cfg(not(fuzzing))]
fn main() {
    let mut arguments = std::env::args().skip(1);
    let target = target(&arguments.next().unwrap_or_default());
    let files: Vec<_> = arguments.map(|path| std::fs::read(path).unwrap()).collect();
    for input in if files.is_empty() { (target.seeds)() } else { files } {
        println!("{}", if (target.run)(&input) { "valid" } else { "refused" });
    }
}

/// A seed that is refused would keep the fuzzer at the first check.
#[test]
fn the_parsers_take_their_seeds() {
    for target in TARGETS.iter().filter(|target| target.name != "broker") {
        let seeds = (target.seeds)();
        assert!(!seeds.is_empty() && seeds.iter().all(|seed| (target.run)(seed)), "{}", target.name);
    }
}
