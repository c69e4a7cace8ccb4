use runbound::formats::{Input, Unavailable};
use serde_json::{Value, json};

use crate::avro::{ENDED, ending, prefixed, record};
use crate::stub::Stub;
use crate::support::{Folder, Source, after_outage};

fn settings(url: &str) -> String {
    format!("roles = []\n[avro]\nregistry_url = '{url}/api/'")
}

fn stored(schema: &Value) -> Value {
    json!({"schema": schema.to_string()})
}

#[test]
fn a_schema_is_fetched_once_by_id_or_guid_with_the_login() {
    let (stub, (schema, datum)) = (Stub::start(), ending());
    let paths = ["/api/schemas/ids/7", "/api/schemas/guids/11111111-1111-1111-1111-111111111111"];
    paths.iter().for_each(|path| stub.answer(path, 200, stored(&schema)));
    let login = format!("{}\nuser = 'me'\npassword_file = 'password'", settings(&stub.url));
    let mut source = Source::try_new(Folder::new().with("password", "pw\n").path(), &login).unwrap();
    let guid = [&[1], &[0x11; 16][..]].concat();
    for _ in 0..3 {
        assert_eq!(source.bytes(prefixed(7, &datum)).summary(), ENDED);
        let in_header = Input { value: &datum, headers: &[("__value_schema_id", &guid)], timestamp: None };
        assert_eq!(source.read(in_header).summary(), ENDED);
    }
    assert_eq!(stub.calls(), paths.map(|path| (path.to_owned(), "Basic bWU6cHc=".to_owned())));
}

#[test]
fn references_are_followed_to_any_depth() {
    let stub = Stub::start();
    let referring = |schema: Value, subjects: &[&str]| {
        let references: Vec<_> = subjects.iter().map(|it| json!({"name": it, "subject": it, "version": 2})).collect();
        json!({"schema": schema.to_string(), "references": references})
    };
    let root = record("a.Event", json!([["type", "string"], ["data", "b.Data"], ["id", "b.Id"]]));
    stub.answer("/api/schemas/ids/7", 200, referring(root, &["b/data", "id"]));
    stub.answer(
        "/api/subjects/b%2Fdata/versions/2",
        200,
        referring(record("b.Data", json!([["run_id", "Id"]])), &["id"]),
    );
    stub.answer("/api/subjects/id/versions/2", 200, stored(&json!({"type": "fixed", "name": "b.Id", "size": 2})));
    assert_eq!(Source::new(&settings(&stub.url)).bytes(prefixed(7, b"\x14run.failedr1e1")).summary(), ENDED);
}

#[test]
fn only_the_registrys_own_word_rejects_a_record() {
    for (status, reply, rejection) in [
        (404, json!({"error_code": 40403}), Some("not in the registry")),
        (200, json!({"schema": "", "schemaType": "PROTOBUF"}), Some("neither Avro nor JSON")),
        (200, stored(&json!({"type": "recrod"})), Some("is not valid")),
        (404, json!({"error_code": 404}), None),
        (401, Value::Null, None),
        (500, json!({"error_code": 50001}), None),
        (200, json!("a proxy's welcome page"), None),
    ] {
        let stub = Stub::start();
        stub.answer("/api/schemas/ids/7", status, reply);
        let outcome = Source::new(&settings(&stub.url)).bytes(prefixed(7, &ending().1));
        match rejection {
            Some(cause) => outcome.assert_rejected(cause),
            None => assert!(outcome.rejections.is_empty() && outcome.outage.unwrap().contains(&status.to_string())),
        }
    }
}

#[test]
fn an_outage_ends_with_the_event_and_spares_json() {
    let (stub, (schema, datum)) = (Stub::start(), ending());
    let mut source = Source::new(&settings(&stub.url));
    assert!(source.bytes(prefixed(7, &datum)).outage.is_some());
    assert_eq!(source.bytes(prefixed(8, br#"{"type":"run.failed","run_id":"r1"}"#)).summary(), ENDED);
    stub.answer("/api/schemas/ids/7", 200, stored(&schema));
    assert_eq!(after_outage(|| source.bytes(prefixed(7, &datum))).summary(), ENDED);
}

#[test]
fn decoding_does_not_wait_for_a_registry_that_hangs() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let mut source = Source::new(&settings(&format!("http://{}", silent.local_addr().unwrap())));
    let input = Input { value: &prefixed(7, &ending().1), ..Input::default() };
    assert_eq!(source.0.decode(input, &mut |decoded| panic!("{decoded:?}")), Err(Unavailable::Fetching));
}
