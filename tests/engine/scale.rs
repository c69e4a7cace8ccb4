//! Very large runs and trees, and the caps on what a run keeps.

use runbound::model::{Entry, Message, RunNews, Time};
use serde_json::Value;

use crate::notation::at;
use crate::rig::{Rig, revoked, saved};

const MANY: usize = 3000;

/// Says `line` with `#` as each of the numbers, a millisecond apart.
fn repeat(rig: &mut Rig, line: &str, numbers: impl IntoIterator<Item = usize>) {
    for number in numbers {
        let second = crate::notation::seconds(rig.now.max(at(0.0))) + 0.001;
        rig.say_at(second, &line.replace("#-1", &number.wrapping_sub(1).to_string()).replace('#', &number.to_string()));
    }
}

fn once(rig: &mut Rig, line: &str) {
    repeat(rig, line, [0]);
}

fn count(rig: &Rig, kind: &str) -> usize {
    rig.out.published.iter().filter(|record| record["type"] == kind).count()
}

fn last_answer(rig: &Rig) -> &Value {
    &rig.out.published.last().unwrap()["data"]["reason"]
}

fn messages(rig: &Rig) -> usize {
    let records = rig.journal.iter().flatten().flat_map(|record| runbound::model::Record::open(record).unwrap());
    let is_news =
        |entry: &Entry| matches!(entry, Entry::Message(Message::Run { news: RunNews::ParentAuthority { .. }, .. }));
    records.filter(|pair| is_news(&pair.as_ref().unwrap().1)).count()
}

#[test]
fn a_run_with_many_grants_of_a_family_loses_them_all_and_takes_late_repeats() {
    let mut rig = Rig::new(1);
    once(&mut rig, "run.started r actor_id=ana");
    repeat(&mut rig, "grant.issued r g# family=f", 0..MANY);
    once(&mut rig, "run.completed r");
    repeat(&mut rig, "grant.revoked r g#", 0..MANY);
    repeat(&mut rig, "grant.issued r g# family=f at=0", 0..MANY);
    assert_eq!((count(&rig, "credential.revoke"), revoked(&rig.out.published).len()), (MANY, MANY));
    assert!(rig.engine_of("r").status(rig.now).open_by_provider.is_empty());
}

#[test]
fn many_grants_may_be_read_latest_first_and_after_their_attempt_failed() {
    let mut rig = Rig::new(1);
    repeat(&mut rig, "grant.issued unseen u# actor_id=ana at=-#", 0..MANY);
    once(&mut rig, "run.failed failed attempt=1");
    repeat(&mut rig, "grant.issued failed f# attempt=1 at=0", 0..MANY);
    once(&mut rig, "role.changed ana");
    assert_eq!(revoked(&rig.out.published).len(), 2 * MANY);
}

#[test]
fn a_run_may_be_retried_thousands_of_times() {
    let mut rig = Rig::new(1);
    for attempt in 1..=1000 {
        for line in ["run.started r attempt=# actor_id=ana", "grant.issued r g#", "run.failed r attempt=#"] {
            repeat(&mut rig, line, [attempt]);
        }
    }
    assert_eq!(revoked(&rig.out.published).len(), 1000);
}

#[test]
fn every_one_of_many_children_ends_with_the_parent_or_after_it() {
    let mut rig = Rig::new(1);
    once(&mut rig, "run.started top actor_id=ana attempt=1");
    repeat(&mut rig, "run.started early# parent_run_id=top", 0..MANY);
    once(&mut rig, "run.failed top attempt=1");
    repeat(&mut rig, "run.started late# parent_run_id=top", 0..MANY);
    rig.advance(at(60.0));
    assert_eq!(count(&rig, "run.access_ended"), 2 * MANY);
    assert_eq!(rig.engine_of("top").status(rig.now).active_runs, 0);
}

