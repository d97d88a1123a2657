//! The JSON Schemas that the routes and the API's descriptions share.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, generate::SchemaSettings};
use serde_json::Value;
use vmjobs_schemas::{Job, job_schema};

const SCHEMAS: &str = "/components/schemas";

pub fn generator(settings: SchemaSettings) -> SchemaGenerator {
    settings.with(|settings| settings.definitions_path = SCHEMAS.into()).into_generator()
}

/// A job's schema, with the rule that ties `spec` to `vm` or `pool`.
pub fn whole_job(generator: &mut SchemaGenerator) -> Schema {
    let mut schema = Job::json_schema(generator);
    let rule = job_schema()["oneOf"].to_string().replace("#/$defs", &format!("#{SCHEMAS}"));
    schema.insert("oneOf".into(), serde_json::from_str(&rule).expect("it is still JSON"));
    schema
}

/// A job whose key may be in a header.
pub struct SubmittedJob;

impl JsonSchema for SubmittedJob {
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
