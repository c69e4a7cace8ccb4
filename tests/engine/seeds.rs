//! Runs a check for many seeds. `SEEDS=10000` tries that many, and `SEEDS=417..418` a range.

use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;

pub fn for_each(by_default: u64, mut check: impl FnMut(&mut Rng)) {
    let seeds = std::env::var("SEEDS").map_or(0..by_default, |text| {
        let (first, end) = text.split_once("..").unwrap_or(("0", &text));
        first.parse().expect("SEEDS is a count or a range")..end.parse().expect("SEEDS is a count or a range")
    });
    for seed in seeds {
        let outcome = catch_unwind(AssertUnwindSafe(|| check(&mut Rng::with_seed(seed))));
        assert!(outcome.is_ok(), "seed {seed} failed; SEEDS={seed}..{} runs it alone", seed + 1);
    }
}