#[test]
fn authority_passes_down_a_deep_chain_in_a_few_messages_for_each_link() {
    for order in [(1..=1000).collect::<Vec<_>>(), (1..=1000).rev().collect()] {
        let mut rig = Rig::new(2);
        repeat(&mut rig, "run.started r# parent_run_id=r#-1 at=0", order);
        once(&mut rig, "run.started r0 actor_id=ana at=0");
        once(&mut rig, "grant.issued r1000 g");
        once(&mut rig, "role.changed ana");
        assert_eq!((count(&rig, "credential.revoke"), count(&rig, "run.reauthorization_required")), (1, 1));
        assert!(messages(&rig) < 10 * 1000, "{}", messages(&rig));
    }
}

#[test]
fn a_cycle_that_an_earlier_attempt_closes_comes_to_rest() {
    let mut rig = Rig::new(1);
    for line in [
        "run.started top actor_id=ana",
        "run.started a attempt=2 parent_run_id=top",
        "run.started b parent_run_id=a",
        "role.changed ana",
        "run.started a attempt=1 parent_run_id=b at=0",
        "grant.issued b g",
        "run.completed a",
    ] {
        once(&mut rig, line);
    }
    assert_eq!(revoked(&rig.out.published).len(), 1);
}

/// The size of the shard after `line` for each number up to `most`, and after a quarter more.
fn sizes(rig: &mut Rig, line: &str, most: usize) -> [usize; 2] {
    [0..most, most..most + most / 4].map(|numbers| {
        repeat(rig, line, numbers);
        saved(&rig.shards[0]).len()
    })
}

#[test]
fn what_a_run_keeps_levels_off_and_its_grants_are_still_revoked() {
    for (line, cap) in [
        ("grant.revoked r early#", 10_000),
        ("access.requested r q#", 10_000),
        ("action.started r a#", 10_000),
        ("action.confirmed r a#", 10_000),
        ("run.cancelling r", 1000),
        ("run.waiting r", 1000),
    ] {
        let mut rig = Rig::new(1);
        once(&mut rig, "run.started r actor_id=ana max_cost=1");
        let [full, later] = sizes(&mut rig, line, cap);
        assert!(later < full + full / 50, "{line}: {full} bytes, then {later}");
        once(&mut rig, "grant.issued r g at=0");
        once(&mut rig, "run.completed r");
        assert_eq!(revoked(&rig.out.published).len(), 1, "{line}");
    }
}

#[test]
fn a_budget_holds_past_the_requests_that_are_remembered() {
    let mut rig = Rig::new(1);
    once(&mut rig, "run.started r actor_id=ana max_grants=10005");
    repeat(&mut rig, "access.requested r q#", 0..10_005);
    assert_eq!(last_answer(&rig), "allowed");
    once(&mut rig, "access.requested r one-more");
    assert_eq!(last_answer(&rig), "budget_exceeded");
}

#[test]
fn a_change_that_a_much_hit_run_did_not_keep_still_blocks_it() {
    let mut rig = Rig::new(1);
    once(&mut rig, "run.started r actor_id=ana");
    repeat(&mut rig, "role.changed ana", 0..400);
    let kept = rig.engine_of("r").run("r", Time::NEVER).unwrap().blocks.len();
    assert_eq!(kept, 256);
    once(&mut rig, "run.reauthorized r at=0.35");
    once(&mut rig, "access.requested r q");
    assert_eq!(last_answer(&rig), "reauthorization_required");
}

#[test]
fn a_repeated_registration_is_known_after_more_rotations_than_are_remembered() {
    let mut rig = Rig::new(1);
    once(&mut rig, "run.started r actor_id=ana");
    once(&mut rig, "family.registered f v0 true at=0");
    for version in 1..=1100 {
        repeat(&mut rig, "access.requested r q# family=f family_version=#", [version]);
        repeat(&mut rig, "family.rotated f q# v#", [version]);
    }
    once(&mut rig, "family.registered f v0 true at=0");
    once(&mut rig, "access.requested r last family=f");
    assert_eq!(rig.out.published.last().unwrap()["data"]["credential_ref"], "v1100");
}
