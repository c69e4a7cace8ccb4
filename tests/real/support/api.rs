//! A client of runbound's HTTP API.

use std::time::{Duration, Instant};

use reqwest::blocking::{Client, RequestBuilder};
use serde_json::{Value, json};

use super::{Deployment, Instance, eventually};

pub const ROLES: [&str; 5] = ["orchestrator", "identity", "broker", "reader", "operator"];

/// The token with that one role or, for `all`, with every role.
pub fn token(role: &str) -> String {
    format!("the-test-token-for-{role}")
}

#[derive(Clone)]
pub struct Api {
    pub client: Client,
    pub url: String,
    pub token: String,
}

impl Deployment {
    pub(super) fn token_settings(&self) -> String {
        let each =
            ROLES.iter().map(|role| (*role, json!([role]))).chain([("all", json!(ROLES))]).map(|(name, roles)| {
                std::fs::write(self.folder.path().join(format!("{name}.token")), token(name) + "\n").unwrap();
                format!("[[http.tokens]]\nname = '{name}'\ntoken_file = '{name}.token'\nroles = {roles}\n")
            });
        each.collect()
    }

    /// Two instances that have shared out the shards, and each know where the other's are.
    pub fn start_pair(&self) -> [Instance; 2] {
        let pair = [self.start("a"), self.start("b")];
        for instance in &pair {
            instance.await_metric("runbound_shards{state=\"serving\"}", 4.0);
            instance.await_ready();
        }
        for api in pair.iter().map(Instance::api) {
            eventually("each to find the other", || (api.get("/v1/revocations?provider=none").0 == 200).then_some(()));
        }
        pair
    }
}

impl Instance {
    pub fn api(&self) -> Api {
        Api { client: Client::builder().no_proxy().build().unwrap(), url: self.url.clone(), token: token("all") }
    }
}

impl Api {
    pub fn acting_as(&self, role: &str) -> Self {
        Self { token: token(role), ..self.clone() }
    }

    pub fn send(&self, request: RequestBuilder) -> (u16, Value) {
        let response = request.bearer_auth(&self.token).send().unwrap();
        (response.status().as_u16(), response.json().unwrap())
    }

    /// An answer that ran out of time to catch up may be stale, so it is asked for once more. A quick one must not be.
    pub fn get(&self, path: &str) -> (u16, Value) {
        let (get, began) = (|| self.send(self.client.get(format!("{}{path}", self.url))), Instant::now());
        let answer = get();
        if began.elapsed() < Duration::from_millis(500) { answer } else { get() }
    }

    pub fn post(&self, path: &str, body: &Value) -> (u16, Value) {
        self.send(self.client.post(format!("{}{path}", self.url)).json(body))
    }

    #[track_caller]
    pub fn publish(&self, events: Value) {
        let (status, answer) = self.post("/v1/events", &events);
        assert_eq!(status, 202, "{answer}");
    }

    /// Asks the gate as a broker does: again, for as long as runbound cannot tell.
    pub fn ask(&self, request: &Value) -> Value {
        eventually("the gate to have a fresh view", || {
            let (status, decision) = self.post("/v1/access", request);
            assert_eq!(status, 200, "{decision}");
            (decision["reason"] != "stale_view").then_some(decision)
        })
    }
}

/// `fields` is an object of further fields.
pub fn request(run_id: &str, request_id: &str, fields: Value) -> Value {
    let mut request = json!({"run_id": run_id, "request_id": request_id, "provider": "crm", "actor_id": "user-1"});
    request.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    request
}
