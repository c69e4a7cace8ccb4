//! Works out what follows from a run's facts: which grants fall (G2 to G6), and when to look again.

use std::sync::Arc;

use super::authority::falls_at;
use super::changes::What;
use super::context::Context;
use super::grant_list::By;
use super::grants::GrantFacts;
use super::revocations::Closure;
use super::run::Run;
use super::table::Rest;
use super::terms::permits;
use crate::model::{Cause, FindingKind, Grounds, Loss, Reason, Rules, Time, Timer};

/// How much an event may have changed. Grants that are due are always judged.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    Nothing,
    Run,
    /// Also which changes the run matches.
    Watch,
}

#[derive(Clone, Copy)]
enum Basis<'a> {
    Event(&'a Arc<Cause>),
    Loss(&'a Loss),
    Timer(Timer),
}

struct Verdict<'a> {
    due: Time,
    reason: Reason,
    basis: Basis<'a>,
}

impl Run {
    pub fn judge(&mut self, scope: Scope, cx: &mut Context) {
        if scope == Scope::Watch {
            self.watch(None, cx);
        }
        if scope >= Scope::Run || cx.is_due(self.due) {
            self.judge_whole(cx);
        }
        let due = self.grants.due_places(cx.world.clock.reached);
        if !due.is_empty() {
            let losses = self.losses(&cx.world.rules);
            due.into_iter().for_each(|place| self.judge_grant(place, &losses, cx));
        }
        if self.terms.is_some() && !self.grants.is_empty() && !self.inherits() && self.actors().next().is_none() {
            self.report_once(FindingKind::GrantWithoutActor, "no actor is named, so no change to one can reach it", cx);
        }
        match self.rest() {
            Rest::Active if !self.indexed && !self.is_over() => self.judge(Scope::Watch, cx),
            Rest::Active => {}
            Rest::Owing | Rest::Done => self.leave_index(cx),
        }
    }

    fn judge_whole(&mut self, cx: &mut Context) {
        let limit = self.enforce_limits(cx);
        // Before its grants are judged: what it inherited may have been lifted while it was untied.
        self.rejoin_parent(cx);
        let losses = self.losses(&cx.world.rules);
        for place in self.grants.live_places() {
            self.judge_grant(place, &losses, cx);
        }
        self.due = limit
            .min(self.enforce_losses(&losses, cx))
            .min(self.judge_children(&losses, cx))
            .min(self.judge_holds(&losses, cx))
            .min(self.judge_actions(&losses, cx));
        if !self.is_live() {
            self.leave_parent(cx);
        }
    }

    fn judge_grant(&mut self, place: usize, losses: &[Loss], cx: &mut Context) {
        let grant = &self.grants[place];
        let mut grounds = None;
        if grant.standing.is_live() {
            let Verdict { due, reason, basis } = self.verdict(&grant.facts, losses, cx);
            if !cx.is_due(due) {
                return self.grants.change(place, |grant| grant.due = due);
            }
            let lapsed = matches!(reason, Reason::Superseded | Reason::CredentialExpired);
            if grant.facts.credential_ref.is_empty() || (lapsed && self.is_carried_on(place)) {
                return self.close_grant(place, Closure::NothingToRevoke, cx.now(), cx);
            }
            grounds = Some(match basis {
                Basis::Event(cause) => Grounds { reason, cause: cause.clone() },
                Basis::Loss(loss) => loss.grounds(cx),
                Basis::Timer(timer) => cx.timer_grounds(reason, timer, due),
            });
        }
        self.grants.change(place, |grant| {
            let tracked = grant.facts.tracked(&self.id, place);
            if let Some(grounds) = grounds {
                grant.standing.revoke(tracked, grounds, cx);
            }
            grant.due = grant.standing.follow_up(tracked, cx);
        });
    }

    /// G6: another live grant has the same credential.
    fn is_carried_on(&self, place: usize) -> bool {
        let facts = &self.grants[place].facts;
        self.grants.find(By::Reference, &facts.credential_ref).into_iter().any(|other| {
            let grant = &self.grants[other];
            other != place && grant.standing.is_live() && grant.facts.access.provider == facts.access.provider
        })
    }

