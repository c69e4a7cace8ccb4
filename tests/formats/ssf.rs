use serde_json::{Value, json};

use crate::redaction::{assert_no_secret, secret};
use crate::stub::Stub;
use crate::support::{Folder, Source, after_outage};
use crate::transmitter::{ISSUER_AND_AUDIENCE, Transmitter, claims, disabling, signing_input};

const DISABLED: &str = "actor.disabled actor_id=u1";

fn unsigned(settings: &str) -> Source {
    Source::new(&format!("format = 'ssf'\n{ISSUER_AND_AUDIENCE}\nssf.allow_unsigned = true\n{settings}"))
}

fn keyed_by_file(transmitter: &Transmitter) -> (Folder, String) {
    let folder = Folder::new().with("keys.json", transmitter.key_set().to_string());
    (folder, format!("format = 'ssf'\n{ISSUER_AND_AUDIENCE}\nssf.jwks_file = 'keys.json'"))
}

#[test]
fn signature_issuer_and_audience_are_checked() {
    let transmitter = Transmitter::new("k1");
    let (folder, settings) = keyed_by_file(&transmitter);
    let mut source = Source::try_new(folder.path(), &settings).unwrap();
    let with = |claim: &str, value: Value| {
        let mut claims = disabling("u1");
        claims[claim] = value;
        transmitter.sign(&claims)
    };
    let token = transmitter.sign(&disabling("u1"));
    for good in [
        token.clone(),
        with("aud", json!("runbound")),
        with("exp", json!(1)),
        json!({"sets": {"t1": token}}).to_string(),
    ] {
        assert_eq!(source.bytes(good).summary(), DISABLED);
    }
    let signature = token.rsplit('.').next().unwrap();
    let with_header = |header: Value, user| format!("{}.{signature}", signing_input(&header, &disabling(user)));
    for (bad, code) in [
        (with("iss", json!("https://other.example")), "invalid_issuer"),
        (with("iss", Value::Null), "invalid_issuer"),
        (with("aud", json!(["other"])), "invalid_audience"),
        (with("aud", Value::Null), "invalid_audience"),
        (with("events", Value::Null), "invalid_request"),
        (with_header(json!({"alg": "RS256", "typ": "secevent+jwt", "kid": "k1"}), "u2"), "invalid_key"),
        (with_header(json!({"alg": "RS256", "kid": "k2"}), "u1"), "invalid_key"),
        (with_header(json!({"alg": "ES256", "kid": "k1"}), "u1"), "invalid_key"),
        (with_header(json!({"alg": "HS256", "kid": "k1"}), "u1"), "invalid_request"),
        (signing_input(&json!({"alg": "none"}), &disabling("u1")) + ".", "invalid_request"),
        (disabling("u1").to_string(), "invalid_request"),
    ] {
        source.bytes(bad).assert_rejected(code);
    }
}

#[test]
fn a_key_set_outage_gives_nothing_until_it_ends_and_a_new_key_is_fetched() {
    let (stub, old, new) = (Stub::start(), Transmitter::new("old"), Transmitter::new("new"));
    let mut source = Source::new(&format!("format = 'ssf'\n{ISSUER_AND_AUDIENCE}\nssf.jwks_url = '{}/keys'", stub.url));
    stub.answer("/keys", 200, old.key_set());
    let batch = json!([old.sign(&disabling("u1")), new.sign(&disabling("u2"))]);
    assert_eq!(source.json(&batch[0]).summary(), DISABLED);

    stub.answer("/keys", 500, Value::Null);
    let during = source.json(&batch);
    assert!(during.outage.is_some() && during.events.is_empty() && during.rejections.is_empty(), "{during:?}");
    assert_eq!(source.json(&batch[0]).summary(), DISABLED);

    stub.answer("/keys", 200, new.key_set());
    assert_eq!(after_outage(|| source.json(&batch)).summary(), format!("{DISABLED}; actor.disabled actor_id=u2"));
}

#[test]
fn a_file_holds_tokens_by_line_or_in_an_array() {
    let transmitter = Transmitter::new("k1");
    let tokens = ["u1", "u2"].map(|user| transmitter.sign(&disabling(user)));
    let (folder, source) = keyed_by_file(&transmitter);
    let folder = folder.with("c.toml", format!("[[sources]]\ntopic = 't'\n{source}"));
    for file in [tokens.join("\r\n"), json!(tokens).to_string(), format!("{:#}", json!(tokens))] {
        let ran = folder.pipe("inspect ssf=- --config c.toml", &file);
        let actors: Vec<_> = ran.lines().iter().map(|line| line["event"]["actor_id"].clone()).collect();
        assert_eq!(actors, ["u1", "u2"], "{ran:?}");
    }
    assert!(folder.pipe("inspect ssf=-", &tokens[0]).stdout.contains("no key can check its signature"));
}

