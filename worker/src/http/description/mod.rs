//! OpenAPI and AsyncAPI documents, built from the routes and types that the worker itself uses.
//! `schemas/json` holds the committed copies.

mod asyncapi;
mod for_generators;
mod openapi;

use serde_json::{Value, json};

pub use self::{asyncapi::asyncapi, openapi::openapi};

fn info(description: &str) -> Value {
    json!({
        "title": "vmjobs",
        "version": env!("CARGO_PKG_VERSION"),
        "description": description,
        "license": {"name": env!("CARGO_PKG_LICENSE")},
    })
}