    /// The first rule to take a live grant. Of those due together, the one considered first names the reason.
    fn verdict<'a>(&'a self, grant: &GrantFacts, losses: &'a [Loss], cx: &mut Context) -> Verdict<'a> {
        let (rules, clock) = (&cx.world.rules, &cx.world.clock);
        let (provider, time, arrival) = (&grant.access.provider, grant.time, grant.arrival);
        let mut first = Verdict { due: Time::NEVER, reason: Reason::Orphaned, basis: Basis::Timer(Timer::OrphanGrace) };
        let mut consider = |due: Time, reason, basis| {
            if due.max(clock.reached) < first.due.max(clock.reached) {
                first = Verdict { due, reason, basis };
            }
        };

        let belonging = self.belonging(grant.attempt, time, arrival, rules);
        if let Some((due, end)) = belonging.end {
            consider(due, end.reason, Basis::Event(&end.cause));
        }
        let named = self.revocation_of_named_authorization(grant);
        let (earlier, later) =
            losses.split_at(losses.partition_point(|loss| named.is_none_or(|by| loss.from <= by.time)));
        for (losses, named) in [(earlier, named), (later, None)] {
            for loss in losses {
                if let Some(due) = loss.takes_at(provider, time, arrival, rules) {
                    consider(self.once_parents_reach(due, cx), loss.reason, Basis::Loss(loss));
                }
            }
            if let Some(cause) = named {
                consider(Time::MIN, Reason::AuthorizationRevoked, Basis::Event(cause));
            }
        }
        for (wait, resumed) in self.waits_around(belonging.attempt, time) {
            if let Some(due) = falls_at(wait.cause.time, resumed, time, arrival.max(wait.cause.arrival), rules) {
                consider(due, Reason::RunWaiting, Basis::Event(&wait.cause));
            }
        }
        if let Some(known) = self.out_of_scope_since(grant, rules) {
            consider(known + rules.settle, Reason::ScopeExceeded, Basis::Timer(Timer::Settle));
        }
        if grant.attempt.map_or(self.attempts.is_empty(), |named| self.attempt(named).is_none()) {
            consider(clock.orphaned_at(time, arrival, rules), Reason::Orphaned, Basis::Timer(Timer::OrphanGrace));
        }
        if let Some(continued) = grant.links.as_ref().and_then(|links| links.continued_at) {
            consider(
                clock.after(continued, rules.renewal_overlap),
                Reason::Superseded,
                Basis::Timer(Timer::RenewalOverlap),
            );
        }
        // One that is reported already expired may have its renewal, with the same reference, right behind it.
        let expired = (grant.expires_at + rules.expiry_leeway).max(arrival + rules.settle);
        consider(expired, Reason::CredentialExpired, Basis::Timer(Timer::ExpiryLeeway));
        first
    }

    /// A3: the earliest revocation of the `authorization_ref` that the grant itself names.
    fn revocation_of_named_authorization(&self, grant: &GrantFacts) -> Option<&Arc<Cause>> {
        let named = grant.authorization_ref()?;
        let revocations = self.hits().iter().map(|hit| &hit.change).filter(|change| {
            matches!(&change.what, What::Authorization { reference, provider }
                if reference == named && provider.as_ref().is_none_or(|only| *only == grant.access.provider))
        });
        revocations.min_by_key(|change| change.time()).map(|change| &change.cause)
    }

    /// G3. If the grant is outside the run's lists, when both it and those lists had arrived.
    fn out_of_scope_since(&self, grant: &GrantFacts, rules: &Rules) -> Option<Time> {
        let within =
            |list: Option<&[_]>, name: Option<&str>| list.zip(name).is_none_or(|(list, name)| permits(list, name));
        let fits = |time| {
            within(self.actions_at(time), grant.access.action.as_deref())
                && within(self.resources_at(time), grant.resource.as_deref())
        };
        let mut just_after =
            self.amendments_after(grant.time).iter().take_while(|each| each.time <= grant.time + rules.clock_skew);
        if fits(grant.time) || just_after.any(|amendment| fits(amendment.time)) {
            return None;
        }
        let started = self.terms.as_ref().and_then(|terms| self.attempt(terms.attempt)).map(|attempt| attempt.arrival);
        let amended = self.amendments_until(grant.time).last().map(|amendment| amendment.arrival);
        [Some(grant.arrival), started, amended].into_iter().max().flatten()
    }
}
