//! What other rules would have done with the same journal.
//!
//! Other rules make shards tell each other other things, so the journal's messages are left out and sent afresh. The
//! recorded rules are run in the same way, so that nothing but the rules can make a difference.

use std::collections::HashMap;
use std::fmt;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde_json::json;

use super::replay::{Excerpt, name_record};
use super::text::{Plain, present, roughly, stamp};
use crate::engine::{Cluster, Driver, Effects, Notice};
use crate::model::{
    Command, Entry, Finding, Operation, Order, Origin, Position, Record, RecordId, Rules, Stream, Text, Time,
};

/// A command waits here until the other rules send it too, or the period ends.
const MAX_UNPAIRED: usize = 2_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Sent {
    pub time: Time,
    pub reason: &'static str,
}

/// A command that only one set of rules sends, or that they send at different times or for different reasons.
#[derive(Debug, Serialize)]
pub struct Divergence {
    pub id: RecordId,
    pub r#type: &'static str,
    pub subject: Text,
    /// The credential's reference, or the gate request's id.
    pub about: Option<Text>,
    pub recorded: Option<Sent>,
    pub proposed: Option<Sent>,
}

#[derive(Debug, Default)]
pub struct Comparison {
    pub same: u64,
    pub added: u64,
    pub removed: u64,
    pub changed: u64,
    /// Such as `settle 2s -> 5s`, against the rules at the end of the period.
    pub settings: Vec<String>,
}

struct Pairing<'a> {
    is_proposed: bool,
    /// The entry in hand sends what was decided before. Held commands count when they are decided.
    is_repeating: bool,
    unpaired: HashMap<RecordId, Divergence>,
    comparison: Comparison,
    show: &'a mut dyn FnMut(&Divergence) -> Result<()>,
    failure: Result<()>,
}

impl Pairing<'_> {
    fn conclude(&mut self, divergence: &Divergence) {
        let Comparison { same, added, removed, changed, .. } = &mut self.comparison;
        *match (divergence.recorded, divergence.proposed) {
            (recorded, proposed) if recorded == proposed => return *same += 1,
            (None, _) => added,
            (_, None) => removed,
            _ => changed,
        } += 1;
        if self.failure.is_ok() {
            self.failure = (self.show)(divergence);
        }
    }
}

impl Effects for Pairing<'_> {
    fn command(&mut self, command: &Command<'_>) {
        if self.is_repeating {
            return;
        }
        let mut pair = self.unpaired.remove(&command.id).unwrap_or_else(|| Divergence {
            id: command.id,
            r#type: command.command_type(),
            subject: command.subject.into(),
            about: match command.data {
                Order::Revoke { credential_ref, .. } => Some(credential_ref.into()),
                Order::Decided(decision) => Some(decision.request_id.clone()),
                _ => None,
            },
            recorded: None,
            proposed: None,
        });
        let side = if self.is_proposed { &mut pair.proposed } else { &mut pair.recorded };
        side.get_or_insert(Sent { time: command.time, reason: command.reason() });
        if pair.recorded.is_some() && pair.proposed.is_some() {
            self.conclude(&pair);
        } else {
            self.unpaired.insert(command.id, pair);
        }
    }

    fn finding(&mut self, _: Time, _: &Finding) {}

    fn notice(&mut self, notice: Notice<'_>) {
        match notice {
            Notice::Held(command) => self.command(command),
            Notice::Applying { entry, .. } => {
                self.is_repeating = matches!(
                    entry,
                    Entry::Operation {
                        action: Operation::Resume { .. } | Operation::Enforce | Operation::Retry(_),
                        ..
                    } | Entry::EngineVersion(_)
                );
            }
            _ => {}
        }
    }
}

