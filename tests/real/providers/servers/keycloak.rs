mod single_use;

use std::sync::OnceLock;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use reqwest::Method;
use reqwest::blocking::{Client, RequestBuilder};
use reqwest::header::{ACCEPT, COOKIE, LOCATION, SET_COOKIE};
use serde_json::{Value, json};

use super::vault::Vault;
use super::{accepted, http, must, secret_file, setting, text, unique};

/// With characters that HTTP Basic must escape.
const CLIENT_SECRET: &str = "s3cr3t+of:the/client%";
const REDIRECT: &str = "http://127.0.0.1/back";

/// A realm with the clients `agent` (set up for introspection), `plain` and `portal` (all defaults), and the
/// service accounts `runbound` and `roleless`.
pub struct Realm {
    url: String,
    name: String,
    admin: String,
    client: Client,
}

pub struct User {
    name: String,
    pub id: String,
}

pub struct Tokens {
    client: &'static str,
    /// The token endpoint's answer, which is also what a broker stores in Vault.
    pub answer: Value,
}

impl Tokens {
    pub fn session(&self) -> String {
        let token = text(&self.answer["access_token"]);
        let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1).unwrap()).unwrap();
        let claims: Value = serde_json::from_slice(&claims).unwrap();
        format!("{}/{}", text(&claims["sub"]), text(&claims["sid"]))
    }
}

