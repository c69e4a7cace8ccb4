//! `[providers.NAME]`: where each provider is, and what runbound may revoke there.

use std::num::{NonZeroU16, NonZeroU32};

use serde::Deserialize;

use super::SettingsPath;
use crate::model::{Span, Text};

/// What every kind shares. Settings that are not named here go to [`DriverSettings`], which rejects unknown ones.
#[derive(Clone, Debug, Deserialize)]
pub struct ProviderSettings {
    /// Revocations that talk to the provider at once.
    pub concurrency: Option<NonZeroU16>,
    /// Revocations attempted per second.
    pub rate: Option<NonZeroU32>,
    /// The limit on one call.
    #[serde(default = "default_timeout")]
    pub timeout: Span,
    /// Certificate authorities to trust beside the system's.
    pub ca_file: Option<SettingsPath>,
    /// Allows a connection without TLS to a host other than this one.
    #[serde(default)]
    pub allow_plaintext: bool,
    #[serde(flatten)]
    pub driver: DriverSettings,
}

#[derive(Clone, Debug, Deserialize, strum::IntoStaticStr)]
#[serde(tag = "kind", rename_all = "kebab-case", deny_unknown_fields)]
#[strum(serialize_all = "kebab-case")]
pub enum DriverSettings {
    VaultToken(VaultTokenSettings),
    VaultLease(VaultLeaseSettings),
    Postgres(PostgresSettings),
    Oauth(Box<OauthSettings>),
    Keycloak(KeycloakSettings),
    Kubernetes(KubernetesSettings),
    Webhook(WebhookSettings),
    Kafka {
        /// Whether a consumer of the command topic answers with `grant.revoked`.
        #[serde(default = "yes")]
        confirm: bool,
    },
    ExpiryOnly {},
}

/// How to reach a Vault and log in: with a token, `approle` or `kubernetes`.
#[derive(Clone, Debug, Deserialize)]
pub struct VaultSettings {
    pub url: String,
    pub namespace: Option<String>,
    pub token_file: Option<SettingsPath>,
    pub token_env: Option<String>,
    pub approle: Option<AppRoleLogin>,
    pub kubernetes: Option<KubernetesLogin>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AppRoleLogin {
    pub mount: Option<String>,
    pub role_id: String,
    pub secret_id_file: Option<SettingsPath>,
    pub secret_id_env: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KubernetesLogin {
    pub mount: Option<String>,
    pub role: String,
    pub jwt_file: SettingsPath,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct VaultTokenSettings {
    #[serde(flatten)]
    pub vault: VaultSettings,
    #[serde(default)]
    pub untagged: Untagged,
}

/// What to do with a token that names no run or family.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Untagged {
    #[default]
    Refuse,
    Revoke,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct VaultLeaseSettings {
    #[serde(flatten)]
    pub vault: VaultSettings,
    pub prefixes: Vec<Text>,
    /// Whether the secrets engine really ends a credential with its lease.
    #[serde(default = "yes")]
    pub confirm: bool,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PostgresSettings {
    pub url: String,
    pub password_file: Option<SettingsPath>,
    pub password_env: Option<String>,
    pub prefixes: Vec<Text>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OauthSettings {
    pub revocation_url: String,
    pub introspection_url: Option<String>,
    pub client_id: String,
    pub client_secret_file: Option<SettingsPath>,
    pub client_secret_env: Option<String>,
    #[serde(default)]
    pub client_auth: ClientAuth,
    pub vault: VaultKvSettings,
}

/// Where the client's secret goes: the `Authorization` header or the form.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ClientAuth {
    #[default]
    Basic,
    Post,
}

/// The KV version 2 engine that holds OAuth tokens.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct VaultKvSettings {
    #[serde(flatten)]
    pub vault: VaultSettings,
    pub mount: Option<String>,
    pub prefixes: Vec<Text>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KeycloakSettings {
    pub url: String,
    pub realm: String,
    pub client_id: String,
    pub client_secret_file: Option<SettingsPath>,
    pub client_secret_env: Option<String>,
    /// The clients that runs log in through.
    pub clients: Vec<Text>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KubernetesSettings {
    pub url: String,
    pub token_file: Option<SettingsPath>,
    pub token_env: Option<String>,
    pub namespaces: Vec<Text>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WebhookSettings {
    pub url: String,
    pub secret_file: Option<SettingsPath>,
    pub secret_env: Option<String>,
    pub prefixes: Option<Vec<Text>>,
}

fn default_timeout() -> Span {
    Span::seconds(15)
}

fn yes() -> bool {
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unknown_setting_is_named_at_every_depth() {
        let oauth = "kind='oauth'\nrevocation_url='u'\nclient_id='c'\n[vault]\nurl='u'\nprefixes=['p']";
        for valid in [
            "kind='expiry-only'",
            "kind='kafka'\nrate=5",
            "kind='vault-token'\nurl='u'\ntimeout='1s'\ntoken_env='T'",
            "kind='vault-lease'\nurl='u'\nprefixes=['p']\n[approle]\nrole_id='r'",
            "kind='webhook'\nurl='u'",
            oauth,
        ] {
            toml::from_str::<ProviderSettings>(valid).unwrap();
            let error = toml::from_str::<ProviderSettings>(&format!("{valid}\ntpyo=1")).unwrap_err();
            assert!(error.message().contains("unknown field `tpyo`"), "{valid}: {error}");
        }
    }
}
