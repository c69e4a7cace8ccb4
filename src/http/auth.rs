//! Bearer tokens and their roles.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use axum::extract::FromRequestParts;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode};
use parking_lot::Mutex;
use secrecy::ExposeSecret;
use strum::VariantArray;

use super::hooks::Hook;
use super::peers::FORWARDED;
use super::{Api, Problem};
use crate::config::{Settings, SourceSettings, TokenRole, read_secret};
use crate::formats::Decoder;
use crate::model::Text;

const MIN_TOKEN_BYTES: usize = 16;

/// Everyone who may call.
pub struct Tokens {
    bearers: Vec<Arc<Token>>,
    pub(super) hooks: Vec<Hook>,
}

pub struct Token {
    pub name: Text,
    /// Digests compare in constant time, whatever the lengths of the tokens.
    digest: blake3::Hash,
    roles: Vec<TokenRole>,
    /// Each token is a source, with the source roles among its own.
    pub decoder: Mutex<Decoder>,
}

impl Tokens {
    pub fn load(settings: &Settings) -> Result<Self> {
        let mut tokens =
            Self { bearers: Vec::new(), hooks: settings.hooks.iter().map(Hook::new).collect::<Result<_>>()? };
        for token in &settings.http.tokens {
            read_secret("token", token.token_file.as_ref(), token.token_env.as_deref())
                .and_then(|secret| tokens.add(&token.name, secret.expose_secret(), &token.roles, settings))
                .with_context(|| format!("the HTTP token {}", token.name))?;
        }
        Ok(tokens)
    }

    /// Makes up a token with every role, and returns it.
    pub fn add_for_development(&mut self, settings: &Settings) -> Result<String> {
        let secret = format!("dev-{:016x}{:016x}", getrandom::u64()?, getrandom::u64()?);
        self.add("dev", &secret, TokenRole::VARIANTS, settings)?;
        Ok(secret)
    }

    fn add(&mut self, name: &str, secret: &str, roles: &[TokenRole], settings: &Settings) -> Result<()> {
        let digest = digest_of(secret)?;
        ensure!(self.bearers.iter().all(|other| other.digest != digest), "another token has the same value");
        let source_roles = roles.iter().filter_map(|role| role.as_source()).collect();
        let source =
            SourceSettings { topic: format!("http/{name}").into(), roles: Some(source_roles), ..Default::default() };
        let decoder = Mutex::new(Decoder::new(source, &settings.avro)?);
        self.bearers.push(Arc::new(Token { name: name.into(), digest, roles: roles.to_vec(), decoder }));
        Ok(())
    }

    fn find(&self, header: &HeaderValue) -> Option<&Arc<Token>> {
        let (_, secret) =
            header.to_str().ok()?.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))?;
        let digest = blake3::hash(secret.trim().as_bytes());
        self.bearers.iter().find(|token| token.digest == digest)
    }
}

pub fn digest_of(secret: &str) -> Result<blake3::Hash> {
    ensure!(
        secret.len() >= MIN_TOKEN_BYTES,
        "it is shorter than {MIN_TOKEN_BYTES} characters; try `openssl rand -hex 32`"
    );
    ensure!(
        secret.bytes().all(|byte| byte.is_ascii_graphic()),
        "it holds a space, or a character that a header cannot"
    );
    Ok(blake3::hash(secret.as_bytes()))
}

/// Whoever presented a known token.
pub struct Caller {
    pub token: Arc<Token>,
    /// Passed on to the shard's owner, which checks it again.
    pub authorization: HeaderValue,
    /// Another instance sent the call here, so it goes no further.
    pub is_forwarded: bool,
}

impl FromRequestParts<Arc<Api>> for Caller {
    type Rejection = Problem;

    async fn from_request_parts(request: &mut Parts, api: &Arc<Api>) -> Result<Self, Problem> {
        let unknown = |detail| Problem::new(StatusCode::UNAUTHORIZED, detail);
        let mut authorization = request.headers.get(AUTHORIZATION).ok_or_else(|| unknown("a token is needed"))?.clone();
        authorization.set_sensitive(true);
        let token =
            api.tokens.find(&authorization).ok_or_else(|| unknown("the token is not one of `http.tokens`"))?.clone();
        Ok(Self { token, authorization, is_forwarded: request.headers.contains_key(FORWARDED) })
    }
}

impl Caller {
    pub fn needs_one_of(&self, roles: &[TokenRole]) -> Result<(), Problem> {
        if roles.iter().any(|role| self.token.roles.contains(role)) {
            return Ok(());
        }
        let roles: Vec<_> = roles.iter().map(TokenRole::to_string).collect();
        Err(Problem::new(StatusCode::FORBIDDEN, format!("the token needs the role {}", roles.join(" or "))))
    }
}
