//! What a shard knows about time: how far its sources have been read, and when it could not see them.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

use crate::model::{MAX_HOPS, Mark, Position, Reach, Rules, Span, Time, TopicId};

const MAX_BLIND_STRETCHES: usize = 4096;
/// Far above what Kafka can hold. It keeps a damaged mark from asking for gigabytes.
const MAX_PARTITIONS: u32 = 1 << 18;

#[derive(Clone, Serialize, Deserialize)]
pub struct Clock {
    /// The latest arrival.
    pub now: Time,
    /// Every source has been read this far.
    pub watermark: Time,
    /// Timers have fired up to here. It trails the watermark only while they fire, so that they act in order.
    pub reached: Time,
    pub position: Position,
    /// Counts the entries of the record at `position`.
    pub entry: u32,
    sources: BTreeMap<TopicId, Source>,
    source_missing: bool,
    blind: VecDeque<(Time, Time)>,
    /// What each other shard last reported.
    peers: BTreeMap<u32, Reach>,
    pub gap_open: bool,
    pub gap_acknowledged: Time,
    /// When runbound first started, if its sources no longer had their beginning then.
    pub history_from: Time,
}

#[derive(Clone, Serialize, Deserialize)]
struct Source {
    last_named: Time,
    marks: Vec<Time>,
}

impl Clock {
    pub fn new(shard: u32, shards: u32) -> Self {
        Self {
            now: Time::MIN,
            watermark: Time::MIN,
            reached: Time::MIN,
            position: Position { partition: shard, offset: 0 },
            entry: 0,
            sources: BTreeMap::new(),
            source_missing: false,
            blind: VecDeque::new(),
            peers: (0..shards)
                .filter(|peer| *peer != shard)
                .map(|peer| (peer, [Time::MIN; MAX_HOPS as usize]))
                .collect(),
            gap_open: false,
            gap_acknowledged: Time::MIN,
            history_from: Time::MIN,
        }
    }

    /// Moves the watermark to the oldest mark. A partition that has none holds it.
    pub fn mark(&mut self, mark: &Mark, rules: &Rules) {
        for marked in &mark.sources {
            let source = self.sources.entry(marked.topic_id).or_insert(Source { last_named: mark.time, marks: vec![] });
            source.last_named = source.last_named.max(mark.time);
            source.marks.resize(source.marks.len().max(marked.partitions.min(MAX_PARTITIONS) as usize), Time::MIN);
            for partition in &marked.read {
                if let Some(time) = source.marks.get_mut(*partition as usize) {
                    *time = mark.time.max(*time);
                }
            }
        }
        // A topic that no instance names any more has been deleted, or dropped from the settings.
        self.sources.retain(|_, source| mark.time - source.last_named <= rules.max_staleness);
        self.source_missing = mark.incomplete;

        let oldest = self.sources.values().flat_map(|source| &source.marks).min().copied().unwrap_or(Time::MIN);
        if oldest - self.watermark > rules.max_staleness {
            if self.blind.len() == MAX_BLIND_STRETCHES {
                self.blind.pop_front();
            }
            self.blind.push_back((self.watermark, oldest));
        }
        self.watermark = self.watermark.max(oldest);
    }

    /// When `span` will have passed since `start`, leaving out blind time.
    pub fn after(&self, start: Time, span: Span) -> Time {
        let mut due = start + span;
        let first = self.blind.partition_point(|(_, to)| *to <= start);
        for &(from, to) in self.blind.range(first..) {
            if from >= due {
                break;
            }
            due = due + (to - from.max(start));
        }
        due
    }

    /// When something reported at `arrival` is an orphan. Its run's start may be among records that were never read.
    pub fn orphaned_at(&self, time: Time, arrival: Time, rules: &Rules) -> Time {
        if self.gap_open || time < self.history_from {
            return Time::NEVER;
        }
        self.after(arrival.max(self.gap_acknowledged), rules.orphan_grace)
    }

    pub fn is_due(&self, due: Time) -> bool {
        due <= self.reached
    }

