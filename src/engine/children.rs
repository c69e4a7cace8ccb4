//! Rule R7. Parent and child may be on different shards, so all that passes between them is a message.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::attempts::EVERY_ATTEMPT;
use super::context::Context;
use super::run::Run;
use crate::model::{Cause, Grounds, Inheritance, Loss, Reason, RunNews, Text, Tie, Time};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Kin {
    pub parent: Option<Parent>,
    children: BTreeMap<Text, Child>,
    last_child_start: Option<Time>,
    /// What the children were last told.
    passed_on: Inheritance,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Parent {
    pub run_id: Text,
    pub tie: Tie,
    /// The parent has this run on its list, or soon will.
    listed: bool,
    /// `None` until the parent's shard has answered.
    inheritance: Option<Inheritance>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Child {
    time: Time,
    arrival: Time,
    tie: Tie,
}

/// The child's side.
impl Run {
    pub fn parent(&self) -> Option<&Parent> {
        self.kin.as_ref()?.parent.as_ref()
    }

    fn parent_mut(&mut self) -> Option<&mut Parent> {
        self.kin.as_mut()?.parent.as_mut()
    }

    pub fn is_tied(&self) -> bool {
        self.parent().is_some_and(|parent| parent.listed)
    }

    pub fn inherits(&self) -> bool {
        self.parent().is_some_and(|parent| parent.tie == Tie::LifetimeAndAuthority)
    }

    pub fn inheritance(&self) -> Option<&Inheritance> {
        self.parent()?.inheritance.as_ref()
    }

    pub fn inherited_actor(&self) -> Option<&Text> {
        self.inheritance()?.actor_id.as_ref()
    }

    pub fn inherited_losses(&self) -> &[Loss] {
        self.inheritance().map_or(&[], |inheritance| &inheritance.losses)
    }

    /// `due`, put off while a parent's shard may still bring the event that lifts a loss.
    pub fn once_parents_reach(&self, due: Time, cx: &mut Context) -> Time {
        if self.inherits() { cx.once_all_shards_reach(due) } else { due }
    }

    pub fn set_parent(&mut self, run_id: Text, detached: bool, has_no_actor: bool, cx: &mut Context) {
        let tie = match (detached, has_no_actor) {
            (true, _) => Tie::Detached,
            (false, false) => Tie::Lifetime,
            (false, true) => Tie::LifetimeAndAuthority,
        };
        if self.parent().is_none_or(|known| known.run_id != run_id || known.tie != tie) {
            self.leave_parent(cx);
            self.kin.get_or_insert_default().parent = Some(Parent { run_id, tie, listed: false, inheritance: None });
        }
    }

    pub fn announce_to_parent(&mut self, cx: &mut Context) {
        let (child, time) = (self.id.clone(), self.started_at());
        let Some(parent) = self.parent_mut() else { return };
        cx.tell_run(&parent.run_id, RunNews::ChildStarted { child, time, tie: parent.tie });
        if parent.tie != Tie::Detached && !parent.listed {
            (parent.listed, parent.inheritance) = (true, None);
            cx.desk.tied_children += 1;
            cx.desk.ping(&cx.world.clock, cx.effects);
        }
    }

    pub fn leave_parent(&mut self, cx: &mut Context) {
        if self.is_tied() {
            let child = self.id.clone();
            let parent = self.parent_mut().expect("it is tied");
            parent.listed = false;
            cx.desk.tied_children -= 1;
            cx.tell_run(&parent.run_id, RunNews::ChildEnded { child });
        }
    }

    pub fn inherit(&mut self, mut inheritance: Inheritance) {
        inheritance.losses.retain(|loss| loss.run_id != self.id);
        if let Some(parent) = self.parent_mut() {
            parent.inheritance = Some(inheritance);
        }
    }

    pub fn end_with_parent(&mut self, cause: Arc<Cause>, cx: &mut Context) {
        let grounds = Grounds { reason: Reason::ParentEnded, cause };
        if self.is_live() {
            self.order_stop(self.current_attempt(), &grounds, cx);
        }
        self.end_attempts(EVERY_ATTEMPT, grounds, cx);
    }
}

/// The parent's side.
impl Run {
    pub fn has_children(&self) -> bool {
        self.kin.as_ref().is_some_and(|kin| !kin.children.is_empty())
    }

    pub fn last_child_start(&self) -> Time {
        self.kin.as_ref().and_then(|kin| kin.last_child_start).unwrap_or(Time::MIN)
    }

    pub fn add_child(&mut self, id: Text, time: Time, tie: Tie, cx: &mut Context) {
        self.kin.get_or_insert_default().last_child_start = Some(cx.now());
        if tie == Tie::Detached {
            return;
        }
        let child = Child { time, arrival: cx.now(), tie };
        let Some(due) = self.judge_child(&id, &child, cx) else { return };
        self.due = self.due.min(due);
        self.pass_on(&self.losses(&cx.world.rules), cx);
        let kin = self.kin.get_or_insert_default();
        let inheritance = if tie == Tie::LifetimeAndAuthority { kin.passed_on.clone() } else { Inheritance::default() };
        cx.tell_run(&id, RunNews::ParentAuthority(inheritance));
        kin.children.insert(id, child);
    }

    pub fn remove_child(&mut self, id: &Text) {
        if let Some(kin) = &mut self.kin {
            kin.children.remove(id);
        }
    }

    /// Ends the child if its parent's attempt has ended. Else returns when to look again.
    fn judge_child(&self, id: &Text, child: &Child, cx: &mut Context) -> Option<Time> {
        match self.belonging(None, child.time, child.arrival, &cx.world.rules).end {
            Some((due, end)) if cx.is_due(due) => {
                cx.tell_run(id, RunNews::ParentEnded { cause: end.cause.clone() });
                None
            }
            pending => Some(pending.map_or(Time::NEVER, |(due, _)| due)),
        }
    }

    fn pass_on(&mut self, losses: &[Loss], cx: &mut Context) {
        let actor_id = self.actor_id().or(self.inherited_actor()).cloned();
        let Some(kin) = &mut self.kin else { return };
        if kin.passed_on.actor_id != actor_id || kin.passed_on.losses != losses {
            kin.passed_on = Inheritance { actor_id, losses: losses.to_vec() };
            for (id, _) in kin.children.iter().filter(|(_, child)| child.tie == Tie::LifetimeAndAuthority) {
                cx.tell_run(id, RunNews::ParentAuthority(kin.passed_on.clone()));
            }
        }
    }

    /// Returns when to look again.
    pub fn judge_children(&mut self, losses: &[Loss], cx: &mut Context) -> Time {
        let mut next = Time::NEVER;
        if !self.has_children() {
            return next;
        }
        if !self.endings.is_empty() {
            let mut children = std::mem::take(&mut self.kin.get_or_insert_default().children);
            children.retain(|id, child| self.judge_child(id, child, cx).map(|due| next = next.min(due)).is_some());
            self.kin.get_or_insert_default().children = children;
        }
        self.pass_on(losses, cx);
        next
    }
}
