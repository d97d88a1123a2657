//! The formats that users write and read: job files, the committed schemas, and the docs' examples.

mod actions;
mod as_typed;
mod files;
mod generated;
mod jobs;
mod results;
mod schema;
