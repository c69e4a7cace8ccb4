//! Rule R7. Parent and child may be on different shards, so all that passes between them is a message.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::attempts::EVERY_ATTEMPT;
use super::context::Context;
use super::controls::Wrong;
use super::run::Run;
use crate::model::{Cause, Grounds, Inheritance, Loss, MAX_HOPS, Reason, RunNews, Text, Tie, Time};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Kin {
    pub parent: Option<Parent>,
    children: BTreeMap<Text, Child>,
    /// Children of an ended attempt, by when the next attempt's start will have been awaited long enough.
    settling: BTreeSet<(Time, Text)>,
    /// All children are judged again only when this changes.
    judged_on: Option<Footing>,
    last_child_start: Option<Time>,
    /// What the children were last told.
    passed_on: Inheritance,
    /// How many generations the inheritance now being judged has come down.
    generations: u16,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Parent {
    pub run_id: Text,
    pub tie: Tie,
    /// Since when the parent has had this run on its list, or soon will.
    listed: Option<Time>,
    /// The parent has answered for itself and all of its own parents.
    heard: bool,
    /// One of this run's losses came back to it, so it is among its own ancestors.
    in_cycle: bool,
    inheritance: Inheritance,
}

#[derive(Clone, Serialize, Deserialize)]
struct Child {
    time: Time,
    arrival: Time,
    tie: Tie,
    answered: bool,
}

/// What a parent's verdict on a child rests on.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Footing {
    endings: usize,
    attempts: usize,
    starts: usize,
    awaits_parent: bool,
}

