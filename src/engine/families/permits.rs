//! Rules F1 and F3: one permit at a time to use or rotate a family's credential.

use serde::{Deserialize, Serialize};

use super::Family;
use crate::engine::context::{Context, World};
use crate::engine::limits::MAX_REMEMBERED_RENEWALS;
use crate::model::{Answer, PermitAnswer, Reason, Request, RequestKey, Return, RunNews, Text, Time, Timer};

#[derive(Clone, Serialize, Deserialize)]
pub struct Permit {
    run_id: Text,
    request_id: Text,
    worker_id: Option<Text>,
    expires: Time,
    /// The one asking that was told of it. `None` once there have been several.
    told: Option<RequestKey>,
    lapse_reported: bool,
}

impl Family {
    pub(super) fn permit_of(&self, request_id: &Text) -> Option<&Permit> {
        self.permit.as_ref().filter(|permit| permit.request_id == request_id)
    }

    /// Step 8 of the gate.
    pub(super) fn answer(&mut self, request: &Request, cx: &Context) -> PermitAnswer {
        let (World { rules, clock, .. }, asked, now) = (cx.world, &request.asked, cx.now());
        let refusal = |answer, current| PermitAnswer { answer, expires: Time::NEVER, current };
        if clock.is_stale(now, rules) {
            return refusal(Answer::StaleView, None);
        }
        let usable = self.current().filter(|(_, reference, lineage)| {
            reference.standing.is_live()
                && lineage.provider == asked.provider
                && self.hits.iter().all(|hit| lineage.falls_to(hit, rules).is_none())
        });
        let Some((registration, reference, _)) = usable else { return refusal(Answer::UnknownFamily, None) };
        let (rotates, current) = (registration.rotates, Some((self.version, reference.credential_ref.clone())));
        if asked.family_version != Some(self.version) {
            return refusal(Answer::StaleVersion, current);
        }
        let expires = match &mut self.permit {
            Some(held) if now < held.expires => {
                if (&held.run_id, &held.request_id, &held.worker_id)
                    != (&asked.run_id, &asked.request_id, &asked.worker_id)
                {
                    return refusal(Answer::RenewalInProgress, None);
                }
                held.told = None;
                held.expires
            }
            Some(_) if rotates => return refusal(Answer::RotationUnknown, None),
            free => {
                let permit = Permit {
                    run_id: asked.run_id.clone(),
                    request_id: asked.request_id.clone(),
                    worker_id: asked.worker_id.clone(),
                    expires: now + rules.permit_ttl,
                    told: Some(request.key),
                    lapse_reported: false,
                };
                free.insert(permit).expires
            }
        };
        self.holders.expect(asked.run_id.clone(), request.arrival);
        PermitAnswer { answer: Answer::Allowed, expires, current }
    }

    pub(super) fn take_return(&mut self, request_id: Text, by: Return, cx: &mut Context) {
        let Some(permit) = self.permit_of(&request_id) else { return };
        let frees = match by {
            // A retry may hold a new permit under the same id, and a repeat of the old failure must not free that.
            Return::RenewalFailed(time) => {
                let failure = (request_id, time);
                let is_news = !self.failures.contains(&failure);
                if is_news {
                    self.failures.truncate(MAX_REMEMBERED_RENEWALS - 1);
                    self.failures.push_front(failure);
                }
                is_news
            }
            Return::GrantIssued => self.registration.as_ref().is_some_and(|registration| !registration.rotates),
            Return::Undelivered(key) => permit.told == Some(key),
        };
        if frees {
            self.free_permit(cx);
        }
    }

    pub(super) fn free_permit(&mut self, cx: &mut Context) {
        if let Some(permit) = self.permit.take() {
            cx.tell_run(&permit.run_id, RunNews::PermitReported { request_id: permit.request_id });
        }
    }

    pub(super) fn judge_permit(&mut self, cx: &mut Context) {
        let Some((registration, _, lineage)) = self.current().filter(|_| self.revoked.is_none()) else { return };
        let (rotates, provider) = (registration.rotates, lineage.provider.clone());
        let Some(permit) = self.permit.as_mut().filter(|permit| rotates && !permit.lapse_reported) else { return };
        // A failure is reported to the run's shard first.
        let due = cx.once_all_shards_reach(permit.expires);
        if !cx.is_due(due) {
            self.due = self.due.min(due);
            return;
        }
        permit.lapse_reported = true;
        let cause = cx.timer_grounds(Reason::RotationUnknown, Timer::PermitTtl, permit.expires).cause;
        let (family, request_id) = (self.name.clone(), permit.request_id.clone());
        cx.tell_run(&permit.run_id, RunNews::PermitLapsed { family, provider, request_id, cause });
    }
}
