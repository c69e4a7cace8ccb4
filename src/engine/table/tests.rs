use super::*;

const ROW_BYTES: usize = 1000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Note {
    id: Text,
    text: String,
}

impl Row for Note {
    fn id(&self) -> &Text {
        &self.id
    }

    fn keys(&self) -> Keys {
        Keys::from([Key::actor(&self.text)])
    }

    fn is_bulky(&self) -> bool {
        self.text == "bulky"
    }
}

fn at(seconds: i64) -> Time {
    Time::from_millis(seconds * 1000)
}

fn empty() -> Table<Note> {
    Rows::default().into()
}

fn put(table: &mut Table<Note>, id: &str, text: &str, rest: Rest, now: Time) -> u32 {
    let slot = table.find(id).unwrap_or_else(|| table.insert(Note { id: id.into(), text: String::new() }));
    table.open(slot).0.text = text.into();
    table.file(slot, rest, Time::NEVER, now, false);
    slot
}

/// Enough finished rows to seal several pages.
fn fill(table: &mut Table<Note>, prefix: &str, now: Time) {
    for number in 0..100 {
        put(table, &format!("{prefix}{number}"), &prefix.repeat(ROW_BYTES), Rest::Done, now);
    }
}

fn text(table: &Table<Note>, id: &str) -> Option<String> {
    Some(table.read(table.find(id)?)?.text.clone())
}

fn is_packed(table: &Table<Note>, slot: u32) -> bool {
    matches!(table.rows.slots[slot as usize].content, Content::Packed(..))
}

fn encoded(table: &Table<Note>) -> Vec<u8> {
    postcard::to_vec(&table.snapshot()).unwrap()
}

#[test]
fn finished_rows_are_compressed_and_can_be_read_and_brought_back() {
    let mut table = empty();
    fill(&mut table, "a", at(0));
    assert!(encoded(&table).len() < 100 * ROW_BYTES / 4);
    assert!((0..100).all(|number| text(&table, &format!("a{number}")) == Some("a".repeat(ROW_BYTES))));

    let slot = table.find("a3").unwrap();
    assert!(is_packed(&table, slot));
    assert_eq!(put(&mut table, "a3", "again", Rest::Active, at(1)), slot);
    assert!(!is_packed(&table, slot));
    assert_eq!((table.active(), table.len(), text(&table, "a3")), (1, 100, Some("again".into())));
}

#[test]
fn an_expired_page_frees_its_slots_but_not_a_row_that_has_moved_on() {
    let mut table = empty();
    fill(&mut table, "a", at(0));
    put(&mut table, "a1", "active", Rest::Active, at(5));
    fill(&mut table, "b", at(10));
    put(&mut table, "a2", "finished later", Rest::Done, at(10));
    table.forget(at(20), |packed| packed <= at(0));
    assert_eq!(["a0", "a1", "a2", "b99"].map(|id| text(&table, id).is_some()), [false, true, true, true]);

    let freed = 200 - table.len();
    assert_eq!(freed, 97, "with another size of page, an old journal replays in another order");
    (0..freed).for_each(|number| _ = put(&mut table, &format!("c{number}"), "", Rest::Active, at(20)));
    assert_eq!(table.rows.slots.len(), 200);
}

#[test]
fn under_steady_churn_the_table_levels_off() {
    let mut table = empty();
    let sizes = [0..5, 5..25].map(|rounds| {
        for round in rounds {
            fill(&mut table, &char::from(b'a' + round as u8).to_string(), at(round));
            table.forget(at(round), |packed| packed <= at(round - 2));
        }
        table.rows.slots.len()
    });
    // Rows are freed a page at a time.
    assert!(sizes[1] < sizes[0] + 40, "{sizes:?}");
}

