//! A realm whose refresh tokens work once: using one again kills the newest tokens too.

use std::sync::OnceLock;

use reqwest::Method;
use serde_json::{Value, json};

use super::{CLIENT_SECRET, Realm, User, accepted, must, text};

impl Realm {
    /// It also has the client `brief`, whose access tokens last 8 s.
    pub fn single_use() -> &'static Self {
        static REALM: OnceLock<Realm> = OnceLock::new();
        REALM.get_or_init(|| {
            let realm = Self::create();
            must(realm.admin(Method::PUT, "").json(&json!({
                "revokeRefreshToken": true, "refreshTokenMaxReuse": 0,
                "eventsEnabled": true, "enabledEventTypes": ["REFRESH_TOKEN", "REFRESH_TOKEN_ERROR"],
            })));
            let attributes = json!({ "access.token.lifespan": "8", "allow.token.introspection.without.audience.check": "true" });
            let client = json!({ "clientId": "brief", "secret": CLIENT_SECRET, "directAccessGrantsEnabled": true, "attributes": attributes });
            must(realm.admin(Method::POST, "clients").json(&client));
            realm
        })
    }

    /// The token endpoint's answer, or its `error`.
    pub fn refresh(&self, client: &str, tokens: &Value) -> Result<Value, String> {
        let form = [("grant_type", "refresh_token"), ("refresh_token", &text(&tokens["refresh_token"]))];
        let answer: Value = self.as_client(client, "token", &form).send().unwrap().json().unwrap();
        answer.get("error").map(text).map_or(Ok(answer), Err)
    }

    pub fn accepts_access_token(&self, tokens: &Value) -> bool {
        accepted(self.client.get(self.endpoint("userinfo")).bearer_auth(text(&tokens["access_token"])), 401)
    }

    /// How many refresh requests reached Keycloak for the user, by its own record, whatever came of them.
    pub fn refreshes(&self, user: &User) -> usize {
        must(self.admin(Method::GET, &format!("events?user={}&max=100000", user.id))).as_array().unwrap().len()
    }

    pub fn log_out(&self, user: &User) {
        must(self.admin(Method::POST, &format!("users/{}/logout", user.id)));
    }
}
