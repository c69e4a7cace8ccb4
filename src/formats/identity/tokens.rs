//! Checks a security event token's signature, issuer and audience.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Validation};
use serde::Deserialize;
use serde_json::Value;

use super::list;
use crate::config::{SsfSettings, read_text};
use crate::formats::Failure;
use crate::formats::remote::{Cache, Server};

/// A key that its issuer has withdrawn is trusted for about this long.
const KEY_LIFETIME: Duration = Duration::from_secs(600);
const MAX_KEY_ID_BYTES: usize = 512;

pub struct Verifier {
    /// Only a file, which may say anything, has none.
    settings: Option<SsfSettings>,
    keys: Keys,
}

enum Keys {
    None,
    File(Vec<Key>),
    /// By key id, so that a new id is what fetches the set again.
    Url(Cache<Option<String>, Arc<[DecodingKey]>>),
}

type Key = (Option<String>, DecodingKey);

/// Why a token was refused. RFC 8935 answers with the code, which starts the cause.
pub fn refusal(code: &str, cause: &str) -> Failure {
    Failure::Rejected(format!("{code}: {cause}"))
}

/// A set may also hold keys for encryption, and of kinds that are not known here. A shared secret is no public key.
fn signing_keys(set: &Value) -> Vec<Key> {
    let keys = list(&set["keys"]).iter().filter_map(|key| Jwk::deserialize(key).ok());
    keys.filter(|key| key.common.public_key_use != Some(PublicKeyUse::Encryption))
        .filter_map(|key| Some((key.common.key_id.clone(), DecodingKey::from_jwk(&key).ok()?)))
        .filter(|(_, key)| key.family() != AlgorithmFamily::Hmac)
        .collect()
}

fn candidates(keys: &[Key], wanted: &Option<String>) -> Result<Arc<[DecodingKey]>, Failure> {
    let fitting = keys.iter().filter(|(id, _)| wanted.is_none() || id.is_none() || id == wanted);
    let fitting: Arc<[_]> = fitting.map(|(_, key)| key.clone()).collect();
    if fitting.is_empty() {
        Err(refusal("invalid_key", "the issuer's key set lacks the token's `kid`"))
    } else {
        Ok(fitting)
    }
}

impl Keys {
    fn new(settings: &SsfSettings) -> Result<Self> {
        if let Some(file) = &settings.jwks_file {
            let keys = signing_keys(&serde_json::from_str(&read_text(file)?).context("`ssf.jwks_file` is not JSON")?);
            ensure!(!keys.is_empty(), "`ssf.jwks_file` holds no public signing key");
            return Ok(Self::File(keys));
        }
        let Some(url) = &settings.jwks_url else { return Ok(Self::None) };
        let server = Server::new("ssf.jwks_url", url, settings.ca_file.as_ref(), settings.allow_plaintext)?;
        Ok(Self::Url(Cache::new(Some(KEY_LIFETIME), move |wanted| {
            let (status, set) = server.call(&[], None)?;
            match signing_keys(&set) {
                keys if status.is_success() && !keys.is_empty() => candidates(&keys, wanted),
                _ => {
                    Err(server
                        .outage(&format!("answered HTTP {} and no signing key for `ssf.jwks_url`", status.as_u16())))
                }
            }
        })))
    }
}

impl Verifier {
    pub fn new(settings: Option<SsfSettings>) -> Result<Self> {
        // It fails only if another source has installed it.
        let _ = jsonwebtoken_openssl::install_default();
        Ok(Self { keys: settings.as_ref().map_or(Ok(Keys::None), Keys::new)?, settings })
    }

    /// The claims of a token, or claims that came bare.
    pub(super) fn verify(&mut self, token: Value) -> Result<Value, Failure> {
        let claims = match token {
            Value::String(compact) => self.signed_claims(&compact)?,
            bare if self.settings.as_ref().is_none_or(|settings| settings.allow_unsigned) => bare,
            _ => return Err(refusal("invalid_request", "not a signed token, and `ssf.allow_unsigned` is not set")),
        };
        if !claims["events"].is_object() {
            return Err(refusal("invalid_request", "not a security event token: it has no `events` object"));
        }
        match &self.settings {
            Some(ours) if claims["iss"] != ours.issuer => Err(refusal("invalid_issuer", "`iss` is not `ssf.issuer`")),
            Some(ours) if !list(&claims["aud"]).iter().any(|audience| *audience == ours.audience) => {
                Err(refusal("invalid_audience", "`aud` lacks `ssf.audience`"))
            }
            _ => Ok(claims),
        }
    }

    fn signed_claims(&mut self, token: &str) -> Result<Value, Failure> {
        let header = jsonwebtoken::decode_header(token).ok();
        let header = header
            .filter(|it| it.alg.family() != AlgorithmFamily::Hmac && it.crit.is_none())
            .filter(|it| it.kid.as_ref().is_none_or(|id| id.len() <= MAX_KEY_ID_BYTES))
            .ok_or_else(|| refusal("invalid_request", "not a JWT signed with RSA, ECDSA or EdDSA"))?;
        let keys = match &mut self.keys {
            Keys::None => {
                Err(refusal("invalid_key", "no key can check its signature: set `ssf.jwks_url` or `ssf.jwks_file`"))
            }
            Keys::File(keys) => candidates(keys, &header.kid),
            Keys::Url(cache) => cache.get(&header.kid),
        }?;
        // An event stays true, however late it is read.
        let mut validation = Validation::new(header.alg);
        (validation.validate_exp, validation.validate_aud) = (false, false);
        validation.required_spec_claims.clear();
        let mut fitting = keys.iter().filter(|key| key.family() == header.alg.family());
        let verified = fitting.find_map(|key| jsonwebtoken::decode(token, key, &validation).ok());
        verified.map(|token| token.claims).ok_or_else(|| refusal("invalid_key", "its signature is not the issuer's"))
    }
}
