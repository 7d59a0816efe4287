//! Every cell of the table in docs/durability.md, the ones that lose data too.

use taffrail_sim::{Disaster, Drill};

const PAGE: &str = include_str!("../../../../docs/durability.md");
const COLUMNS: [(i16, &str); 6] =
    [(0, "Disk"), (0, "Replicated"), (1, "Disk"), (1, "Replicated"), (-1, "Disk"), (-1, "Replicated")];
const SEEDS: u64 = 8;

fn check_row(title: &str, disaster: Disaster) {
    let row = PAGE.lines().find(|line| line.starts_with(&format!("| {title} |"))).expect("the row is in the table");
    let stated: Vec<&str> =
        row.split('|').skip(2).take(COLUMNS.len()).map(|cell| cell.trim_matches([' ', '*'])).collect();
    let found = COLUMNS.map(|(acks, durability)| {
        let kept = (0..SEEDS).all(|seed| Drill { disaster, durability, acks }.keeps_all(seed).unwrap());
        if kept { "kept" } else { "may be lost" }
    });
    assert_eq!(stated, found, "{title}");
}

#[test]
fn the_leader_is_stopped() {
    check_row("The leader gets SIGTERM", Disaster::LeaderStopped);
}

#[test]
fn the_leader_is_killed() {
    check_row("The leader is killed", Disaster::LeaderKilled);
}

#[test]
fn all_are_killed() {
    check_row("All brokers are killed", Disaster::AllKilled);
}

#[test]
fn the_leader_loses_power() {
    check_row("The leader loses power", Disaster::LeaderLosesPower);
}

#[test]
fn all_lose_power() {
    check_row("All brokers lose power", Disaster::AllLosePower);
}

#[test]
fn the_leader_loses_its_volume() {
    check_row("The leader's volume is lost", Disaster::LeaderLosesVolume);
}

#[test]
fn every_in_sync_volume_is_lost() {
    check_row("Every in-sync volume is lost", Disaster::InSyncVolumesLost);
}