impl Realm {
    pub fn shared() -> &'static Self {
        static REALM: OnceLock<Realm> = OnceLock::new();
        REALM.get_or_init(Self::create)
    }

    pub fn create() -> Self {
        let (url, name) = (setting("TEST_KEYCLOAK_URL"), unique("realm-"));
        let client = http().redirect(reqwest::redirect::Policy::none()).build().unwrap();
        let password = setting("TEST_KEYCLOAK_PASSWORD");
        let form =
            [("grant_type", "password"), ("client_id", "admin-cli"), ("username", "admin"), ("password", &password)];
        let log_in = || {
            let endpoint = format!("{url}/realms/master/protocol/openid-connect/token");
            text(&must(client.post(endpoint).form(&form))["access_token"])
        };
        let an_hour = json!({ "accessTokenLifespan": 3600 });
        // Keycloak refuses changes to realms that overlap.
        static ONE_AT_A_TIME: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
        let _turn = ONE_AT_A_TIME.lock();
        must(client.put(format!("{url}/admin/realms/master")).bearer_auth(log_in()).json(&an_hour));
        let confidential = |id: &str, attributes: Value| {
            json!({
                "clientId": id, "secret": CLIENT_SECRET, "redirectUris": [REDIRECT], "attributes": attributes,
                "directAccessGrantsEnabled": true, "serviceAccountsEnabled": matches!(id, "runbound" | "roleless"),
            })
        };
        let realm = json!({
            "realm": name, "enabled": true, "accessTokenLifespan": 3600,
            "passwordPolicy": "hashAlgorithm(pbkdf2-sha256) and hashIterations(1)",
            "clients": [
                confidential("agent", json!({ "allow.token.introspection.without.audience.check": "true" })),
                confidential("plain", json!({})), confidential("portal", json!({})),
                confidential("runbound", json!({})), confidential("roleless", json!({})),
            ],
            "users": [{
                "username": "service-account-runbound", "enabled": true, "serviceAccountClientId": "runbound",
                "clientRoles": { "realm-management": ["manage-users"] },
            }],
        });
        must(client.post(format!("{url}/admin/realms")).bearer_auth(log_in()).json(&realm));
        Self { admin: log_in(), url, name, client }
    }

    pub fn admin(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}/admin/realms/{}/{path}", self.url, self.name)).bearer_auth(&self.admin)
    }

    /// The API that a user manages their own account with.
    pub fn account(&self, method: Method, tokens: &Tokens, path: &str) -> RequestBuilder {
        let url = format!("{}/realms/{}/account/{path}", self.url, self.name);
        self.client
            .request(method, url)
            .header(ACCEPT, "application/json")
            .bearer_auth(text(&tokens.answer["access_token"]))
    }

    fn endpoint(&self, name: &str) -> String {
        format!("{}/realms/{}/protocol/openid-connect/{name}", self.url, self.name)
    }

    pub fn as_client(&self, client: &str, endpoint: &str, form: &[(&str, &str)]) -> RequestBuilder {
        let form = [form, &[("client_id", client), ("client_secret", CLIENT_SECRET)]].concat();
        self.client.post(self.endpoint(endpoint)).form(&form)
    }

    pub fn user(&self) -> User {
        let name = unique("user-");
        must(self.admin(Method::POST, "users").json(&json!({
            "username": name, "enabled": true, "email": format!("{name}@example.com"), "firstName": "A", "lastName": "B",
            "credentials": [{ "type": "password", "value": name }],
        })));
        let id = text(&must(self.admin(Method::GET, &format!("users?username={name}")))[0]["id"]);
        User { name, id }
    }

    pub fn set_enabled(&self, user: &User, enabled: bool) {
        must(self.admin(Method::PUT, &format!("users/{}", user.id)).json(&json!({ "enabled": enabled })));
    }

    /// Starts a session of its own.
    pub fn log_in(&self, user: &User, client: &'static str, scope: &str) -> Tokens {
        let form = [("grant_type", "password"), ("username", &user.name), ("password", &user.name), ("scope", scope)];
        Tokens { client, answer: must(self.as_client(client, "token", &form)) }
    }

    /// Signs in once as a browser would, and gets tokens for each client and scope from that one session.
    pub fn single_sign_on<const N: usize>(&self, user: &User, logins: [(&'static str, &str); N]) -> [Tokens; N] {
        // Keycloak marks its cookies `Secure`, so a cookie store would not send them over http.
        let mut cookies = std::collections::BTreeMap::new();
        let mut browse = |request: RequestBuilder| {
            let header: String = cookies.iter().map(|(name, value)| format!("{name}={value}; ")).collect();
            let response = request.header(COOKIE, header).send().unwrap();
            for cookie in response.headers().get_all(SET_COOKIE) {
                let (name, value) = cookie.to_str().unwrap().split(';').next().unwrap().split_once('=').unwrap();
                cookies.insert(name.to_owned(), value.to_owned());
            }
            response
        };
        logins.map(|(client, scope)| {
            let query =
                [("client_id", client), ("scope", scope), ("response_type", "code"), ("redirect_uri", REDIRECT)];
            let mut response = browse(self.client.get(self.endpoint("auth")).query(&query));
            let back = loop {
                let here = response.url().clone();
                if let Some(location) = response.headers().get(LOCATION) {
                    match here.join(location.to_str().unwrap()).unwrap() {
                        back if back.as_str().starts_with(REDIRECT) => break back,
                        onward => response = browse(self.client.get(onward)),
                    }
                    continue;
                }
                let page = response.error_for_status().unwrap().text().unwrap();
                let quoted = |start| Some(page.split_once(start)?.1.split('"').next()?.replace("&amp;", "&"));
                // Only the consent form has a code.
                let form = match quoted("name=\"code\" value=\"") {
                    Some(code) => [("code", code), ("accept", "Yes".into())],
                    None => [("username", user.name.clone()), ("password", user.name.clone())],
                };
                response = browse(self.client.post(here.join(&quoted("action=\"").unwrap()).unwrap()).form(&form));
            };
            let code = back.query_pairs().find(|(name, _)| name == "code").unwrap().1;
            let form = [("grant_type", "authorization_code"), ("code", &code), ("redirect_uri", REDIRECT)];
            Tokens { client, answer: must(self.as_client(client, "token", &form)) }
        })
    }

    /// Whether the access token and the refresh token each work.
    pub fn accepts(&self, tokens: &Tokens) -> [bool; 2] {
        let refresh = [("grant_type", "refresh_token"), ("refresh_token", &text(&tokens.answer["refresh_token"]))];
        [
            accepted(self.client.get(self.endpoint("userinfo")).bearer_auth(text(&tokens.answer["access_token"])), 401),
            accepted(self.as_client(tokens.client, "token", &refresh), 400),
        ]
    }

    /// What the access token's own client is told about it.
    pub fn introspects_as_active(&self, tokens: &Tokens) -> bool {
        let token = text(&tokens.answer["access_token"]);
        must(self.as_client(tokens.client, "token/introspect", &[("token", &token)]))["active"] == true
    }

    fn client_settings(client: &str) -> String {
        format!("client_id = {client:?}\nclient_secret_file = {:?}\n", secret_file(CLIENT_SECRET))
    }

    pub fn session_settings(&self) -> String {
        let client = Self::client_settings("runbound");
        format!("kind = 'keycloak'\nurl = {:?}\nrealm = {:?}\nclients = ['agent']\n{client}", self.url, self.name)
    }

    pub fn oauth_settings(&self, client: &str, vault: &Vault) -> String {
        format!(
            "kind = 'oauth'\nrevocation_url = {:?}\nintrospection_url = {:?}\n{}{}",
            self.endpoint("revoke"),
            self.endpoint("token/introspect"),
            Self::client_settings(client),
            vault.kv_settings(),
        )
    }
}
