//! Repeats in the journal, and records that this build does not know.

use runbound::engine::{Driver, ENGINE_VERSION};
use runbound::model::{Entry, JOURNAL_VERSION, Origin, Rules, Stream, UnreadableRecord};

use crate::notation::{at, entries};
use crate::rig::{Outbox, record, restored, saved};

fn fresh() -> Driver {
    Driver::new(0, 1, Rules::default())
}

/// Whether a request with this origin is answered.
fn takes(driver: &mut Driver, origin: Option<(Stream, u64, u32)>) -> bool {
    let (request, mut out) = (entries("access.requested r q", at(0.0)).remove(0).unwrap(), Outbox::default());
    let origin = origin.map(|(stream, offset, index)| Origin { stream, offset, index });
    driver.apply_record(driver.next_offset(), &record(at(0.0), origin, &request), &mut out).unwrap();
    !out.published.is_empty()
}

#[test]
fn an_entry_at_or_below_its_streams_high_water_mark_is_dropped_also_after_a_restore() {
    let source = |topic_id, partition| Stream::Source { topic_id, partition };
    let mut driver = fresh();
    for (origin, is_news) in [
        (Some((source(1, 0), 0, 0)), true),
        (Some((source(1, 0), 0, 0)), false),
        (Some((source(1, 0), 7, 0)), true),
        (Some((source(1, 0), 7, 1)), true),
        (Some((source(1, 0), 5, 9)), false),
        (Some((source(1, 0), 7, 1)), false),
        (Some((source(1, 1), 5, 0)), true),
        (Some((source(2, 0), 5, 0)), true),
        (Some((Stream::Shard(0), 5, 0)), true),
        (Some((Stream::Shard(0), 5, 0)), false),
        (None, true),
        (None, true),
    ] {
        assert_eq!(takes(&mut driver, origin), is_news, "{origin:?}");
        driver = restored(&saved(&driver));
    }
}

#[test]
fn a_shard_stops_at_what_a_later_release_wrote() {
    let known = record(at(0.0), None, &Entry::EngineVersion(ENGINE_VERSION));
    let later_format = [&[JOURNAL_VERSION + 1], &known[1..]].concat();
    let later_entry = [&known[..], &[0, 127]].concat();
    let later_engine = record(at(0.0), None, &Entry::EngineVersion(ENGINE_VERSION + 1));
    for (bytes, outcome) in [
        (known, Ok(1)),
        (later_format, Err(UnreadableRecord::Version(JOURNAL_VERSION + 1))),
        (later_entry, Err(UnreadableRecord::Entry)),
        (later_engine, Err(UnreadableRecord::Engine(ENGINE_VERSION + 1))),
    ] {
        assert_eq!(fresh().apply_record(0, &bytes, &mut Outbox::default()), outcome);
    }
}

#[test]
fn the_running_hash_tells_apart_journals_that_end_alike() {
    let hash = |seconds: [f64; 2]| {
        let mut driver = fresh();
        for (offset, time) in (0..).zip(seconds.map(at)) {
            driver.apply_record(offset, &record(time, None, &Entry::Advance(time)), &mut Outbox::default()).unwrap();
            driver = restored(&saved(&driver));
        }
        driver.running_hash()
    };
    assert_eq!(hash([1.0, 3.0]), hash([1.0, 3.0]));
    assert_ne!(hash([1.0, 3.0]), hash([2.0, 3.0]));
}
