//! Random histories of runs, grants and identity changes, and when each of their events reaches Kafka.

pub mod model;

use fastrand::Rng;
use runbound::model::{Rules, Span};

/// Facts are this many seconds apart, which is more than `clock_skew`, so that their order is never in doubt.
const SPACING: u32 = 3;
pub const MAX_DELAY: f64 = 15.0;
const HEARTBEAT_TIMEOUT: u32 = 25;
const HEARTBEAT_INTERVAL: usize = 5;
/// Every timer has fired this long after the last event. The longest chain is a silence and then a family's linger.
pub const AFTERMATH: f64 = 72.0;

pub fn rules() -> Rules {
    Rules { orphan_grace: Span::seconds(35), family_linger: Span::seconds(35), ..Rules::default() }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Terms {
    pub actor: Option<u8>,
    /// A parent that it is not detached from.
    pub parent: Option<usize>,
    detached_from: Option<usize>,
    pub deadline: Option<u32>,
    beats: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Fact {
    Start {
        run: usize,
        attempt: u32,
        terms: Terms,
    },
    End {
        run: usize,
        attempt: Option<u32>,
    },
    /// Its heartbeats stop or its deadline passes. No event says so.
    Timeout {
        run: usize,
    },
    Wait {
        run: usize,
        attempt: u32,
    },
    Resume {
        run: usize,
        attempt: u32,
    },
    Reauthorize {
        run: usize,
    },
    Grant {
        run: usize,
        attempt: u32,
        names_attempt: bool,
        provider: u8,
        family: Option<u32>,
    },
    /// A family, named after its time, with its first holder.
    Register {
        run: usize,
        provider: u8,
    },
    Request {
        run: usize,
        provider: u8,
        actor: u8,
    },
    RoleChange {
        actor: u8,
    },
    Withdrawal {
        actor: u8,
        provider: u8,
    },
    Disable {
        actor: u8,
    },
    Enable {
        actor: u8,
    },
    OpenIncident {
        provider: u8,
    },
    CloseIncident {
        provider: u8,
    },
}

fn field(name: &str, prefix: &str, value: Option<impl ToString>) -> String {
    value.map_or(String::new(), |value| format!(" {name}={prefix}{}", value.to_string()))
}

impl Fact {
    /// Whether it can justify a grant, and so must reach Kafka within `settle` of any that rests on it.
    pub fn permits(self) -> bool {
        use Fact::*;
        matches!(
            self,
            Start { attempt: 2.., .. } | Resume { .. } | Reauthorize { .. } | Enable { .. } | CloseIncident { .. }
        )
    }

    fn needs_permits(self) -> bool {
        use Fact::*;
        matches!(self, Grant { .. } | Register { .. } | Start { terms: Terms { parent: Some(_), .. }, .. })
    }

    fn line(self, time: u32) -> Option<String> {
        Some(match self {
            Self::Start { run, attempt, terms } => [
                format!("run.started r{run} attempt={attempt}"),
                field("actor_id", "u", terms.actor),
                field("parent_run_id", "r", terms.parent.or(terms.detached_from)),
                field("detached", "", terms.detached_from.map(|_| true)),
                field("task_expires_at", "", terms.deadline),
                field("heartbeat_timeout_seconds", "", terms.beats.then_some(HEARTBEAT_TIMEOUT)),
            ]
            .concat(),
            Self::End { run, attempt } => format!("run.failed r{run}{}", field("attempt", "", attempt)),
            Self::Timeout { .. } => return None,
            Self::Wait { run, attempt } => format!("run.waiting r{run} attempt={attempt}"),
            Self::Resume { run, attempt } => format!("run.resumed r{run} attempt={attempt}"),
            Self::Reauthorize { run } => format!("run.reauthorized r{run}"),
            Self::Grant { run, attempt, names_attempt, provider, family } => {
                let (attempt, family) =
                    (field("attempt", "", names_attempt.then_some(attempt)), field("family", "f", family));
                format!("grant.issued r{run} g{time} provider=p{provider}{attempt}{family}")
            }
            Self::Register { run, provider } => {
                format!("family.registered f{time} f{time} false provider=p{provider} run_id=r{run}")
            }
            Self::Request { run, provider, actor } => {
                format!("access.requested r{run} q{time} provider=p{provider} actor_id=u{actor}")
            }
            Self::RoleChange { actor } => format!("role.changed u{actor}"),
            Self::Withdrawal { actor, provider } => format!("consent.withdrawn u{actor} provider=p{provider}"),
            Self::Disable { actor } => format!("actor.disabled u{actor}"),
            Self::Enable { actor } => format!("actor.enabled u{actor}"),
            Self::OpenIncident { provider } => format!("incident.opened i{provider} provider=p{provider}"),
            Self::CloseIncident { provider } => format!("incident.closed i{provider}"),
        })
    }
}

#[derive(Clone, Copy)]
struct Cast {
    terms: Terms,
    attempt: u32,
    /// It has no timer of its own and holds no family, so it may wait and be retried.
    is_plain: bool,
}

pub struct Story {
    /// Each with its second.
    pub facts: Vec<(u32, Fact)>,
    runs: Vec<Cast>,
    /// What is likely to be lifted soon.
    blocks: Vec<Fact>,
}

/// One copy of an event.
pub struct Delivery {
    pub line: String,
    pub time: f64,
    pub sent: f64,
    /// Its place among the facts. A heartbeat has none.
    pub fact: Option<usize>,
}

impl Story {
    pub fn new(rng: &mut Rng, length: usize) -> Self {
        let mut story = Self { facts: Vec::new(), runs: Vec::new(), blocks: Vec::new() };
        while story.facts.len() < length {
            story.extend(rng);
        }
        story
    }

    fn now(&self) -> u32 {
        SPACING * self.facts.len() as u32
    }

    fn tell(&mut self, fact: Fact) {
        self.facts.push((self.now(), fact));
    }

    fn start(&mut self, rng: &mut Rng) {
        let (run, mut terms) = (self.runs.len(), Terms { actor: Some(rng.u8(..3)), ..Terms::default() });
        match rng.u8(..8) {
            0..4 if run > 0 => {
                terms.parent = Some(rng.usize(run.saturating_sub(2)..run));
                terms.actor = terms.actor.filter(|_| rng.u8(..4) == 0);
            }
            4 if run > 0 => terms.detached_from = Some(rng.usize(..run)),
            5 => terms.deadline = Some(self.now() + 10),
            6 => terms.beats = true,
            _ => {}
        }
        self.runs.push(Cast { terms, attempt: 1, is_plain: terms.deadline.is_none() && !terms.beats });
        self.tell(Fact::Start { run, attempt: 1, terms });
        if terms.deadline.is_some() {
            self.tell(Fact::Timeout { run });
        }
    }

    fn grant(&mut self, run: usize, provider: u8, family: Option<u32>, rng: &mut Rng) {
        let attempt = self.runs.get(run).map_or(1, |cast| cast.attempt);
        self.tell(Fact::Grant { run, attempt, names_attempt: rng.bool(), provider, family });
    }

    fn block(&mut self, block: Fact, lifts: impl IntoIterator<Item = Fact>) {
        self.tell(block);
        self.blocks.extend(lifts);
    }

    fn extend(&mut self, rng: &mut Rng) {
        if self.runs.len() < 3 || rng.u8(..10) == 0 {
            return self.start(rng);
        }
        let (run, provider) = (rng.usize(..self.runs.len()), rng.u8(..2));
        let Cast { terms, attempt, is_plain } = self.runs[run];
        if !self.blocks.is_empty() && rng.u8(..3) == 0 {
            let lift = self.blocks.remove(0);
            self.tell(lift);
            return self.grant(run, provider, None, rng);
        }
        let actor = terms.actor.unwrap_or(rng.u8(..3));
        let reauthorize = terms.actor.map(|_| Fact::Reauthorize { run });
        match rng.u8(..32) {
            0 => self.tell(Fact::End { run, attempt: None }),
            1 => self.tell(Fact::End { run, attempt: Some(attempt) }),
            2 | 3 if is_plain => {
                if rng.bool() {
                    self.tell(Fact::End { run, attempt: Some(attempt) });
                }
                self.runs[run].attempt += 1;
                self.tell(Fact::Start { run, attempt: attempt + 1, terms });
            }
            4 if is_plain => self.block(Fact::Wait { run, attempt }, [Fact::Resume { run, attempt }]),
            2..=4 if terms.beats => self.tell(Fact::Timeout { run }),
            5 | 6 => self.block(Fact::RoleChange { actor }, reauthorize),
            7 => self.block(Fact::Withdrawal { actor, provider }, reauthorize),
            8 => self.block(Fact::Disable { actor }, [Fact::Enable { actor }].into_iter().chain(reauthorize)),
            9 => self.block(Fact::OpenIncident { provider }, [Fact::CloseIncident { provider }]),
            10 | 11 => {
                let (family, second) = (self.now(), rng.usize(..self.runs.len()));
                (self.runs[run].is_plain, self.runs[second].is_plain) = (false, false);
                self.tell(Fact::Register { run, provider });
                self.grant(second, provider, Some(family), rng);
            }
            12 => self.grant(1000 + run, provider, None, rng),
            13..=20 => self.tell(Fact::Request { run, provider, actor }),
            _ => self.grant(run, provider, None, rng),
        }
    }

    /// When the last event that is not a heartbeat is sent, if nothing holds it up.
    pub fn end(&self) -> f64 {
        f64::from(self.now()) + MAX_DELAY
    }

    /// Every event once or more, each copy with its own delay, in order of sending. Heartbeats go on to `until`, and
    /// `held_up` gives the time at which Kafka takes what is sent at another.
    pub fn deliveries(&self, rng: &mut Rng, until: f64, held_up: impl Fn(f64) -> f64) -> Vec<Delivery> {
        let (mut deliveries, mut all_permitted) = (Vec::new(), 0.0_f64);
        for (place, &(second, fact)) in self.facts.iter().enumerate() {
            let (Some(line), time) = (fact.line(second), f64::from(second)) else { continue };
            let earliest = if fact.needs_permits() { all_permitted - 1.0 } else { 0.0 };
            let mut first = f64::MAX;
            for _ in 0..[1, 1, 1, 2, 3][rng.usize(..5)] {
                let delay = rng.f64() * if rng.bool() { MAX_DELAY } else { 0.2 };
                let sent = held_up(time + delay).max(earliest);
                first = first.min(sent);
                deliveries.push(Delivery { line: line.clone(), time, sent, fact: Some(place) });
            }
            if fact.permits() {
                all_permitted = all_permitted.max(first);
            }
            if let Fact::Start { run, terms: Terms { beats: true, .. }, .. } = fact {
                let dies = self.facts.iter().find(|(_, fact)| matches!(fact, Fact::Timeout { run: it } if *it == run));
                for time in (second..dies.map_or(until as u32, |(time, _)| *time)).step_by(HEARTBEAT_INTERVAL) {
                    let (line, time) = (format!("run.heartbeat r{run}"), f64::from(time));
                    deliveries.push(Delivery { line, time, sent: held_up(time), fact: None });
                }
            }
        }
        deliveries.sort_by(|one, other| one.sent.total_cmp(&other.sent));
        deliveries
    }
}