#[test]
fn each_signal_has_its_meaning() {
    for (name, event, expected) in [
        ("risc/account-purged", json!({}), DISABLED),
        ("risc/account-enabled", json!({}), "actor.enabled actor_id=u1"),
        ("risc/credential-compromise", json!({}), "authorization.revoked actor_id=u1"),
        ("risc/identifier-changed", json!({"new-value": "u9"}), "finding"),
        ("risc/opt-in", json!({}), "ignored"),
        ("caep/session-revoked", json!({}), "ignored"),
        ("caep/session-revoked", json!({"initiating_entity": "user"}), "ignored"),
        ("caep/session-revoked", json!({"initiating_entity": "admin"}), "authorization.revoked actor_id=u1"),
        ("caep/credential-change", json!({"change_type": "revoke"}), "ignored"),
        ("caep/token-claims-change", json!({"claims": {"role": "x"}}), "role.changed actor_id=u1"),
        ("caep/assurance-level-change", json!({"change_direction": "increase"}), "ignored"),
        ("caep/assurance-level-change", json!({"change_direction": "decrease"}), "role.changed actor_id=u1"),
        ("caep/device-compliance-change", json!({"current_status": "not-compliant"}), "role.changed actor_id=u1"),
        ("caep/risk-level-change", json!({"current_level": "HIGH"}), "incident.opened actor_id=u1 incident_id=risk:u1"),
        ("caep/risk-level-change", json!({"current_level": "LOW"}), "incident.closed incident_id=risk:u1"),
        ("caep/risk-level-change", json!({"current_level": "HIGH", "principal": "DEVICE"}), "ignored"),
        ("oauth/tokens-revoked", json!({}), "consent.withdrawn actor_id=u1"),
        ("ssf/verification", json!({}), "ignored"),
        ("actor.enabled", json!({}), "finding; ignored"),
    ] {
        let token = claims(name, json!({"format": "iss_sub", "iss": "https://idp.example", "sub": "u1"}), event);
        assert_eq!(unsigned("").json(&token).summary(), expected, "{token}");
    }
}

#[test]
fn a_subject_gives_its_user_or_its_one_session() {
    let aliases = json!({"format": "aliases", "identifiers": [{"format": "email", "email": "e@x"}, {"format": "opaque", "id": "u1"}]});
    let user = json!({"subject_type": "iss-sub", "iss": "https://tenant.example", "sub": "u1"});
    for (settings, subject, expected) in [
        ("", json!({"format": "email", "email": "e@x"}), "authorization.revoked actor_id=e@x"),
        ("", aliases.clone(), "authorization.revoked actor_id=u1"),
        ("actor = 'email'", aliases, "authorization.revoked actor_id=e@x"),
        ("", json!({"user": user, "tenant": {"format": "opaque", "id": "t"}}), "authorization.revoked actor_id=u1"),
        (
            "",
            json!({"user": user, "session": {"format": "opaque", "id": "s1"}}),
            "authorization.revoked authorization_ref=s1",
        ),
        ("", json!({"format": "complex", "device": {"format": "opaque", "id": "d"}}), "finding"),
        ("ssf.subject_issuers = ['https://idp.example']", json!({"user": user}), "rejected"),
    ] {
        let token = claims("caep/session-revoked", Value::Null, json!({"subject": subject}));
        assert_eq!(
            unsigned(&format!("revoke_on = ['logout']\n{settings}")).json(&token).summary(),
            expected,
            "{token}"
        );
    }
}

#[test]
fn the_time_is_the_events_own_in_seconds_or_milliseconds() {
    for stamp in [1_772_442_000_u64, 1_772_442_000_000] {
        let mut token = claims("risc/account-disabled", json!({"id": "u1"}), json!({"event_timestamp": stamp}));
        token["iat"] = 1_772_449_999.into();
        assert_eq!(unsigned("").json(&token).time(), "2026-03-02T09:00:00Z");
    }
}

#[test]
fn scim_events_hit_users_and_removed_members() {
    let patch = |operation: Value| json!({"data": {"Operations": [operation]}});
    for (name, uri, event, expected) in [
        ("deactivate", "/Users/u1", json!({}), DISABLED),
        ("put:full", "https://scim.example/v2/Users/u1", json!({"data": {"active": false}}), DISABLED),
        ("patch:full", "/Users/u1", patch(json!({"op": "Replace", "path": "active", "value": "False"})), DISABLED),
        ("patch:full", "/Users/u1", patch(json!({"op": "replace", "value": {"active": false}})), DISABLED),
        ("patch:full", "/Users/u1", patch(json!({"op": "add", "path": "roles"})), "ignored"),
        (
            "patch:full",
            "/Users/u1",
            patch(json!({"op": "remove", "path": "roles[value eq \"a\"]"})),
            "role.changed actor_id=u1",
        ),
        (
            "patch:full",
            "/Groups/g",
            patch(json!({"op": "remove", "path": "members[value eq \"u1\"]"})),
            "role.changed actor_id=u1",
        ),
        (
            "patch:full",
            "/Groups/g",
            patch(json!({"op": "remove", "path": "members", "value": [{"value": "u1"}]})),
            "role.changed actor_id=u1",
        ),
        (
            "patch:full",
            "/Groups/g",
            patch(json!({"op": "add", "path": "members", "value": [{"value": "u1"}]})),
            "ignored",
        ),
        (
            "patch:full",
            "/Groups/g",
            patch(json!({"op": "replace", "path": "members", "value": [{"value": "u1"}]})),
            "finding",
        ),
        ("delete", "/Groups/g", json!({}), "finding"),
        ("patch:notice", "/Users/u1", json!({"attributes": ["active"]}), "finding"),
        ("patch:notice", "/Users/u1", json!({"attributes": ["name"]}), "ignored"),
    ] {
        let token =
            claims(&format!("urn:ietf:params:SCIM:event:prov:{name}"), json!({"format": "scim", "uri": uri}), event);
        assert_eq!(unsigned("").json(&token).summary(), expected, "{token}");
    }
}

#[test]
fn a_secret_inside_a_signed_token_is_redacted() {
    let transmitter = Transmitter::new("k1");
    let (folder, settings) = keyed_by_file(&transmitter);
    let outcome = Source::try_new(folder.path(), &settings).unwrap().bytes(transmitter.sign(&disabling(&secret())));
    assert!(outcome.summary().starts_with("actor.disabled actor_id=redacted:"));
    assert_no_secret(&outcome);
}
