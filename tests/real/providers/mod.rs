//! Revoking at real providers. One file per driver tries it alone; `served` goes through the binary and Kafka.

mod direct;
mod keycloak;
mod kubernetes;
mod oauth;
mod postgres;
mod servers;
mod vault;
mod webhook;
