//! Every input format, from bytes to events, and the commands that read files.

mod avro;
mod compatibility;
mod demo;
mod inspect;
mod keycloak;
mod mapping;
mod native;
mod okta;
mod openlineage;
mod redaction;
mod registry;
mod replay;
mod settings;
mod shipped_mappings;
mod ssf;
#[path = "../support/stub.rs"]
mod stub;
mod support;
#[path = "../support/transmitter.rs"]
mod transmitter;
