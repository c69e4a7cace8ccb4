use base64::prelude::{BASE64_STANDARD, Engine};
use runbound::model::FindingKind::SecretInEvent;
use serde_json::json;

use crate::support::{ALL_ROLES, Outcome, Source};

const TAIL: &str = "Ab3dEf6hIj9lMn2pQr5tUv8x";

pub fn secret() -> String {
    format!("hvs.{TAIL}")
}

#[track_caller]
pub fn assert_no_secret(outcome: &Outcome) {
    assert!(!format!("{outcome:?}").contains(TAIL), "{outcome:?}");
}

#[test]
fn a_secret_gets_the_same_fingerprint_however_it_is_carried() {
    let data =
        |reference: &str| format!(r#"{{"run_id":"r","grant_id":"g","provider":"p","credential_ref":"{reference}"}}"#);
    let structured = |reference: &str| format!(r#"{{"type":"grant.issued","data":{}}}"#, data(reference));
    let encoded = json!({"type": "grant.issued", "datacontenttype": "application/json",
        "data_base64": BASE64_STANDARD.encode(data(&secret()))});
    let mut source = Source::new(ALL_ROLES);
    let outcomes = [
        source.bytes(structured(&secret())),
        source.bytes(structured(&format!(r"\u0068v\u0073.{TAIL}"))),
        source.json(&encoded),
        source.with_headers(&[("ce_type", "grant.issued")], data(&secret())),
    ];
    let fingerprint = outcomes[0].only()["credential_ref"].clone();
    assert!(fingerprint.as_str().unwrap().starts_with("redacted:"));
    for outcome in &outcomes {
        assert_eq!((&outcome.only()["credential_ref"], outcome.finding_kinds()), (&fingerprint, vec![SecretInEvent]));
        assert_no_secret(outcome);
    }
}

#[test]
fn headers_lists_long_notes_and_dropped_fields_are_searched() {
    let mut source = Source::new(ALL_ROLES);
    for outcome in [
        source.with_headers(&[("ce_type", "run.failed"), ("ce_subject", "r1"), ("ce_id", &secret())], ""),
        source.with_headers(&[("ce_type", "run.failed"), ("ce_subject", &format!("s.{TAIL}"))], ""),
        source.json(&json!({"type": "run.started", "run_id": "r1", "roles": ["a", secret()]})),
        source.json(
            &json!({"type": "run.failed", "run_id": "r1", "reason": format!("{} {}", "x".repeat(480), secret())}),
        ),
        source.json(&json!({"type": "run.failed", "run_id": "r1", "reason": format!("the token was:\ns.{TAIL}")})),
        source.json(&json!({"type": "run.failed", "run_id": "r1", "debug": {"token": secret()}})),
    ] {
        assert!(outcome.events.len() == 1 && outcome.finding_kinds().contains(&SecretInEvent), "{outcome:?}");
        assert_no_secret(&outcome);
    }
}

#[test]
fn no_finding_or_rejection_quotes_a_secret() {
    let secret = secret();
    for record in [
        json!({"type": secret}).to_string(),
        json!({"type": "run.failed", "run_id": "r1", secret.clone(): 1}).to_string(),
        json!({"type": "run.started", "run_id": "r1", "attempt": secret}).to_string(),
        json!({"type": "run.failed", "run_id": secret, "time": secret}).to_string(),
        json!({"run": secret}).to_string(),
        json!([secret]).to_string(),
        json!(secret).to_string(),
        format!(r#"{{"type":"run.failed","run_id":{secret}}}"#),
    ] {
        for settings in [ALL_ROLES, "format = 'openlineage'"] {
            let outcome = Source::new(settings).bytes(&record);
            assert!(!outcome.findings.is_empty() || !outcome.rejections.is_empty(), "{record}");
            assert_no_secret(&outcome);
        }
    }
}
