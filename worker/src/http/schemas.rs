//! The JSON Schemas that the routes and the API's descriptions share.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, generate::SchemaSettings};
use serde_json::Value;
use vmjobs_schemas::{Event, Job, Report};

pub const SCHEMAS: &str = "/components/schemas";

pub fn generator(settings: SchemaSettings) -> SchemaGenerator {
    settings.with(|settings| settings.definitions_path = SCHEMAS.into()).into_generator()
}

/// A job whose key may be in a header.
pub struct SubmittedJob;

impl JsonSchema for SubmittedJob {
    fn schema_name() -> Cow<'static, str> {
        "Job".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let mut schema = Job::json_schema(generator);
        if let Some(Value::Array(required)) = schema.get_mut("required") {
            required.retain(|field| field != "key");
        }
        schema
    }
}

/// An event that is known to be a job's result.
pub struct ResultEvent;

impl JsonSchema for ResultEvent {
    fn schema_name() -> Cow<'static, str> {
        "ResultEvent".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let mut schema = Event::json_schema(generator);
        schema.insert("description".into(), "How a job ended, as a CloudEvent.".into());
        *schema.pointer_mut("/properties/data").expect("an event has data") =
            generator.subschema_for::<Report>().into();
        schema
    }
}
