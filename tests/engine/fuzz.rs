//! Damaged journal records, checkpoints and JSON give an error or an outcome, and never a panic or a loop.

use fastrand::Rng;
use runbound::engine::{Driver, Snapshot};
use runbound::formats::Decoded;
use runbound::model::{Entry, Record, Role, Rules};
use runbound::store::{Checkpoint, Manifest, decode_versioned, encode_versioned};
use serde_json::json;
use strum::VariantArray;

use crate::notation::{at, decode, event};
use crate::properties::any_event;
use crate::rig::{Outbox, Rig, record, restored, saved};
use crate::{seeds, timelines};

const FRAGMENTS: [&[u8]; 9] = [
    b"\"",
    b"{",
    b"[",
    b"\\ud800",
    b"null",
    b"1e999",
    b"\xff\xff\xff\xff\x0f",
    b"\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01",
    b"\0",
];

fn damaged(bytes: &[u8], rng: &mut Rng) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for _ in 0..rng.u8(1..3) {
        let place = rng.usize(..=bytes.len());
        let next = bytes.len().min(place + 1);
        match rng.u8(..6) {
            0 => bytes.truncate(place),
            1 => drop(bytes.drain(place..next)),
            2 => drop(bytes.splice(place..next, rng.choice(FRAGMENTS).unwrap().iter().copied())),
            3 => bytes.extend_from_within(place..),
            _ => bytes[place..next].iter_mut().for_each(|byte| *byte ^= 1 << rng.u8(..8)),
        }
    }
    bytes
}

fn played() -> Vec<Rig> {
    timelines::all().iter().map(|timeline| timeline.play(2, false).0).collect()
}

#[test]
fn a_journal_with_damaged_records_stops_its_shard_or_leaves_it_sound() {
    let (rigs, mut read, mut refused) = (played(), 0, 0);
    seeds::for_each(400, |rng| {
        let (shard, rig) = (rng.u32(..2), rng.choice(&rigs).unwrap());
        let (mut driver, mut out) = (Driver::new(shard, 2, Rules::default()), Outbox::default());
        for (offset, whole) in (0..).zip(&rig.journal[shard as usize]) {
            let is_tick = matches!(Record::open(whole).unwrap().next(), Some(Ok((_, Entry::Advance(_)))));
            let bytes = if is_tick { whole.clone() } else { damaged(whole, rng) };
            if driver.apply_record(offset, &bytes, &mut out).is_ok() {
                read += u32::from(!is_tick);
            } else {
                refused += 1;
                driver.apply_record(offset, whole, &mut out).unwrap();
            }
        }
        assert!(out.mail.iter().all(|(to, ..)| *to < 2));
        assert!(saved(&restored(&saved(&driver))) == saved(&driver));
    });
    println!("{read} damaged records were read, and {refused} refused");
}

#[test]
fn a_damaged_checkpoint_is_refused_and_its_decoder_copes_without_that_check() {
    let rigs = played();
    seeds::for_each(400, |rng| {
        let driver = &rng.choice(&rigs).unwrap().shards[rng.usize(..2)];
        let Checkpoint { manifest, bytes } = Checkpoint::of(&driver.snapshot(), 1, 0).unwrap();
        let pages = damaged(&bytes, rng);
        assert_eq!(pages == bytes, Checkpoint::verified(manifest.clone(), pages).is_ok());

        if let Ok(other) = decode_versioned::<Manifest>(&damaged(&encode_versioned(&manifest), rng)) {
            let claims = |it: &Manifest| (it.next_offset, it.running_hash, it.digest);
            let is_true = claims(&other) == claims(&manifest);
            assert_eq!(is_true, Checkpoint::verified(other, bytes).and_then(Checkpoint::open).is_ok());
        }
        let whole = saved(driver);
        for _ in 0..10 {
            if let Ok(snapshot) = postcard::from_bytes::<Snapshot>(&damaged(&whole, rng)) {
                assert_eq!(snapshot.next_offset(), Driver::from(snapshot).next_offset());
            }
        }
    });
}

#[test]
fn damaged_json_has_an_outcome_and_any_event_in_it_survives_the_journal_and_the_engine() {
    seeds::for_each(100, |rng| {
        let mut rig = Rig::new(1);
        for second in (0..30).map(f64::from) {
            let flat = event(&any_event(rng, second), at(second));
            let structured = json!({"specversion": "1.0", "id": "e", "type": flat["type"], "data": flat});
            let json = rng.choice([json!([flat, structured]), flat, structured]).unwrap();
            let decoded = decode(&damaged(json.to_string().as_bytes(), rng), Role::VARIANTS);
            assert!(decoded.iter().any(|outcome| !matches!(outcome, Decoded::Finding(_))));
            rig.advance(at(second));
            for outcome in decoded {
                let Decoded::Event { event, .. } = outcome else { continue };
                let entry = Entry::Event(event);
                rig.apply(&entry);
                assert_eq!(Record::open(&record(rig.now, None, &entry)).unwrap().next(), Some(Ok((None, entry))));
            }
        }
    });
}
