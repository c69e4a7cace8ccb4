//! A seeded simulation of several instances over an in-memory Kafka, with crashes at any step, paused owners that wake
//! after their successors, lost and damaged disks, stalls, outages and skewed clocks. The [model](Model) judges it.

mod broker;
mod instance;
mod world;

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use runbound::engine::Driver;
use runbound::model::Rules;
use serde_json::Value;

use self::broker::{Broker, SOURCE_PARTITIONS};
use self::instance::Transcript;
use self::world::{Faults, MAX_CLOCK_ERROR, MAX_SEND_STALL, TICK, World};
use crate::notation::{self, at, seconds};
use crate::rig::{revoked, saved};
use crate::seeds;
use crate::story::model::Model;
use crate::story::{self, AFTERMATH, Delivery, Fact, Story};

/// After an outage, producers take this long to come back.
const RECONNECTING: f64 = 5.0;

#[derive(Debug, Default)]
struct Totals {
    revoked: usize,
    spared: usize,
    allowed: usize,
    denied: usize,
    repeated_commands: usize,
    outages: usize,
    faults: Faults,
}

fn publish(broker: &mut Broker, line: &str, time: f64, rng: &mut Rng) {
    let source = match line.split('.').next().unwrap() {
        "run" => 0,
        "grant" | "family" | "access" => 2,
        _ => 1,
    };
    let partition = &mut broker.sources[source][rng.usize(..SOURCE_PARTITIONS)];
    partition.push(Some(notation::event(line, at(time)).to_string()));
    if rng.u8(..5) == 0 {
        partition.push(None);
    }
}

/// A consumer of the commands confirms most of them.
fn confirm(command: &Value, broker: &mut Broker, now: f64, rng: &mut Rng) {
    if let Some((run_id, grant_id)) = command["data"]["run_id"].as_str().zip(command["data"]["grant_id"].as_str())
        && rng.u8(..4) > 0
    {
        publish(broker, &format!("grant.revoked {run_id} {grant_id}"), now, rng);
    }
}

fn simulate(rng: &mut Rng, totals: &mut Totals) {
    let story = Story::new(rng, 30);
    let outage_from = rng.f64() * story.end();
    let outage = outage_from..outage_from + if rng.u8(..3) == 0 { 60.0 * rng.f64() } else { 0.0 };
    totals.outages += usize::from(!outage.is_empty());
    let back = if outage.is_empty() { outage.end } else { outage.end + RECONNECTING };
    let calm = story.end().max(back);
    let held_up = |sent| if (outage.start..back).contains(&sent) { back } else { sent };
    let deliveries = story.deliveries(rng, calm + AFTERMATH, held_up);

    let (mut world, mut waiting) = (World::new(rng, 0.0..calm), deliveries.iter().peekable());
    let mut commands: Vec<Value> = Vec::new();
    for now in (0..((calm + AFTERMATH) / TICK) as u32).map(|tick| f64::from(tick) * TICK) {
        while let Some(Delivery { line, time, .. }) = waiting.next_if(|delivery| delivery.sent <= now) {
            publish(&mut world.broker, line, *time, rng);
        }
        if !outage.contains(&now) {
            world.tick(now, rng, &mut totals.faults);
        }
        while let Some(json) = world.broker.commands.get(commands.len()) {
            commands.push(serde_json::from_slice(json).unwrap());
            confirm(commands.last().unwrap(), &mut world.broker, now, rng);
        }
    }

    let ([condemned, spared], revoked) = (Model(&story.facts).verdicts(), revoked(&commands));
    let (missed, wrongful): (Vec<_>, Vec<_>) =
        condemned.symmetric_difference(&revoked).partition(|it| condemned.contains(*it));
    assert!(
        missed.is_empty() && wrongful.is_empty(),
        "missed {missed:?}, wrongly revoked {wrongful:?}: {:?}",
        story.facts
    );
    (totals.revoked, totals.spared) = (totals.revoked + revoked.len(), totals.spared + spared.len());
    let by_id: BTreeMap<_, _> = commands.iter().map(|command| (command["id"].as_str(), command)).collect();
    totals.repeated_commands += commands.len() - by_id.len();
    judge_decisions(&story, &deliveries, by_id.into_values(), totals);
    judge_replay(&world);
}

