//! Vault and OpenBao.

mod client;
mod kv;
mod leases;
mod tokens;

pub(super) use kv::{Entry, Kv};
pub(super) use leases::Leases;
pub(super) use tokens::Tokens;
