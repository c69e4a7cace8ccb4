//! Tests of the engine that need no server.

mod notation;
mod rig;
mod scale;
mod schemas;
mod timelines;
