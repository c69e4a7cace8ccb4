//! Replays the source topics themselves, for history from before there was a journal.

use anyhow::Result;
use indicatif::ProgressBar;

use super::Report;
use super::journal::{Period, all_bounds, describe};
use super::merge::{Merge, Strand};
use crate::config::Settings;
use crate::engine::Cluster;
use crate::formats::{Decoded, Decoder, Input};
use crate::kafka::{Admin, Connection, Reader};
use crate::model::{Entry, Finding, Gap, GapKind, Place, Rejection, Time};

/// Kafka's timestamps stand in for arrival. Reading starts at the earliest record whatever the period, since a grant
/// whose run began before it would be taken for an orphan.
pub fn replay_sources(
    connection: &Connection,
    settings: &Settings,
    period: Period,
    progress: ProgressBar,
    report: &mut impl Report,
) -> Result<()> {
    let (admin, reader) = (Admin::new(connection)?, Reader::new(connection, &connection.names.intake_group)?);
    let (mut strands, mut places, mut decoders) = (Vec::new(), Vec::new(), Vec::new());
    for (number, source) in settings.sources.iter().enumerate() {
        let topic = source.topic.as_str();
        decoders.push(Decoder::new(source.clone(), &settings.avro)?);
        for (partition, bounds) in (0..).zip(all_bounds(&admin, topic, describe(&admin, topic)?.partitions)?) {
            let offsets = bounds.earliest..reader.committed_end(topic, partition)?.max(bounds.earliest);
            strands.push(Strand { topic: topic.to_owned(), partition, offsets });
            places.push((number, partition as i32, bounds.earliest > 0));
        }
    }
    progress.set_length(strands.iter().map(|strand| strand.offsets.end - strand.offsets.start).sum());

    let (mut cluster, mut clock) = (Cluster::new(1, &settings.rules), Time::from_micros(0));
    let mut merged = Merge::new(reader, strands, progress)?;
    while let Some(record) = merged.next().filter(|_| !report.is_closed()).transpose()? {
        clock = clock.max(record.timestamp.unwrap_or(clock));
        if period.to.is_some_and(|to| clock > to) {
            break;
        }
        let (source, partition, ref mut is_truncated) = places[record.strand];
        let topic = &settings.sources[source].topic;
        if std::mem::take(is_truncated) {
            cluster.apply(clock, Entry::Gap(Gap { topic: topic.clone(), partition, kind: GapKind::Truncated }), report);
        }
        let place = || Place::Kafka { topic: topic.clone(), partition, offset: record.offset as i64 };
        let headers: Vec<_> = record.headers.iter().map(|(name, value)| (name.as_str(), value.as_slice())).collect();
        let input = Input { value: &record.value, headers: &headers, timestamp: record.timestamp };
        decoders[source].decode_patiently(input, &mut |decoded| match decoded {
            Decoded::Event { event, .. } => cluster.apply(clock, Entry::Event(event), report),
            Decoded::Rejected(cause) => report.rejection(clock, &Rejection { place: place(), cause }),
            Decoded::Finding(finding) => report.finding(clock, &Finding { place: Some(place()), ..*finding }),
            Decoded::Ignored(_) => {}
        })?;
    }
    if let Some(to) = period.to {
        cluster.advance(to, report);
    }
    Ok(())
}