/// Each request has one answer. None is allowed against what the gate must have known by then.
fn judge_decisions<'a>(
    story: &Story,
    sent: &[Delivery],
    commands: impl Iterator<Item = &'a Value>,
    totals: &mut Totals,
) {
    let decisions: Vec<_> = commands.filter(|command| command["type"] == "access.decided").collect();
    assert_eq!(decisions.len(), sent.iter().filter(|delivery| delivery.line.starts_with("access.requested")).count());
    let (allowed, denied): (Vec<&Value>, Vec<_>) = decisions.into_iter().partition(|it| it["data"]["allowed"] == true);
    (totals.allowed, totals.denied) = (totals.allowed + allowed.len(), totals.denied + denied.len());

    let (whole, staleness) = (Model(&story.facts), story::rules().max_staleness.as_seconds());
    for decision in allowed {
        let decided = seconds(decision["time"].as_str().unwrap().parse().unwrap());
        let asked = story.facts.iter().find(|(time, _)| decision["data"]["request_id"] == format!("q{time}"));
        let Some(&(_, Fact::Request { run, provider, .. })) = asked else { panic!("nobody asked for {decision}") };
        let parents = std::iter::successors(Some(run), |run| whole.terms(*run)?.parent).count() - 1;
        let lag = staleness + parents.saturating_sub(1) as f64 * (staleness + MAX_SEND_STALL);
        let (mut known, mut retries) = (Vec::new(), Vec::new());
        for (place, &(time, fact)) in story.facts.iter().enumerate() {
            let first = sent.iter().find(|delivery| delivery.fact == Some(place)).map_or(f64::MAX, |it| it.sent);
            let surely = first + TICK + MAX_CLOCK_ERROR <= decided - lag;
            if surely || (fact.permits() && first <= decided + MAX_CLOCK_ERROR) {
                known.push((time, fact));
                retries.extend((!surely && matches!(fact, Fact::Start { .. })).then_some(time));
            }
        }
        // A retry both reopens its run and ends the last attempt's children, so each recent one is tried both ways.
        let must_deny = (0..1 << retries.len()).all(|unread: u32| {
            let is_read =
                |time| retries.iter().position(|retry| *retry == time).is_none_or(|bit| unread >> bit & 1 == 0);
            let read: Vec<_> = known.iter().copied().filter(|(time, _)| is_read(*time)).collect();
            Model(&read).must_deny(run, provider)
        });
        let is_late = whole.terms(run).unwrap().deadline.is_some_and(|deadline| decided >= deadline.into());
        assert!(!is_late && !must_deny, "wrongly allowed {decision}: {known:?}");
    }
}

/// The journal alone gives the same commands, byte for byte, and the same state as each owner holds.
fn judge_replay(world: &World) {
    let (journal, mut replayed) = (&world.broker.journal, Transcript::default());
    for (shard, records) in journal.iter().enumerate() {
        let owner = &world.owner_of(shard).drivers[&shard];
        let mut driver = Driver::new(shard as u32, journal.len() as u32, Rules::default());
        replayed.fold(&mut driver, &records[..owner.next_offset() as usize]);
        assert!(saved(&driver) == saved(owner), "shard {shard} is not what its journal makes it");
    }
    let texts = |commands: &[Vec<u8>]| commands.iter().map(|json| String::from_utf8_lossy(json).into()).collect();
    let (published, replayed): (BTreeSet<String>, BTreeSet<String>) =
        (texts(&world.broker.commands), texts(&replayed.0));
    assert_eq!(published, replayed);
}

#[test]
fn under_any_faults_nothing_is_missed_wrongly_revoked_or_wrongly_allowed() {
    let mut totals = Totals::default();
    seeds::for_each(40, |rng| simulate(rng, &mut totals));
    println!("{totals:#?}");
}
