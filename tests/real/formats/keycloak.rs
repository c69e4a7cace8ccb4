//! The events that a real Keycloak records, fed to runbound.

use std::collections::BTreeMap;

use reqwest::Method;
use runbound::model::Time;
use serde_json::{Value, json};

use super::{converse, runbound};
use crate::providers::servers::keycloak::{Realm, User};
use crate::providers::servers::{must, text};
use crate::support::*;

const NAMES: [&str; 8] = ["disabled", "demoted", "expelled", "withdraws", "withdrawn", "edited", "promoted", "echoed"];

/// Does something to each user, and returns all that Keycloak recorded of it.
fn act_on(realm: &Realm, users: &BTreeMap<&str, User>) -> Vec<Value> {
    let call = |method: Method, path: &str, body: &Value| must(realm.admin(method, path).json(body));
    let get = |path: &str| must(realm.admin(Method::GET, path));
    let of = |name: &str, below: &str| format!("users/{}{below}", users[name].id);
    call(
        Method::PUT,
        "events/config",
        &json!({"eventsEnabled": true, "adminEventsEnabled": true, "adminEventsDetailsEnabled": true}),
    );
    call(Method::POST, "roles", &json!({"name": "analyst"}));
    call(Method::POST, "groups", &json!({"name": "finance"}));
    let (roles, group) = (json!([get("roles/analyst")]), format!("/groups/{}", text(&get("groups")[0]["id"])));

    realm.set_enabled(&users["disabled"], false);
    for name in ["demoted", "promoted"] {
        call(Method::POST, &of(name, "/role-mappings/realm"), &roles);
    }
    call(Method::DELETE, &of("demoted", "/role-mappings/realm"), &roles);
    for (method, name) in [(Method::PUT, "promoted"), (Method::PUT, "expelled"), (Method::DELETE, "expelled")] {
        call(method, &of(name, &group), &json!({}));
    }

    let client = format!("clients/{}", text(&get("clients?clientId=plain")[0]["id"]));
    call(Method::PUT, &client, &json!({"consentRequired": true}));
    for name in ["withdraws", "withdrawn"] {
        realm.single_sign_on(&users[name], [("plain", "openid")]);
        assert_eq!(get(&of(name, "/consents"))[0]["clientId"], "plain");
    }
    let own_login = realm.log_in(&users["withdraws"], "portal", "openid");
    must(realm.account(Method::DELETE, &own_login, "applications/plain/consent"));
    must(realm.admin(Method::DELETE, &of("withdrawn", "/consents/plain")));

    let mut profile = get(&of("edited", ""));
    profile["lastName"] = "C".into();
    call(Method::PUT, &of("edited", ""), &profile);

    let refresh_token = || text(&realm.log_in(&users["echoed"], "agent", "openid").answer["refresh_token"]);
    must(realm.as_client("agent", "revoke", &[("token", &refresh_token())]));
    must(realm.as_client("agent", "logout", &[("refresh_token", &refresh_token())]));
    let session = realm.log_in(&users["echoed"], "agent", "openid").answer["session_state"].clone();
    must(realm.admin(Method::DELETE, &format!("sessions/{}", text(&session))));

    ["admin-events", "events"].into_iter().flat_map(|path| get(path).as_array().unwrap().clone()).collect()
}

#[test]
fn only_the_grants_that_rest_on_what_was_taken_away_are_revoked() {
    let realm = Realm::create();
    let users = BTreeMap::from(NAMES.map(|name| (name, realm.user())));
    let mut runs = Vec::new();
    for (name, role, provider) in NAMES.iter().flat_map(|name| [(name, "analyst", "crm"), (name, "viewer", "calendar")])
    {
        let (run, time) = (format!("{name}/{role}/{provider}"), Time::now());
        runs.push(event("run.started", &run, json!({"actor_id": users[name].id, "roles": [role], "time": time})));
        runs.push(event(
            "grant.issued",
            &run,
            json!({"grant_id": "g", "provider": provider, "credential_ref": run, "time": time}),
        ));
    }
    let recorded = act_on(&realm, &users);
    for echo in ["REVOKE_GRANT", "LOGOUT"] {
        assert!(recorded.iter().any(|event| event["type"] == echo && event["userId"] == users["echoed"].id));
    }
    let expected = BTreeMap::from(
        [
            ("disabled/analyst/crm", "actor_disabled"),
            ("disabled/viewer/calendar", "actor_disabled"),
            ("demoted/analyst/crm", "role_changed"),
            ("expelled/analyst/crm", "role_changed"),
            ("expelled/viewer/calendar", "role_changed"),
            ("withdraws/viewer/calendar", "consent_withdrawn"),
            ("withdrawn/viewer/calendar", "consent_withdrawn"),
        ]
        .map(|(run, reason)| (run.to_owned(), reason.to_owned())),
    );

    let deployment =
        Deployment::new("[[sources]]\ntopic = '{prefix}.keycloak'\nformat = 'keycloak'\nclients.plain = 'calendar'");
    deployment.kafka.create(&[deployment.topic("keycloak")], 3);
    let instance = deployment.start("a");
    deployment.send(LIFECYCLE, runs.clone());
    deployment.send("keycloak", recorded.clone());
    instance.await_metric("runbound_source_events_total", (runs.len() + recorded.len()) as f64);
    assert_eq!(deployment.tail("commands").await_revocations(expected.len()), expected);

    // A replay ends, so it shows that nothing further comes.
    let file = deployment.folder.path().join("recorded.json");
    std::fs::write(&file, json!(recorded).to_string()).unwrap();
    let options = ["replay", "-", &format!("keycloak={}", file.display()), "--config"];
    let commands = converse(runbound().args(options).arg(deployment.settings_file()), &runs);
    let revocations = commands.iter().filter(|command| command["type"] == "credential.revoke");
    let reasons =
        revocations.map(|command| (text(&command["data"]["credential_ref"]), text(&command["data"]["reason"])));
    assert_eq!(reasons.collect::<BTreeMap<_, _>>(), expected);
}
