//! Faults under load, on real Kafka. The slow ones are ignored by default; `ops/fault-suite` runs them all.

mod brokers;
mod cluster;
mod deployments;
mod load;
mod owners;
mod security;
mod sources;
mod storage;
mod trial;