#[test]
fn owing_rows_past_the_limit_are_packed_and_outlast_their_page() {
    let mut table = empty();
    let most = UNPACKED_OWING;
    (0..most + 100).for_each(|number| _ = put(&mut table, &number.to_string(), "owes", Rest::Owing, at(0)));
    assert_eq!((is_packed(&table, most - 1), is_packed(&table, most)), (false, true));
    let bulky = put(&mut table, "large", "bulky", Rest::Owing, at(0));
    assert!(!is_packed(&table, bulky));

    fill(&mut table, "a", at(0));
    table.forget(at(10), |packed| packed <= at(0));
    assert_eq!((text(&table, "a0"), text(&table, &most.to_string())), (None, Some("owes".into())));
    assert_eq!(table.slots(0).filter(|(_, rest)| *rest == Rest::Owing).count() as u32, most + 101);
}

#[test]
fn a_table_with_many_active_rows_keeps_more_owing_rows_unpacked() {
    let mut table = empty();
    for (prefix, rest, count) in [("a", Rest::Active, UNPACKED_OWING), ("o", Rest::Owing, 2 * UNPACKED_OWING + 7)] {
        (0..count).for_each(|number| _ = put(&mut table, &format!("{prefix}{number}"), "row", rest, at(0)));
    }
    assert_eq!((table.unpacked_owing, table.packed_owing), (2 * UNPACKED_OWING, 7));
}

#[test]
fn a_long_outage_leaves_no_row_unpacked_and_loses_none() {
    let (mut table, count) = (empty(), 3 * UNPACKED_OWING);
    (0..count).for_each(|number| _ = put(&mut table, &number.to_string(), "owes", Rest::Owing, at(0)));
    for table in [Table::from(table.snapshot()), table] {
        assert_eq!((table.unpacked_owing, table.packed_owing), (0, count));
        assert!((0..count).all(|number| table.find(&number.to_string()) == Some(number)));
    }
}

#[test]
fn a_bulky_row_is_packed_only_when_its_timer_finds_it_still_finished() {
    let mut table = empty();
    let slot = put(&mut table, "r", "bulky", Rest::Done, at(0));
    assert_eq!((is_packed(&table, slot), table.next_timer()), (false, at(0) + BULKY_LINGER));
    assert_eq!(table.pop_timer(), Some(slot));
    table.file(slot, Rest::Done, Time::NEVER, at(60), true);
    assert_eq!((is_packed(&table, slot), table.next_timer()), (true, Time::NEVER));
}

#[test]
fn a_restored_table_has_the_same_index_and_fires_timers_by_time_and_then_slot() {
    let mut table = empty();
    for (id, wakes) in [("a", [9, 7]), ("b", [7, 9]), ("c", [8, 2])] {
        let slot = put(&mut table, id, "ana", Rest::Active, at(0));
        wakes.into_iter().for_each(|wake| table.file(slot, Rest::Active, at(wake), at(0), false));
    }
    put(&mut table, "d", "ana", Rest::Done, at(0));
    let mut restored: Table<Note> = postcard::from_bytes::<Rows<Note>>(&encoded(&table)).unwrap().into();
    assert_eq!(restored.index().slots(Key::actor("ana")), [0, 1, 2]);
    for mut table in [table, restored] {
        assert_eq!(std::iter::from_fn(|| table.pop_timer()).collect::<Vec<_>>(), [2, 0, 1]);
    }
}

#[test]
fn a_table_and_its_snapshot_go_their_own_ways() {
    let mut table = empty();
    put(&mut table, "r", "before", Rest::Active, at(0));
    let mut copy: Table<Note> = table.snapshot().into();
    put(&mut table, "r", "after", Rest::Active, at(1));
    fill(&mut table, "a", at(1));
    fill(&mut copy, "b", at(1));
    assert_eq!((text(&table, "a0"), text(&copy, "b0")), (Some("a".repeat(ROW_BYTES)), Some("b".repeat(ROW_BYTES))));
    assert_eq!(text(&copy, "r").unwrap(), "before");
}
