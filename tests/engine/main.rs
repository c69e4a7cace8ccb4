//! Tests of the engine that need no server.

mod notation;
mod properties;
mod rig;
mod scale;
mod schemas;
mod seeds;
mod simulation;
mod story;
mod timelines;
