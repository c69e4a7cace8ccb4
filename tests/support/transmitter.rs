//! Signs security event tokens with OpenSSL directly, and so shares no JWT code with the product.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use openssl::hash::MessageDigest;
use openssl::pkey::{PKey, Private};
use openssl::rsa::Rsa;
use openssl::sign::Signer;
use serde_json::{Value, json};

pub const ISSUER_AND_AUDIENCE: &str = "ssf.issuer = 'https://idp.example'\nssf.audience = 'runbound'";

pub struct Transmitter {
    key: PKey<Private>,
    key_id: &'static str,
}

impl Transmitter {
    pub fn new(key_id: &'static str) -> Self {
        Self { key: PKey::from_rsa(Rsa::generate(2048).unwrap()).unwrap(), key_id }
    }

    pub fn key_set(&self) -> Value {
        let rsa = self.key.rsa().unwrap();
        let [n, e] = [rsa.n(), rsa.e()].map(|number| BASE64.encode(number.to_vec()));
        json!({"keys": [{"kty": "unheard-of"}, {"kty": "RSA", "use": "sig", "kid": self.key_id, "n": n, "e": e}]})
    }

    pub fn sign(&self, claims: &Value) -> String {
        let signed = signing_input(&json!({"alg": "RS256", "typ": "secevent+jwt", "kid": self.key_id}), claims);
        let signature = Signer::new(MessageDigest::sha256(), &self.key).unwrap().sign_oneshot_to_vec(signed.as_bytes());
        format!("{signed}.{}", BASE64.encode(signature.unwrap()))
    }
}

pub fn signing_input(header: &Value, claims: &Value) -> String {
    [header, claims].map(|part| BASE64.encode(part.to_string())).join(".")
}

/// `name` is a URI, or such as `risc/account-disabled`.
pub fn claims(name: &str, subject: Value, event: Value) -> Value {
    let uri = match name.split_once('/') {
        Some((profile, name)) if !profile.contains(':') => {
            format!("https://schemas.openid.net/secevent/{profile}/event-type/{name}")
        }
        _ => name.into(),
    };
    json!({"iss": "https://idp.example", "aud": ["other", "runbound"], "jti": "t1", "sub_id": subject, "events": {uri: event}})
}

pub fn disabling(user: &str) -> Value {
    claims("risc/account-disabled", json!({"format": "opaque", "id": user}), json!({}))
}