impl Parent {
    fn lacks_listing(&self) -> bool {
        self.tie != Tie::Detached && self.listed.is_none()
    }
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
        self.parent().is_some_and(|parent| parent.listed.is_some())
    }

    pub fn awaits_parent(&self) -> bool {
        self.parent().is_some_and(|parent| parent.listed.is_some() && !parent.heard)
    }

    pub fn inherits(&self) -> bool {
        self.parent().is_some_and(|parent| parent.tie == Tie::LifetimeAndAuthority)
    }

    pub fn inherited_actor(&self) -> Option<&Text> {
        self.parent()?.inheritance.actor_id.as_ref()
    }

    pub fn inherited_losses(&self) -> &[Loss] {
        self.parent().map_or(&[], |parent| &parent.inheritance.losses)
    }

    /// A change that hits both a child and the parent on whose authority it runs is the parent's to answer. In a cycle
    /// each would leave it to the other for ever.
    pub fn leaves_to_parent(&self, digest: u64) -> bool {
        let is_same = |loss: &Loss| loss.change.as_ref().is_some_and(|(known, _)| *known == digest);
        self.parent().is_some_and(|parent| !parent.in_cycle && parent.inheritance.losses.iter().any(is_same))
    }

    /// `due`, put off while a parent's shard may still bring the event that lifts a loss.
    pub fn once_parents_reach(&self, due: Time, cx: &mut Context) -> Time {
        let Some(parent) = self.parent().filter(|_| self.inherits() && due != Time::MIN) else { return due };
        match parent.listed.filter(|_| !parent.heard) {
            Some(listed) => cx.once_relayed(due.max(listed + cx.world.rules.settle), MAX_HOPS),
            None => cx.once_relayed(due, parent.inheritance.depth),
        }
    }

    pub fn set_parent(&mut self, run_id: Text, detached: bool, has_no_actor: bool, cx: &mut Context) {
        let tie = match (detached, has_no_actor) {
            (true, _) => Tie::Detached,
            (false, false) => Tie::Lifetime,
            (false, true) => Tie::LifetimeAndAuthority,
        };
        if self.parent().is_none_or(|known| known.run_id != run_id || known.tie != tie) {
            self.leave_parent(cx);
            let inheritance = Inheritance::default();
            self.kin.get_or_insert_default().parent =
                Some(Parent { run_id, tie, listed: None, heard: false, in_cycle: false, inheritance });
        }
    }

    pub fn announce_to_parent(&mut self, cx: &mut Context) {
        if self.parent().is_none() {
            return;
        }
        let (child, time) = (self.id.clone(), self.started_at());
        let parent = self.parent_mut().expect("it has one");
        cx.tell_run(&parent.run_id, RunNews::ChildStarted { child, time, tie: parent.tie });
        if parent.lacks_listing() {
            (parent.listed, parent.heard) = (Some(cx.now()), false);
            cx.desk.tied_children += 1;
            cx.desk.ping(&cx.world.clock, cx.effects);
        }
    }

    /// For a child that left its parent's list at an end that has since been undone.
    pub fn rejoin_parent(&mut self, cx: &mut Context) {
        if self.parent().is_some_and(Parent::lacks_listing) && self.is_live() {
            self.announce_to_parent(cx);
        }
    }

    pub fn leave_parent(&mut self, cx: &mut Context) {
        if self.is_tied() {
            let child = self.id.clone();
            let parent = self.parent_mut().expect("it is tied");
            parent.listed = None;
            cx.desk.tied_children -= 1;
            cx.tell_run(&parent.run_id, RunNews::ChildEnded { child });
        }
    }

    /// Whether news from this run is from its parent. The start of an earlier attempt may have named another since.
    pub fn is_child_of(&self, run_id: &Text) -> bool {
        self.parent().is_some_and(|parent| parent.run_id == run_id && parent.tie != Tie::Detached)
    }

    pub fn inherit(&mut self, mut inheritance: Inheritance, complete: bool, generations: u16, cx: &mut Context) {
        // The parent may have spoken before it heard of a discard.
        let is_discarded = |(digest, _): &(u64, _)| cx.desk.controls.is_discarded(*digest);
        inheritance.losses.retain(|loss| !loss.change.as_ref().is_some_and(is_discarded));
        if !cx.desk.controls.held_rows.is_empty() || cx.desk.controls.has_held_stop(&self.id) {
            let is_kept =
                |digest| inheritance.losses.iter().any(|loss| loss.change.as_ref().is_some_and(|it| it.0 == digest));
            let gone = self.forget_inherited(|digest, _| !is_kept(digest));
            if !gone.is_empty() {
                self.withdraw(&Wrong::exactly(gone), cx);
            }
        }
        let sent = inheritance.losses.len();
        inheritance.losses.retain(|loss| loss.run_id != self.id);
        let kin = self.kin.get_or_insert_default();
        let Some(parent) = &mut kin.parent else { return };
        parent.heard |= complete;
        if parent.tie == Tie::LifetimeAndAuthority {
            parent.in_cycle |= inheritance.losses.len() < sent;
            (parent.inheritance, kin.generations) = (inheritance, generations);
        }
    }

    /// Drops the inherited losses whose change is picked by its digest and cause, and returns those causes.
    pub fn forget_inherited(&mut self, is_picked: impl Fn(u64, &Arc<Cause>) -> bool) -> Vec<Arc<Cause>> {
        let Some(parent) = self.parent_mut() else { return Vec::new() };
        let goes = |loss: &mut Loss| loss.change.as_ref().is_some_and(|(digest, cause)| is_picked(*digest, cause));
        parent.inheritance.losses.extract_if(.., goes).filter_map(|loss| Some(loss.change?.1)).collect()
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
        self.pass_on(&self.losses(&cx.world.rules), cx);
        let child = Child { time, arrival: cx.now(), tie, answered: false };
        self.kin.get_or_insert_default().children.insert(id.clone(), child);
        if self.keeps_child(&id, cx) {
            self.answer_child(&id, cx);
        }
        let kin = self.kin.get_or_insert_default();
        self.due = self.due.min(kin.next_settled());
        // The gate must wait for the full answer, but revocations need not.
        if let Some(child) = kin.children.get(&id).filter(|child| !child.answered) {
            cx.tell_run(&id, kin.news_for(child, &self.id, 0));
        }
    }

    pub fn rejudge_children(&mut self) {
        self.kin.iter_mut().for_each(|kin| kin.judged_on = None);
    }

    pub fn remove_child(&mut self, id: &Text) {
        if let Some(kin) = &mut self.kin {
            kin.children.remove(id);
        }
    }

    /// Ends the child, now or after settling, if the attempt that it belongs to has ended. Else returns true.
    fn keeps_child(&mut self, id: &Text, cx: &mut Context) -> bool {
        let Some(child) = self.kin.as_ref().and_then(|kin| kin.children.get(id)) else { return false };
        let Some((due, end)) = self.belonging(None, child.time, child.arrival, &cx.world.rules).end else {
            return true;
        };
        if cx.is_due(due) {
            cx.tell_run(id, RunNews::ParentEnded { parent: self.id.clone(), cause: end.cause.clone() });
            self.remove_child(id);
        } else {
            self.kin.get_or_insert_default().settling.insert((due, id.clone()));
        }
        false
    }

    fn answer_child(&mut self, id: &Text, cx: &mut Context) {
        let can_answer = !self.awaits_parent();
        let kin = self.kin.get_or_insert_default();
        if let Some(child) = kin.children.get_mut(id).filter(|child| can_answer && !child.answered) {
            child.answered = true;
            cx.tell_run(id, kin.news_for(&kin.children[id], &self.id, 0));
        }
    }

    fn pass_on(&mut self, losses: &[Loss], cx: &mut Context) {
        let actor_id = self.actor_id().or(self.inherited_actor()).cloned();
        let depth = self.parent().map_or(0, |parent| parent.inheritance.depth).min(MAX_HOPS - 1) + 1;
        let Some(kin) = &mut self.kin else { return };
        let generations = std::mem::take(&mut kin.generations).checked_add(1);
        if kin.passed_on.actor_id != actor_id || kin.passed_on.losses != losses || kin.passed_on.depth != depth {
            kin.passed_on = Inheritance { actor_id, losses: losses.to_vec(), depth };
            // Attempts that disagree about a parent can close a cycle round news that none in it will call its own.
            let Some(generations) = generations else { return };
            for (id, child) in kin.children.iter().filter(|(_, child)| child.tie == Tie::LifetimeAndAuthority) {
                cx.tell_run(id, kin.news_for(child, &self.id, generations));
            }
        }
    }

    /// Returns when to look again.
    pub fn judge_children(&mut self, losses: &[Loss], cx: &mut Context) -> Time {
        if !self.has_children() {
            self.kin.iter_mut().for_each(|kin| kin.settling.clear());
            return Time::NEVER;
        }
        let (endings, attempts) = (self.endings.len(), self.attempts.len());
        let starts = self.attempts.iter().filter(|attempt| attempt.started).count();
        let footing = Footing { endings, attempts, starts, awaits_parent: self.awaits_parent() };
        let kin = self.kin.get_or_insert_default();
        let mut due = Vec::new();
        if kin.judged_on.replace(footing) != Some(footing) {
            kin.settling.clear();
            due.extend(kin.children.keys().cloned());
        }
        while cx.is_due(kin.next_settled())
            && let Some((_, id)) = kin.settling.pop_first()
        {
            due.push(id);
        }
        due.retain(|id| self.keeps_child(id, cx));
        self.pass_on(losses, cx);
        due.iter().for_each(|id| self.answer_child(id, cx));
        self.kin.get_or_insert_default().next_settled()
    }
}

impl Kin {
    fn next_settled(&self) -> Time {
        self.settling.first().map_or(Time::NEVER, |(due, _)| *due)
    }

    fn news_for(&self, child: &Child, parent: &Text, generations: u16) -> RunNews {
        let inherits = child.tie == Tie::LifetimeAndAuthority;
        let inheritance = if inherits { self.passed_on.clone() } else { Inheritance::default() };
        RunNews::ParentAuthority { parent: parent.clone(), inheritance, complete: child.answered, generations }
    }
}
