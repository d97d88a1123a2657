//! The Python, TypeScript and Rust clients of the HTTP API, and those that generators make from its document.

mod generated;
mod made;
mod python;
mod rig;
mod rust;
mod typescript;
