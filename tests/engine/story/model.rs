//! What should become of a story, worked out from its facts as a whole. It shares no code with the engine, and knows
//! nothing of arrival, shards or timers.

use std::collections::BTreeSet;

use super::Fact::{self, *};
use super::Terms;

const NEVER: u32 = u32::MAX;

pub struct Model<'a>(pub &'a [(u32, Fact)]);

impl Model<'_> {
    fn times(&self, test: impl Fn(Fact) -> bool) -> impl Iterator<Item = u32> {
        self.0.iter().filter(move |(_, fact)| test(*fact)).map(|(time, _)| *time)
    }

    fn first_after(&self, time: u32, test: impl Fn(Fact) -> bool) -> u32 {
        self.times(test).find(|later| *later > time).unwrap_or(NEVER)
    }

    /// The time, attempt and terms of each of its starts.
    fn starts(&self, wanted: usize) -> impl Iterator<Item = (u32, u32, Terms)> {
        self.0.iter().filter_map(move |&(time, fact)| match fact {
            Start { run, attempt, terms } if run == wanted => Some((time, attempt, terms)),
            _ => None,
        })
    }

    pub fn terms(&self, run: usize) -> Option<Terms> {
        self.starts(run).next().map(|(.., terms)| terms)
    }

    fn attempt_at(&self, run: usize, time: u32) -> u32 {
        self.starts(run).filter(|(started, ..)| *started <= time).last().map_or(1, |(_, attempt, _)| attempt)
    }

    fn is_over(&self, wanted: usize, number: u32) -> bool {
        let ends_it = |fact| match fact {
            End { run, attempt } => run == wanted && attempt.is_none_or(|last| last >= number),
            Start { run, attempt, .. } => run == wanted && attempt > number,
            Timeout { run } => run == wanted,
            _ => false,
        };
        let parent = self.starts(wanted).next().and_then(|(started, _, terms)| Some((terms.parent?, started)));
        self.times(ends_it).next().is_some()
            || parent.is_some_and(|(parent, started)| self.is_over(parent, self.attempt_at(parent, started)))
    }

    fn waits_after(&self, run: usize, attempt: u32, issued: u32) -> bool {
        let resumes = |fact| matches!(fact, Resume { run: r, attempt: a } if (r, a) == (run, attempt));
        self.times(|fact| matches!(fact, Wait { run: r, attempt: a } if (r, a) == (run, attempt)))
            .any(|waited| self.first_after(waited, resumes) > issued)
    }

    /// Whether the run is without authority at this provider at some time from `issued` on.
    fn loses_after(&self, run: usize, at: u8, issued: u32) -> bool {
        let Some((started, _, terms)) = self.starts(run).next() else { return false };
        let reauthorized = |time| self.first_after(time, |fact| matches!(fact, Reauthorize { run: it } if it == run));
        let restored = |&(time, fact): &(u32, Fact)| match fact {
            RoleChange { actor } if terms.actor == Some(actor) && started < time => Some(reauthorized(time)),
            Withdrawal { actor, provider } if (terms.actor, provider) == (Some(actor), at) && started < time => {
                Some(reauthorized(time))
            }
            Disable { actor } if terms.actor == Some(actor) => {
                let enabled = self.first_after(time, |fact| matches!(fact, Enable { actor: it } if it == actor));
                (started < enabled).then(|| reauthorized(enabled))
            }
            OpenIncident { provider } if provider == at => {
                Some(self.first_after(time, |fact| matches!(fact, CloseIncident { provider } if provider == at)))
            }
            _ => None,
        };
        self.0.iter().filter_map(restored).any(|restored| restored > issued)
            || terms.parent.is_some_and(|parent| terms.actor.is_none() && self.loses_after(parent, at, issued))
    }

    fn takes(&self, run: usize, attempt: u32, provider: u8, issued: u32) -> bool {
        self.is_over(run, attempt) || self.waits_after(run, attempt, issued) || self.loses_after(run, provider, issued)
    }

    pub fn must_deny(&self, run: usize, provider: u8) -> bool {
        self.takes(run, self.attempt_at(run, NEVER), provider, NEVER - 1)
    }

    fn is_released(&self, registered: u32) -> bool {
        self.0.iter().all(|&(time, fact)| {
            let (run, provider) = match fact {
                Register { run, provider } if time == registered => (run, provider),
                Grant { run, provider, family, .. } if family == Some(registered) => (run, provider),
                _ => return true,
            };
            self.is_over(run, self.attempt_at(run, NEVER)) || self.loses_after(run, provider, time)
        })
    }

    /// The references that must be revoked in the end, and those that must not.
    pub fn verdicts(&self) -> [BTreeSet<String>; 2] {
        let mut verdicts = [BTreeSet::new(), BTreeSet::new()];
        for &(time, fact) in self.0 {
            let (reference, falls) = match fact {
                Grant { run, attempt, provider, .. } => {
                    (format!("g{time}"), self.terms(run).is_none() || self.takes(run, attempt, provider, time))
                }
                Register { .. } => (format!("f{time}"), self.is_released(time)),
                _ => continue,
            };
            verdicts[usize::from(!falls)].insert(reference);
        }
        verdicts
    }
}
