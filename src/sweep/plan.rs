//! The sweep's judgement: of each run, and of whether the whole can be believed.

use serde::Serialize;

use crate::config::SweepSettings;
use crate::engine::SweptRun;
use crate::formats::redact;
use crate::model::{Entry, Note, Presence, Sweep, SweepNews, Text, Time, Unreported};
use crate::providers::Holding;

/// A credential at a provider.
#[derive(Clone, Debug)]
pub struct Found {
    pub provider: Text,
    pub holding: Holding,
    pub seen_at: Time,
    /// Its creation or, failing that, its first sighting.
    pub exists_since: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Live,
    Gone,
    /// The table has ended it, and a provider still holds something for it.
    Ended,
    /// It is not listed, but the list may be older than it.
    TooNew,
    /// The same, where all that is known of it is a credential with no date.
    AgeUnknown,
    /// The orchestrator has no record of it, live or closed.
    NoRecord,
}

#[derive(Debug)]
pub struct Case {
    pub run_id: Text,
    pub run: Option<SweptRun>,
    pub unreported: Vec<Found>,
    pub verdict: Verdict,
    is_listed: bool,
}

impl Case {
    pub fn new(run_id: Text, run: Option<SweptRun>) -> Self {
        let run = run.filter(|run| run.is_at_work || run.may_recover || run.ended_at.is_some());
        Self { run_id, run, unreported: Vec::new(), verdict: Verdict::TooNew, is_listed: false }
    }

    fn ended_at(&self) -> Option<Time> {
        self.run.as_ref()?.ended_at
    }

    pub fn judge(&mut self, is_listed: bool, quiet_since: Time) {
        let dated = self.unreported.iter().filter_map(|found| found.holding.created_at);
        let last_news = dated.chain(self.run.as_ref().map(|run| run.last_news)).max();
        self.is_listed = is_listed;
        self.verdict = match last_news {
            _ if self.ended_at().is_some() => Verdict::Ended,
            _ if is_listed => Verdict::Live,
            Some(news) if news > quiet_since => Verdict::TooNew,
            None if self.unreported.iter().any(|found| found.exists_since > quiet_since) => Verdict::AgeUnknown,
            _ => Verdict::Gone,
        };
    }

    /// A run whose revocations are all decided can gain by being listed, and has nothing to lose.
    pub fn has_something_at_stake(&self) -> bool {
        self.is_listed || !self.unreported.is_empty() || self.run.as_ref().is_some_and(|run| run.is_at_work)
    }

    /// Whether the credential becomes a grant of the run. A young one may have its report on the way.
    pub fn adopts(&self, found: &Found, quiet_since: Time) -> bool {
        let created = found.holding.created_at;
        match self.verdict {
            Verdict::Gone => true,
            // A run that only the list knows would be ended for its silence if the sweeps stopped.
            Verdict::Live => self.run.is_some() && found.exists_since <= quiet_since,
            // An id that is listed again may belong to a new run, and so may what was issued after the end.
            Verdict::Ended if self.is_listed => {
                created.is_some_and(|at| at <= quiet_since && Some(at) <= self.ended_at())
            }
            Verdict::Ended => created.is_none_or(|at| at <= quiet_since),
            Verdict::TooNew | Verdict::AgeUnknown | Verdict::NoRecord => false,
        }
    }
}

pub struct Plan {
    pub(super) name: Text,
    pub(super) listed_at: Time,
    /// Whatever is later than this is too new for the list to judge.
    pub(super) quiet_since: Time,
    pub(super) cases: Vec<Case>,
    /// Providers that could not be searched.
    pub troubles: Vec<String>,
    /// Why the list or the table could not be read.
    pub failure: Option<String>,
    /// Why a list that was read is not believed.
    pub doubt: Option<String>,
}

impl Plan {
    pub(super) fn new(name: Text) -> Self {
        let (listed_at, quiet_since) = (Time::now(), Time::MIN);
        Self { name, listed_at, quiet_since, cases: Vec::new(), troubles: Vec::new(), failure: None, doubt: None }
    }

    pub(super) fn count(&self, verdict: Verdict) -> usize {
        self.cases.iter().filter(|case| case.verdict == verdict).count()
    }

    pub(super) fn weigh(&mut self, settings: &SweepSettings) {
        // A run that is too new to be judged is missing from the list too, so it cannot vouch for it.
        let (gone, judged) = (self.count(Verdict::Gone), self.count(Verdict::Gone) + self.count(Verdict::Live));
        let (unknown, max_share) = (self.count(Verdict::NoRecord), settings.max_share);
        if gone > settings.always_up_to && gone as f64 / judged as f64 > max_share {
            self.doubt =
                Some(format!("{gone} of {judged} runs are not in the list, which is past `max_share` ({max_share})"));
        } else if unknown > 0 && judged == 0 {
            self.doubt = Some(format!("the orchestrator has no record of any of {unknown} runs; check `namespace`"));
        }
    }

    /// Why it revokes nothing.
    pub fn stopped(&self) -> Option<&str> {
        self.failure.as_deref().or(self.doubt.as_deref())
    }