impl Excerpt {
    pub fn compare(self, rules: &Rules, show: &mut dyn FnMut(&Divergence) -> Result<()>) -> Result<Comparison> {
        let sent_before: Vec<_> = self.drivers.iter().map(|driver| driver.engine().messages_sent()).collect();
        // A message that was under way when the period began will not be sent again.
        let is_kept = |(origin, _): &(Option<Origin>, Entry)| match origin {
            Some(Origin { stream: Stream::Shard(sender), offset, .. }) => {
                sent_before.get(*sender as usize).is_some_and(|sent| offset <= sent)
            }
            _ => true,
        };
        let mut proposed = Cluster::resume(self.drivers.iter().map(|driver| Driver::from(driver.snapshot())).collect());
        let mut recorded = Cluster::resume(self.drivers);
        let (unpaired, comparison) = Default::default();
        let mut pairing =
            Pairing { is_proposed: true, is_repeating: false, unpaired, comparison, show, failure: Ok(()) };
        for partition in 0..sent_before.len() as u32 {
            let position = Position { partition, offset: proposed.shards()[partition as usize].next_offset() };
            proposed.apply_at(position, Time::MIN, [(None, Entry::Rules(rules.clone().into()))], &mut pairing);
        }

        for record in self.records {
            let (position, bytes) = record?;
            let record = Record::open(&bytes).with_context(|| name_record(position))?;
            let arrival = record.arrival;
            let mut entries: Vec<_> = record.collect::<Result<_, _>>().with_context(|| name_record(position))?;
            entries.retain(is_kept);
            pairing.is_proposed = false;
            recorded.apply_at(position, arrival, entries.iter().cloned(), &mut pairing);
            for (_, entry) in &mut entries {
                if let Entry::Rules(journalled) = entry {
                    rules.clone_into(journalled);
                }
            }
            pairing.is_proposed = true;
            proposed.apply_at(position, arrival, entries, &mut pairing);
            std::mem::replace(&mut pairing.failure, Ok(()))?;
            ensure!(
                pairing.unpaired.len() <= MAX_UNPAIRED,
                "over {MAX_UNPAIRED} commands differ; take a shorter period"
            );
        }

        let mut unpaired: Vec<_> = std::mem::take(&mut pairing.unpaired).into_values().collect();
        unpaired.sort_unstable_by_key(|each| (each.recorded.or(each.proposed).map(|sent| sent.time), each.id));
        unpaired.iter().for_each(|each| pairing.conclude(each));
        let settings = changed_settings(recorded.shards()[0].engine().rules(), rules);
        pairing.failure.map(|()| Comparison { settings, ..pairing.comparison })
    }
}

fn changed_settings(recorded: &Rules, proposed: &Rules) -> Vec<String> {
    let changed = present(json!(recorded)).into_iter().zip(present(json!(proposed))).filter(|(old, new)| old != new);
    changed.map(|((name, old), (_, new))| format!("{name} {old} -> {new}").replace('"', "")).collect()
}

impl fmt::Display for Divergence {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let about = self.about.as_ref().map(|about| format!(" {}", Plain(about))).unwrap_or_default();
        let what = format!("{} {}{about}", self.r#type, Plain(&self.subject));
        match (self.recorded, self.proposed) {
            (Some(old), Some(new)) => {
                let reason = if old.reason == new.reason {
                    old.reason.into()
                } else {
                    format!("{} -> {}", old.reason, new.reason)
                };
                write!(out, "~ {what}: {reason} at {}", stamp(new.time))?;
                match new.time.cmp(&old.time) {
                    std::cmp::Ordering::Less => write!(out, ", {} earlier", roughly(old.time - new.time)),
                    std::cmp::Ordering::Equal => Ok(()),
                    std::cmp::Ordering::Greater => write!(out, ", {} later", roughly(new.time - old.time)),
                }
            }
            (Some(only), None) => write!(out, "- {what}: {} at {}", only.reason, stamp(only.time)),
            (None, Some(only)) => write!(out, "+ {what}: {} at {}", only.reason, stamp(only.time)),
            (None, None) => Ok(()),
        }
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { same, added, removed, changed, settings } = self;
        let rules = if settings.is_empty() { "the latest rules throughout".into() } else { settings.join(", ") };
        write!(out, "With {rules}: {added} added, {removed} removed, {changed} changed, {same} the same")
    }
}
