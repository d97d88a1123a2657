//! A route with all that is said of it, so that the router and the OpenAPI document cannot disagree.

use std::sync::Arc;

use axum::{
    extract::Request,
    handler::Handler,
    http::{Method, StatusCode},
    middleware::{Next, from_fn},
    routing::{self, MethodRouter},
};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::Value;

use super::{
    guard::Need,
    input::Query,
    problem::{Kind, Refusal},
    state::Api,
};

pub type SchemaOf = fn(&mut SchemaGenerator) -> Schema;

pub struct Route {
    pub method: Method,
    pub path: &'static str,
    /// The name of its function in a generated client.
    pub id: &'static str,
    pub summary: &'static str,
    pub need: Need,
    pub parameters: Vec<Parameter>,
    pub body: Option<SchemaOf>,
    pub answers: Vec<Answer>,
    /// Beyond those that any route can have.
    pub problems: Vec<Kind>,
    pub handler: MethodRouter<Arc<Api>>,
}

pub struct Parameter {
    pub name: &'static str,
    /// `query` or `header`.
    pub place: &'static str,
    pub description: &'static str,
    pub schema: Value,
}

pub struct Answer {
    pub status: StatusCode,
    pub description: &'static str,
    pub content_type: &'static str,
    pub schema: SchemaOf,
}

impl Route {
    pub fn get<T: 'static>(path: &'static str, handler: impl Handler<T, Arc<Api>>) -> Self {
        Self::new(Method::GET, path, routing::get(handler))
    }

    pub fn post<T: 'static>(path: &'static str, handler: impl Handler<T, Arc<Api>>) -> Self {
        Self::new(Method::POST, path, routing::post(handler))
    }

    /// It starts with the highest need, so that a forgotten one opens nothing.
    fn new(method: Method, path: &'static str, handler: MethodRouter<Arc<Api>>) -> Self {
        Self {
            method,
            path,
            id: "",
            summary: "",
            need: Need::OperatorOfEveryTarget,
            parameters: Vec::new(),
            body: None,
            answers: Vec::new(),
            problems: Vec::new(),
            handler,
        }
    }

    pub fn is(self, id: &'static str, need: Need, summary: &'static str) -> Self {
        Self { id, need, summary, ..self }
    }

    pub fn query(mut self, name: &'static str, schema: Value, description: &'static str) -> Self {
        self.parameters.push(Parameter { name, place: "query", description, schema });
        self
    }

    pub fn header(mut self, name: &'static str, description: &'static str) -> Self {
        let schema = serde_json::json!({"type": "string"});
        self.parameters.push(Parameter { name, place: "header", description, schema });
        self
    }

    pub fn limit(self) -> Self {
        let (default, most) = (Query::USUAL_LIMIT, Query::HIGHEST_LIMIT);
        let schema =
            serde_json::json!({"type": "integer", "minimum": 1, "maximum": most, "default": default});
        self.query("limit", schema, "How many to list, at most.")
    }

    pub fn takes<T: JsonSchema>(self) -> Self {
        Self { body: Some(SchemaGenerator::subschema_for::<T>), ..self }
    }

    pub fn gives<T: JsonSchema>(self, description: &'static str) -> Self {
        self.answers::<T>(StatusCode::OK, "application/json", description)
    }

    pub fn answers<T: JsonSchema>(
        mut self,
        status: StatusCode,
        content_type: &'static str,
        description: &'static str,
    ) -> Self {
        self.answers.push(Answer {
            status,
            description,
            content_type,
            schema: SchemaGenerator::subschema_for::<T>,
        });
        self
    }

    pub fn may_refuse(mut self, problems: &[Kind]) -> Self {
        self.problems.extend(problems);
        self
    }

    /// Gives the handler a [`Query`] that holds only parameters which the route has declared.
    pub fn checked(self) -> Self {
        let in_query = self.parameters.iter().filter(|parameter| parameter.place == "query");
        let known: Arc<[&str]> = in_query.map(|parameter| parameter.name).collect();
        let check = move |mut request: Request, next: Next| {
            let query = Query::parse(request.uri().query().unwrap_or_default(), &known);
            async move {
                request.extensions_mut().insert(query?);
                Ok::<_, Refusal>(next.run(request).await)
            }
        };
        Self { handler: self.handler.route_layer(from_fn(check)), ..self }
    }
}