    pub fn outcome(&self) -> &'static str {
        match (&self.failure, &self.doubt, self.troubles.is_empty()) {
            (Some(_), ..) => "failed",
            (_, Some(_), _) => "stopped",
            (.., false) => "incomplete",
            (.., true) => "done",
        }
    }

    pub(super) fn id(&self) -> Text {
        format!("{}@{:.3}", self.name, self.listed_at).into()
    }

    fn news_of(&self, case: &Case) -> Option<SweepNews> {
        let adopted =
            case.unreported.iter().filter(|found| self.stopped().is_none() && case.adopts(found, self.quiet_since));
        let unreported: Vec<_> = adopted
            .map(|Found { provider, holding, seen_at, .. }| Unreported {
                provider: provider.clone(),
                credential_ref: holding.credential_ref.clone(),
                issued_at: holding.created_at.unwrap_or(*seen_at),
                seen_at: *seen_at,
            })
            .collect();
        let presence = match case.verdict {
            // Even a list that lacks too much is right about the runs that it shows.
            Verdict::Live if case.run.is_some() => Presence::Live,
            Verdict::Gone if self.stopped().is_none() => Presence::Gone { quiet_since: self.quiet_since },
            Verdict::Ended if !unreported.is_empty() => Presence::Ended,
            _ => return None,
        };
        Some(SweepNews::Run { run_id: case.run_id.clone(), presence, unreported })
    }

    pub fn entries<'a>(&'a self, by: &'a str) -> impl Iterator<Item = Entry> + 'a {
        let alarms = self.stopped().into_iter().chain(self.troubles.iter().map(String::as_str));
        let alarms = alarms.map(|why| SweepNews::Stopped { why: Note::new(&redact(why)) });
        let (id, listed_at) = (self.id(), self.listed_at);
        let entry = move |news| {
            Entry::Sweep(Sweep { id: id.clone(), name: self.name.clone(), by: by.into(), listed_at, news }.into())
        };
        alarms.chain(self.cases.iter().filter_map(|case| self.news_of(case))).map(entry)
    }
}

#[cfg(test)]
mod tests {
    use super::Verdict::*;
    use super::*;

    const QUIET_SINCE: i64 = 100;

    fn at(second: i64) -> Time {
        Time::from_millis(second * 1000)
    }

    /// The table's run is its last news and its end. The credential is its date, if it has one, and its first sighting.
    fn case(run: Option<(i64, Option<i64>)>, credential: Option<(Option<i64>, i64)>, is_listed: bool) -> Case {
        let run = run.map(|(news, end)| SweptRun {
            run_id: "r".into(),
            ended_at: end.map(at),
            is_at_work: end.is_none(),
            may_recover: false,
            last_news: at(news),
            credentials: Vec::new(),
        });
        let mut case = Case::new("r".into(), run);
        case.unreported.extend(credential.map(|(created, first_seen)| Found {
            provider: "p".into(),
            holding: Holding {
                run_id: "r".into(),
                credential_ref: "c".into(),
                alias: None,
                created_at: created.map(at),
            },
            seen_at: at(150),
            exists_since: at(created.unwrap_or(first_seen)),
        }));
        case.judge(is_listed, at(QUIET_SINCE));
        case
    }

    #[test]
    fn only_what_is_older_than_the_list_is_judged_by_it() {
        let (old, young, undated, undated_and_old) = ((Some(50), 150), (Some(120), 150), (None, 150), (None, 50));
        let (quiet, busy, ended) = (Some((10, None)), Some((120, None)), Some((10, Some(40))));
        for (run, credential, is_listed, verdict, adopted) in [
            (quiet, old, false, Gone, true),
            (quiet, undated, false, Gone, true),
            (quiet, young, false, TooNew, false),
            (busy, old, false, TooNew, false),
            (None, old, false, Gone, true),
            (None, young, false, TooNew, false),
            (None, undated, false, AgeUnknown, false),
            (None, undated_and_old, false, Gone, true),
            (quiet, old, true, Live, true),
            (quiet, young, true, Live, false),
            (None, old, true, Live, false),
            (ended, old, false, Ended, true),
            (ended, young, false, Ended, false),
            (ended, old, true, Ended, false),
            (ended, (Some(30), 150), true, Ended, true),
            (ended, undated, true, Ended, false),
        ] {
            let case = case(run, Some(credential), is_listed);
            let got = (case.verdict, case.adopts(&case.unreported[0], at(QUIET_SINCE)));
            assert_eq!(got, (verdict, adopted), "{run:?} {credential:?} listed: {is_listed}");
        }
    }

    #[test]
    fn busy_runs_do_not_vouch_for_a_list_that_lacks_them() {
        let mut plan = Plan::new("s".into());
        plan.cases.extend((0..10).map(|n| case(Some((if n < 8 { 120 } else { 10 }, None)), None, false)));
        plan.weigh(&SweepSettings::default());
        assert!(plan.stopped().unwrap().starts_with("2 of 2 runs"));
    }

    #[test]
    fn past_its_share_a_sweep_journals_only_the_alarm_and_signs_of_life() {
        for (live, gone, always_up_to, goes_ahead) in
            [(3, 1, 0, true), (2, 1, 0, false), (0, 2, 2, true), (0, 3, 2, false)]
        {
            let mut plan = Plan { quiet_since: at(QUIET_SINCE), ..Plan::new("s".into()) };
            plan.cases.extend((0..live + gone).map(|n| case(Some((10, None)), Some((Some(50), 150)), n < live)));
            plan.cases.push(case(Some((10, Some(40))), Some((Some(50), 150)), false));
            plan.weigh(&SweepSettings { always_up_to, ..SweepSettings::default() });
            let sweeps: Vec<_> = plan
                .entries("me")
                .filter_map(|entry| if let Entry::Sweep(sweep) = entry { Some(*sweep) } else { None })
                .collect();
            let events: usize = sweeps.iter().map(|sweep| sweep.missing_events().len()).sum();
            let expected = if goes_ahead { (live + gone + 1, live + 2 * gone + 1) } else { (live + 1, 0) };
            assert_eq!((sweeps.len(), events), expected, "{live} live, {gone} gone");
            assert_eq!(plan.stopped().is_none(), goes_ahead);
        }
    }
}
