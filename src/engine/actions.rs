//! External side effects that a run began, and whether they were confirmed.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::context::Context;
use super::limits::MAX_ACTIONS;
use super::run::Run;
use crate::model::{FindingKind, Loss, Text, Time};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Actions {
    pub open: BTreeSet<Text>,
    /// Kept, so that a repeated or late `action.started` reopens nothing.
    confirmed: BTreeSet<Text>,
    last_opened: Option<Time>,
}

impl Actions {
    pub fn len(&self) -> usize {
        self.open.len() + self.confirmed.len()
    }
}

impl Run {
    pub fn start_action(&mut self, action_id: Text, time: Time, cx: &mut Context) {
        self.note_activity(None, time, cx);
        let actions = self.actions.get_or_insert_default();
        if actions.open.len() == MAX_ACTIONS
            || actions.confirmed.contains(&action_id)
            || !actions.open.insert(action_id)
        {
            return;
        }
        actions.last_opened = Some(cx.now());
        self.due = self.due.min(self.judge_actions(&self.losses(&cx.world.rules), cx));
    }

    pub fn confirm_action(&mut self, action_id: Text) {
        let actions = self.actions.get_or_insert_default();
        actions.open.remove(&action_id);
        if actions.confirmed.len() == MAX_ACTIONS {
            actions.confirmed.pop_first();
        }
        actions.confirmed.insert(action_id);
    }

    /// Reports an action that is open when the run has ended or lost access. Returns when to look again.
    pub fn judge_actions(&mut self, losses: &[Loss], cx: &mut Context) -> Time {
        let Some((first, opened)) =
            self.actions.as_ref().and_then(|actions| actions.open.first().zip(actions.last_opened))
        else {
            return Time::NEVER;
        };
        let lost = losses.iter().filter(|loss| loss.until == Time::NEVER).map(|loss| loss.arrival);
        let stopped = lost.chain(self.end().map(|_| self.idle_since)).fold(Time::NEVER, Time::min);
        // The confirmation travels on another topic than the end.
        let due = stopped.max(opened) + cx.world.rules.settle;
        if !cx.is_due(due) {
            return due;
        }
        let detail = format!("action {first} was started and not confirmed; it may or may not have taken effect");
        self.report_once(FindingKind::ActionUnconfirmed, &detail, cx);
        Time::NEVER
    }
}
