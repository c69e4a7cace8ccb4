//! Rule F4 from the run's side: it tells each of its families whether it still holds it.

use serde::{Deserialize, Serialize};

use super::context::Context;
use super::run::Run;
use crate::model::{FamilyNews, Loss, Text, Time};

#[derive(Clone, Serialize, Deserialize)]
pub struct Hold {
    pub family: Text,
    provider: Text,
    /// Of the latest registration, permit or grant that linked them.
    time: Time,
    arrival: Time,
    /// What the family last heard.
    pub held: Option<bool>,
}

impl Run {
    /// The whole run must be judged next, which tells the family.
    pub fn hold(&mut self, family: &Text, provider: &Text, time: Time, cx: &Context) {
        let holds = &mut self.dealings.get_or_insert_default().holds;
        let link = Hold { family: family.clone(), provider: provider.clone(), time, arrival: cx.now(), held: None };
        match holds.iter_mut().find(|hold| hold.family == family) {
            Some(known) if known.time > time => known.held = None,
            Some(known) => *known = link,
            None => holds.push(link),
        }
    }

    /// Returns when to look again.
    pub fn judge_holds(&mut self, losses: &[Loss], cx: &mut Context) -> Time {
        let mut next = Time::NEVER;
        let Some(mut holds) = self.dealings.as_mut().map(|dealings| std::mem::take(&mut dealings.holds)) else {
            return next;
        };
        let (rules, clock) = (&cx.world.rules, &cx.world.clock);
        for hold in &mut holds {
            let lost = losses.iter().filter_map(|loss| loss.takes_at(&hold.provider, hold.time, hold.arrival, rules));
            let mut lets_go = self.once_parents_reach(lost.fold(Time::NEVER, Time::min), cx);
            if self.end().is_some() {
                lets_go = Time::MIN;
            } else if self.attempts.is_empty() {
                lets_go = lets_go.min(clock.orphaned_at(hold.time, hold.arrival, rules));
            }
            let held = !cx.is_due(lets_go);
            if held {
                next = next.min(lets_go);
            }
            if hold.held.replace(held) != Some(held) {
                cx.tell_family(&hold.family, FamilyNews::Hold { run_id: self.id.clone(), held });
            }
        }
        self.dealings.get_or_insert_default().holds = holds;
        next
    }
}
