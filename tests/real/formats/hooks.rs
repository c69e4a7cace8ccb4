//! Okta's event hooks and RFC 8935 push, through the binary and its journal.

use reqwest::blocking::{Client, RequestBuilder};
use serde_json::{Value, json};

use crate::stub::Stub;
use crate::support::*;
use crate::transmitter::{ISSUER_AND_AUDIENCE, Transmitter, disabling};

const SECRET: &str = "the-secret-of-the-okta-hook";
const OKTA: &str = "[[hooks]]\nname = 'in'\nformat = 'okta'\nsecret_file = 'hook.secret'";

/// With one run of `user-1` that has begun.
fn deploy(hook: &str) -> (Deployment, Instance) {
    let deployment = Deployment::new(hook);
    std::fs::write(deployment.folder.path().join("hook.secret"), SECRET).unwrap();
    let instance = deployment.start("a");
    instance.api().publish(json!([started("r1"), granted("r1")]));
    (deployment, instance)
}

fn call(instance: &Instance, method: &str) -> RequestBuilder {
    let client = Client::builder().no_proxy().build().unwrap();
    client.request(method.parse().unwrap(), format!("{}/v1/hooks/in", instance.url))
}

fn answer(call: RequestBuilder) -> (u16, Value) {
    let response = call.send().unwrap();
    (response.status().as_u16(), response.json().unwrap_or_default())
}

fn suspension() -> Value {
    let event = json!({"eventType": "user.lifecycle.suspend", "outcome": {"result": "SUCCESS"}, "target": [{"type": "User", "id": "user-1"}]});
    json!({"eventType": "com.okta.event_hook", "data": {"events": [event]}})
}

/// The instance is killed as soon as it has answered, so only the journal can have kept the event.
fn assert_survives_a_crash(deployment: &Deployment, instance: Instance) {
    drop(instance);
    let _again = deployment.start("a");
    assert_eq!(deployment.tail("commands").await_revocations(1)["ref-r1"], "actor_disabled");
}

#[test]
fn okta_is_verified_and_needs_its_secret() {
    let (deployment, instance) = deploy(OKTA);
    let challenge = || call(&instance, "GET").header("x-okta-verification-challenge", "c1");
    assert_eq!(answer(challenge().header("authorization", SECRET)), (200, json!({"verification": "c1"})));
    let delivery = || call(&instance, "POST").json(&suspension());
    for stranger in [
        challenge(),
        delivery(),
        delivery().header("authorization", &SECRET[1..]),
        delivery().bearer_auth(token("all")),
    ] {
        assert_eq!(answer(stranger).0, 401);
    }
    assert_eq!(instance.api().get("/v1/runs/r1").1["state"], "access_valid");
    assert_eq!(answer(call(&instance, "POST").bearer_auth(SECRET).body("{}")).0, 400);
    assert_eq!(answer(delivery().header("authorization", SECRET)), (204, Value::Null));
    assert_survives_a_crash(&deployment, instance);
}

#[test]
fn a_delivery_is_not_acknowledged_while_kafka_is_away() {
    let (folder, silent) = (tempfile::tempdir().unwrap(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let settings = folder.path().join("runbound.toml");
    std::fs::write(&settings, format!("kafka.brokers = '{}'\n{OKTA}", silent.local_addr().unwrap())).unwrap();
    std::fs::write(folder.path().join("hook.secret"), SECRET).unwrap();
    let instance = Instance::launch(&["env"], &settings, &folder.path().join("state"), folder.path().join("log"));
    assert_eq!(answer(call(&instance, "POST").header("authorization", SECRET).json(&suspension())).0, 503);
}

#[test]
fn a_pushed_token_is_answered_as_rfc_8935_says() {
    let (keys, transmitter) = (Stub::start(), Transmitter::new("k1"));
    let (deployment, instance) = deploy(&format!(
        "[[hooks]]\nname = 'in'\nformat = 'ssf'\n{ISSUER_AND_AUDIENCE}\nssf.jwks_url = '{}/keys'",
        keys.url
    ));
    let push = |token: &str| {
        answer(call(&instance, "POST").header("content-type", "application/secevent+jwt").body(token.to_owned()))
    };
    let mut claims = disabling("user-1");
    let token = transmitter.sign(&claims);
    assert_eq!((push(&token).0, keys.calls().len()), (503, 1));

    keys.answer("/keys", 200, transmitter.key_set());
    let forged = Transmitter::new("k1").sign(&claims);
    eventually("the keys", || (push(&forged).0 != 503).then_some(()));
    let unsigned = claims.to_string();
    claims["aud"] = "another".into();
    for (bad, err) in
        [(forged, "invalid_key"), (transmitter.sign(&claims), "invalid_audience"), (unsigned, "invalid_request")]
    {
        let (status, body) = push(&bad);
        assert_eq!((status, body["err"].as_str()), (400, Some(err)));
    }
    assert_eq!(instance.api().get("/v1/runs/r1").1["state"], "access_valid");
    assert_eq!([push(&token), push(&token)], [(202, Value::Null), (202, Value::Null)]);
    assert_survives_a_crash(&deployment, instance);
}
