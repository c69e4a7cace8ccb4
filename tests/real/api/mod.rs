//! The HTTP API, through the real binary.

mod gate;
mod guards;
mod reading;
mod tutorial;
