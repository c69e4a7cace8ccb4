//! Shared Signals: CAEP, RISC and OAuth events in security event tokens.

use serde_json::Value;

use super::tokens::{Verifier, refusal};
use super::{Changes, NO_CONCERN, User, first, list, scim, text};
use crate::config::SourceSettings;
use crate::formats::draft::Draft;
use crate::formats::{Decoded, Failure, Finish};
use crate::model::EventType::{AuthorizationRevoked, ConsentWithdrawn, IncidentClosed, IncidentOpened, RoleChanged};
use crate::model::Field;

/// All that is named applies together: a user and a session is that one session.
#[derive(Default)]
struct Subject<'a> {
    user: User<'a>,
    session: &'a str,
    application: &'a str,
}

pub(in crate::formats) fn decode(
    record: &str,
    verifier: &mut Verifier,
    source: &SourceSettings,
    finish: &mut Finish,
) -> Result<(), Failure> {
    // All are checked before any is read, since a record that has to wait for a key must give nothing yet.
    let mut checked = Vec::new();
    for token in tokens(record)? {
        checked.push(match verifier.verify(token) {
            Err(Failure::Rejected(cause)) => Err(cause),
            other => Ok(other?),
        });
    }
    if checked.is_empty() {
        finish(Err(Decoded::ignored("empty record")));
    }
    for claims in checked {
        match claims {
            Ok(claims) => read(&claims, &mut Changes::new(source, finish)),
            Err(cause) => finish(Err(Decoded::Rejected(cause))),
        }
    }
    Ok(())
}

/// One token, an array of them, or the answer to a poll (RFC 8936).
fn tokens(record: &str) -> Result<Vec<Value>, Failure> {
    if !record.starts_with(['{', '[', '"']) {
        return Ok(record.split_whitespace().map(Value::from).collect());
    }
    match serde_json::from_str::<Value>(record)
        .map_err(|it| refusal("invalid_request", &format!("not valid JSON: {it}")))?
    {
        Value::Array(tokens) => Ok(tokens),
        json => Ok(json["sets"].as_object().map(|sets| sets.values().cloned().collect()).unwrap_or_else(|| vec![json])),
    }
}

fn read(claims: &Value, changes: &mut Changes) {
    if claims["events"].as_object().is_some_and(|events| events.is_empty()) {
        changes.ignore("a token with no event");
    }
    for (uri, event) in claims["events"].as_object().into_iter().flatten() {
        changes.describe(
            &claims["jti"],
            first([&event["event_timestamp"], &claims["toe"], &claims["iat"]]),
            &claims["iss"],
        );
        let named = first([&claims["sub_id"], &event["subject"], &event["sub_id"], &claims["sub"]]);
        let trusted = changes.source.ssf.as_ref().and_then(|settings| settings.subject_issuers.as_ref());
        if trusted.is_some_and(|trusted| has_other_issuer(named, trusted)) {
            changes.reject("access_denied: the subject's `iss` is not among `ssf.subject_issuers`");
        } else if let Some(name) = uri.to_ascii_lowercase().strip_prefix("urn:ietf:params:scim:event:") {
            scim::read(name, named, event, changes);
        } else {
            signal(uri, subject(named), event, changes);
        }
    }
}

fn signal(uri: &str, Subject { user, session, application }: Subject<'_>, event: &Value, changes: &mut Changes) {
    let said = |name: &str| text(&event[name]).to_ascii_lowercase();
    let name =
        uri.strip_prefix("https://schemas.openid.net/secevent/").and_then(|rest| rest.split_once("/event-type/"));
    match name.unwrap_or_default() {
        ("risc", "account-disabled" | "account-purged") => changes.set_enabled(user, false),
        ("risc", "account-enabled") => changes.set_enabled(user, true),
        ("risc", "credential-compromise" | "identifier-recycled") => changes.for_user(AuthorizationRevoked, user),
        ("risc", "identifier-changed") => {
            changes.unclear("a user's identifier changed, so later changes miss the runs that give only the old one");
        }
        // Transmitters also send these when a user logs out.
        ("caep", "session-revoked") | ("risc", "sessions-revoked") => match said("initiating_entity").as_str() {
            "admin" | "policy" => changes.end_sessions(user, session),
            _ => changes.log_out(user, session),
        },
        ("caep", "credential-change") if matches!(said("change_type").as_str(), "revoke" | "delete") => {
            changes.change_credential(user);
        }
        // It gives only the new values, so what was lost cannot be told.
        ("caep", "token-claims-change") => changes.for_user(RoleChanged, user),
        ("caep", "device-compliance-change") if said("current_status") == "not-compliant" => {
            changes.for_user(RoleChanged, user)
        }
        ("caep", "assurance-level-change") if said("change_direction") == "decrease" => {
            changes.for_user(RoleChanged, user)
        }
        ("caep", "risk-level-change") => change_risk(user, &said("current_level"), &said("principal"), changes),
        ("oauth", "tokens-revoked") => changes.for_client(ConsentWithdrawn, user, &[application]),
        ("oauth", "token-revoked") => changes.ignore("one token was revoked, which is also how runbound revokes"),
        ("ssf" | "sse", _) | ("risc", "verification") => changes.ignore("it is about the stream itself"),
        ("caep" | "risc" | "oauth", _) => changes.ignore(NO_CONCERN),
        _ => (changes.finish)(Ok(&mut Draft::of_unknown_type(&format!("<{uri}>")))),
    }
}

fn change_risk(user: User<'_>, level: &str, principal: &str, changes: &mut Changes) {
    if !matches!(principal, "user" | "") {
        return changes.ignore("the risk is not a user's");
    }
    let Some(actor) = changes.actor(user) else { return };
    let incident = format!("risk:{actor}");
    match level {
        "high" => changes.emit(IncidentOpened, &[(Field::incident_id, &incident), (Field::actor_id, actor)]),
        "medium" | "low" => changes.emit(IncidentClosed, &[(Field::incident_id, &incident)]),
        _ => changes.unclear("a user's risk changed to a level other than LOW, MEDIUM or HIGH"),
    }
}

fn subject(named: &Value) -> Subject<'_> {
    // Not every transmitter says that a subject is complex.
    let is_complex = named.as_object().is_some_and(|members| members.values().any(Value::is_object));
    if !is_complex {
        return Subject { user: user(named), ..Subject::default() };
    }
    let [session, application] = ["session", "application"].map(|member| user(&named[member]).id);
    Subject { user: user(&named["user"]), session, application }
}

/// Goes by a subject identifier's members, since its `format` has had several names and spellings.
pub(super) fn user(identifier: &Value) -> User<'_> {
    let all = || [identifier].into_iter().chain(list(&identifier["identifiers"]));
    let member =
        |names: &[&str]| names.iter().find_map(|name| all().find_map(|it| it[*name].as_str())).unwrap_or_default();
    let id = identifier.as_str().unwrap_or_else(|| member(&["sub", "id", "uri", "url", "phone_number"]));
    User {
        id: if identifier["format"] == "scim" { scim::user_id(id).unwrap_or_default() } else { id },
        email: member(&["email"]),
        external_id: member(&["externalId"]),
        ..User::default()
    }
}

fn has_other_issuer(named: &Value, trusted: &[String]) -> bool {
    match named {
        Value::Object(_) if named["sub"].is_string() => !trusted.iter().any(|issuer| named["iss"] == *issuer),
        Value::Object(members) => members.values().any(|member| has_other_issuer(member, trusted)),
        Value::Array(members) => members.iter().any(|member| has_other_issuer(member, trusted)),
        _ => false,
    }
}
