//! One shard falls behind, and holds the news that decides a verdict on another.

use runbound::model::shard_of;

use crate::notation::at;
use crate::rig::{Rig, revoked};

const SHARDS: u32 = 8;

/// Plays each line at its second, with the watermark moving once a second. `behind NAME` holds up the shard of that
/// run, and `caught-up` lets every shard go on.
fn play(lines: &[(u32, &str)], until: u32) -> Rig {
    let mut homes = ["top", "mid", "leaf", "f"].map(|name| shard_of(name, SHARDS));
    homes.sort_unstable();
    assert!(homes.is_sorted_by(|one, next| one < next), "the names must be on different shards");
    let mut rig = Rig::new(SHARDS);
    for second in 0..=until {
        rig.advance(at(second.into()));
        for (_, line) in lines.iter().filter(|(due, _)| *due == second) {
            match line.split_once(' ') {
                Some(("behind", name)) => rig.hold_up(Some(shard_of(name, SHARDS))),
                None => rig.hold_up(None),
                _ => rig.say(line, rig.now),
            }
        }
    }
    rig
}

fn answers(rig: &Rig) -> Vec<&str> {
    let decisions = rig.out.published.iter().filter(|record| record["type"] == "access.decided");
    decisions.map(|decision| decision["data"]["reason"].as_str().unwrap()).collect()
}

#[test]
fn a_descendant_is_stale_until_every_ancestor_has_answered_and_while_a_shard_is_far_behind() {
    let lines = [
        (0, "run.started top actor_id=ana"),
        // These share shards with mid and leaf, and keep their view of the others fresh, so only the answer is missing.
        (0, "run.started kid4 parent_run_id=top"),
        (0, "run.started kid9 parent_run_id=top"),
        (5, "behind top"),
        (6, "run.started mid parent_run_id=top"),
        (6, "run.started leaf parent_run_id=mid"),
        (7, "access.requested mid q"),
        (7, "access.requested leaf q"),
        (8, "caught-up"),
        (9, "access.requested leaf q"),
        (10, "behind top"),
        (25, "access.requested leaf q"),
    ];
    assert_eq!(answers(&play(&lines, 25)), ["stale_view", "stale_view", "allowed", "stale_view"]);
}

#[test]
fn a_descendants_grant_waits_for_a_reauthorization_that_has_still_to_come_down_to_it() {
    let lines = [
        (0, "run.started top actor_id=ana"),
        (0, "run.started mid parent_run_id=top"),
        (0, "run.started leaf parent_run_id=mid"),
        (5, "role.changed ana"),
        (6, "behind top"),
        (7, "grant.issued leaf blocked"),
        (10, "run.reauthorized top"),
        (11, "grant.issued leaf permitted"),
        // The middle shard has by now told the leaf's that it is well past the grant, and has yet to pass the news on.
        (30, "behind mid"),
        (40, "caught-up"),
    ];
    assert!(revoked(&play(&lines, 50).out.published).iter().eq(["blocked"]));
}

#[test]
fn a_family_is_not_released_while_a_shard_that_may_know_a_holder_is_behind() {
    let lines = [
        (0, "run.started top actor_id=ana"),
        (0, "run.started mid actor_id=ana"),
        (0, "family.registered f v1 false run_id=mid"),
        (1, "behind top"),
        (2, "grant.issued top g family=f credential_ref="),
        (3, "run.completed mid"),
        (50, "caught-up"),
        (60, "run.completed top"),
    ];
    assert!(revoked(&play(&lines, 89).out.published).is_empty());
    assert!(revoked(&play(&lines, 92).out.published).iter().eq(["v1"]));
}

#[test]
fn a_parent_is_not_silent_while_a_shard_that_may_know_a_child_is_behind() {
    let lines = [
        (0, "rules max_silence=20s"),
        (0, "run.started top actor_id=ana"),
        (0, "grant.issued top g"),
        (10, "behind leaf"),
        (15, "run.started leaf parent_run_id=top"),
        (25, "caught-up"),
    ];
    assert!(revoked(&play(&lines, 34).out.published).is_empty());
    assert!(revoked(&play(&lines, 50).out.published).iter().eq(["g"]));
}
