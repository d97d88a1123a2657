//! OpenAPI and AsyncAPI documents, built from the routes and types that the worker itself uses.
//! `schemas/json` holds the committed copies.

mod asyncapi;
mod openapi;

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, generate::SchemaSettings};
use serde_json::{Value, json};
use vmjobs_schemas::{Job, job_schema};

pub use self::{asyncapi::asyncapi, openapi::openapi};

const SCHEMAS: &str = "/components/schemas";

fn generator(settings: SchemaSettings) -> SchemaGenerator {
    settings.with(|settings| settings.definitions_path = SCHEMAS.into()).into_generator()
}

fn info(description: &str) -> Value {
    json!({
        "title": "vmjobs",
        "version": env!("CARGO_PKG_VERSION"),
        "description": description,
        "license": {"name": env!("CARGO_PKG_LICENSE")},
    })
}

/// A job's schema, with the rule that ties `spec` to `vm` or `pool`.
fn whole_job(generator: &mut SchemaGenerator) -> Schema {
    let mut schema = Job::json_schema(generator);
    let rule = job_schema()["oneOf"].to_string().replace("#/$defs", &format!("#{SCHEMAS}"));
    schema.insert("oneOf".into(), serde_json::from_str(&rule).expect("it is still JSON"));
    schema
}

/// A job whose key may be in a header.
pub struct Submission;

impl JsonSchema for Submission {
    fn schema_name() -> Cow<'static, str> {
        "Job".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let mut schema = whole_job(generator);
        if let Some(Value::Array(required)) = schema.get_mut("required") {
            required.retain(|field| field != "key");
        }
        schema
    }
}
