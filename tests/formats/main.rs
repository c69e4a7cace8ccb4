//! Every input format, from bytes to events, and the commands that read files.

mod native;
mod openlineage;
mod redaction;
mod replay;
mod support;
