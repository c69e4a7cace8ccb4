//! One run with a user's connection to a service, and the broker's steps to renew it.
//!
//! The connection is a family: single-use Keycloak tokens, kept in Vault, revoked by the `oauth` driver.

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::providers::servers::keycloak::{Realm, User};
use crate::providers::servers::vault::Vault;
use crate::providers::servers::{text, unique};
use crate::support::{Api, Deployment, Instance, event, eventually, request, token};

pub const RUN: &str = "task";
const FAMILY: &str = "connection";

pub struct Task {
    pub api: Api,
    pub first_tokens: Value,
    pub instances: Vec<Instance>,
    pub deployment: Deployment,
    realm: &'static Realm,
    client: &'static str,
    user: User,
    vault: Vault,
    /// Every answer of the token endpoint.
    issued: Mutex<Vec<Value>>,
    /// What the destination carried out.
    done: Mutex<Vec<String>>,
}

impl Task {
    pub fn new(terms: Value, rules: &str) -> Self {
        Self::start(terms, rules, "agent", false)
    }

    pub fn with_brief_tokens() -> Self {
        Self::start(json!({}), "", "brief", false)
    }

    pub fn on_two_instances() -> Self {
        Self::start(json!({}), "", "agent", true)
    }

    fn start(mut terms: Value, rules: &str, client: &'static str, two_instances: bool) -> Self {
        let (realm, vault) = (Realm::single_use(), Vault::shared());
        let provider = realm.oauth_settings(client, &vault);
        let deployment = Deployment::new(&format!(
            "[rules]\nsettle = '200ms'\nfamily_linger = '0s'\n{rules}\n[providers.crm]\n{provider}"
        ));
        let instances = if two_instances { deployment.start_pair().into() } else { vec![deployment.start("a")] };
        let (api, user, (issued, done)) = (instances[0].api(), realm.user(), Default::default());
        let mut task =
            Self { api, first_tokens: Value::Null, instances, deployment, realm, client, user, vault, issued, done };
        terms["actor_id"] = "user-1".into();
        task.publish("run.started", terms);
        task.first_tokens = task.connect();
        task
    }

    pub fn publish(&self, kind: &str, fields: Value) {
        self.api.publish(event(kind, RUN, fields));
    }

    /// A new session's reference and tokens.
    pub fn log_in(&self) -> (String, Value) {
        let tokens = self.realm.log_in(&self.user, self.client, "openid").answer;
        self.issued.lock().push(tokens.clone());
        (self.vault.store("runs", &tokens), tokens)
    }

    pub fn connect(&self) -> Value {
        let (reference, tokens) = self.log_in();
        let fields = json!({"family": FAMILY, "provider": "crm", "credential_ref": reference, "standing": false, "actor_id": "user-1"});
        self.publish("family.registered", fields);
        tokens
    }

    pub fn remove_connection(&self) {
        self.realm.log_out(&self.user);
    }

    pub fn ask(&self, request_id: &str, fields: Value) -> Value {
        self.ask_through(&self.api, request_id, fields)
    }

    pub fn ask_through(&self, api: &Api, request_id: &str, mut fields: Value) -> Value {
        fields["family"] = FAMILY.into();
        api.ask(&request(RUN, request_id, fields))
    }

    pub fn stored(&self, reference: &Value) -> Value {
        self.vault.get(&format!("secret/data/{}", text(reference)))["data"]["data"].clone()
    }

    pub fn refresh(&self, reference: &Value) -> Result<Value, String> {
        self.realm
            .refresh(self.client, &self.stored(reference))
            .inspect(|tokens| self.issued.lock().push(tokens.clone()))
    }

    pub fn report_rotation(&self, permit: &Value, tokens: &Value) {
        let (request_id, reference) = (&permit["request_id"], self.vault.store("runs", tokens));
        self.api.publish(
            json!({"type": "family.rotated", "family": FAMILY, "request_id": request_id, "credential_ref": reference}),
        );
    }

    /// Uses a permit, and reports what came of it.
    pub fn rotate(&self, permit: &Value) -> Result<Value, String> {
        assert_eq!(permit["reason"], "allowed");
        let refreshed = self.refresh(&permit["credential_ref"]);
        match &refreshed {
            Ok(tokens) => self.report_rotation(permit, tokens),
            Err(error) => self.publish(
                "renewal.failed",
                json!({"provider": "crm", "request_id": permit["request_id"], "permanent": true, "error": error}),
            ),
        }
        refreshed
    }

    /// The new tokens, or the gate's reason or the token server's error.
    pub fn renew(&self, action: &str) -> Result<Value, String> {
        let request_id = unique("renewal-");
        let mut decision = self.ask(&request_id, json!({"action": action}));
        if decision["reason"] == "stale_version" {
            decision = self.ask(&request_id, json!({"action": action, "family_version": decision["family_version"]}));
        }
        if decision["allowed"] == true { self.rotate(&decision) } else { Err(text(&decision["reason"])) }
    }

    pub fn refreshes(&self) -> usize {
        self.realm.refreshes(&self.user)
    }

    pub fn accepts(&self, tokens: &Value) -> bool {
        self.realm.accepts_access_token(tokens)
    }

    /// The destination: it acts if the token server vouches for the token.
    pub fn call(&self, tokens: &Value, action: &str) -> bool {
        let accepted = self.accepts(tokens);
        self.done.lock().extend(accepted.then(|| action.to_owned()));
        accepted
    }

    pub fn await_refusal(&self, tokens: &Value) {
        eventually("the token to be refused", || (!self.accepts(tokens)).then_some(()));
    }

    pub fn await_reauthorization_request(&self) -> String {
        text(&self.deployment.tail("commands").await_of("run.reauthorization_required", 1)[0]["reason"])
    }

    pub fn await_finding(&self, finding: &str) -> Value {
        self.deployment.tail("audit").await_of(finding, 1).remove(0)
    }

    /// Ends the run. Just `actions` were carried out, no token that was ever issued works, and none has leaked.
    pub fn finish(mut self, actions: &[&str]) {
        self.publish("run.completed", json!({}));
        let mut commands = self.deployment.tail("commands");
        eventually("the family to be revoked, and every revocation to close", || {
            commands.catch_up();
            let released = commands.of("credential.revoke").iter().any(|data| data["family"] == FAMILY);
            (released && self.api.get("/v1/revocations").1["items"] == json!([])).then_some(())
        });
        assert_eq!(*self.done.lock(), actions);
        let (issued, mut secrets) = (self.issued.into_inner(), vec![token("all")]);
        // Newest first: presenting a spent refresh token would itself kill the newer ones.
        for tokens in issued.iter().rev() {
            assert!(!self.realm.accepts_access_token(tokens));
            secrets.extend(["access_token", "refresh_token"].map(|name| text(&tokens[name])));
        }
        assert!(issued.iter().rev().all(|tokens| self.realm.refresh(self.client, tokens).is_err()));
        assert!(self.instances.iter_mut().all(|instance| instance.stop().success()));
        self.deployment.assert_nowhere(&secrets.iter().map(String::as_str).collect::<Vec<_>>());
    }
}
