#[test]
fn a_seed_replays_its_history_and_another_gives_another() {
    let histories: Vec<_> = (0..4).map(|seed| taffrail_sim::run(seed).unwrap()).collect();
    for (seed, history) in (0..).zip(&histories) {
        assert!(history.counts["batches acknowledged"] > 0);
        assert_eq!(taffrail_sim::run(seed).as_ref(), Ok(history), "seed {seed}");
    }
    assert_ne!(histories[0].fingerprint, histories[1].fingerprint);
}