    pub fn hear(&mut self, peer: u32, reach: Reach) {
        self.peers.entry(peer).and_modify(|heard| *heard = reach);
    }

    /// A shard that `relays` nothing from parents to children has nobody to wait for.
    pub fn reach(&self, relays: bool) -> Reach {
        std::array::from_fn(|hops| if relays && hops > 0 { self.horizon(hops as u8) } else { self.watermark })
    }

    pub fn peers(&self) -> impl Iterator<Item = u32> {
        self.peers.keys().copied()
    }

    /// All news from before this time that takes `hops` to get here has been read.
    pub fn horizon(&self, hops: u8) -> Time {
        let level = usize::from(hops.clamp(1, MAX_HOPS) - 1);
        self.peers.values().map(|reach| reach[level]).fold(self.watermark, Time::min)
    }

    pub fn is_stale(&self, now: Time, rules: &Rules) -> bool {
        self.gap_open || self.source_missing || now - self.watermark > rules.max_staleness
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::MarkedSource;

    fn at(seconds: i64) -> Time {
        Time::from_millis(seconds * 1000)
    }

    /// Each source is its id, its number of partitions and those read. Returns the watermark.
    fn mark(clock: &mut Clock, second: i64, sources: &[(TopicId, u32, &[u32])]) -> Time {
        let source =
            |&(topic_id, partitions, read): &(_, _, &[_])| MarkedSource { topic_id, partitions, read: read.into() };
        let sources = sources.iter().map(source).collect();
        clock.mark(&Mark { time: at(second), sources, incomplete: false }, &Rules::default());
        clock.watermark
    }

    #[test]
    fn the_watermark_is_the_oldest_mark_and_never_goes_back() {
        let clock = &mut Clock::new(0, 1);
        assert_eq!(mark(clock, 1, &[(1, 2, &[0]), (2, 1, &[0])]), Time::MIN);
        assert_eq!(mark(clock, 2, &[(1, 2, &[1]), (2, 1, &[])]), at(1));
        assert_eq!(mark(clock, 5, &[(1, 2, &[0]), (2, 1, &[0])]), at(2));
        assert_eq!(mark(clock, 0, &[(1, 2, &[0, 1]), (2, 1, &[0])]), at(2));
        assert_eq!(mark(clock, 6, &[(1, 2, &[1]), (2, 1, &[])]), at(5));
    }

    #[test]
    fn a_new_partition_holds_the_watermark_though_an_instance_has_not_seen_it() {
        let clock = &mut Clock::new(0, 1);
        assert_eq!(mark(clock, 1, &[(1, 1, &[0])]), at(1));
        assert_eq!(mark(clock, 2, &[(1, 2, &[0])]), at(1));
        assert_eq!(mark(clock, 3, &[(1, 1, &[0])]), at(1));
        assert_eq!(mark(clock, 4, &[(1, 2, &[1])]), at(3));
    }

    #[test]
    fn a_topic_that_is_no_longer_named_stops_holding_it() {
        let clock = &mut Clock::new(0, 1);
        mark(clock, 0, &[(1, 1, &[0]), (2, 1, &[0])]);
        assert_eq!(mark(clock, 10, &[(1, 1, &[0])]), at(0));
        assert_eq!([10, 11].map(|now| clock.is_stale(at(now), &Rules::default())), [false, true]);
        assert_eq!(mark(clock, 11, &[(1, 1, &[0])]), at(11));
    }

    #[test]
    fn only_steps_longer_than_max_staleness_are_left_out_of_a_span() {
        let clock = &mut Clock::new(0, 1);
        for second in [0, 10, 110, 115, 215] {
            mark(clock, second, &[(1, 1, &[0])]);
        }
        for (start, span, due) in [(0, 10, 10), (0, 11, 111), (0, 16, 216), (50, 3, 113), (110, 5, 115), (-40, 5, 5)] {
            assert_eq!(clock.after(at(start), Span::seconds(span)), at(due), "{span} s from {start}");
        }
    }
}
