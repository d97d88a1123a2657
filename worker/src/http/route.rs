//! A route with all that is said of it, so that the router and the OpenAPI document cannot disagree.

use std::sync::Arc;

use axum::{
    Extension,
    extract::Request,
    handler::Handler,
    http::{Method, StatusCode},
    middleware::{Next, from_fn},
    routing::{self, MethodRouter},
};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::Value;
use vmjobs_schemas::Owner;

use super::{
    guard::Need,
    input::Query,
    problem::{Kind, Refusal},
    state::Api,
};
use crate::access::Caller;

pub type SchemaOf = fn(&mut SchemaGenerator) -> Schema;

pub struct Route {
    pub method: Method,
    pub path: &'static str,
    /// The name of its function in a generated client.
    pub id: &'static str,
    pub summary: &'static str,
    pub need: Need,
    owners: Owners,
    pub parameters: Vec<Parameter>,
    pub body: Option<SchemaOf>,
    pub answers: Vec<Answer>,
    /// Beyond those that any route can have.
    pub problems: Vec<Kind>,
    pub handler: MethodRouter<Arc<Api>>,
}

/// What a route is to a client that has `owners`.
#[derive(Clone, Copy)]
pub enum Owners {
    Barred,
    /// It shows and changes one owner's things, and the client must say whose.
    One,
    /// The client need name no owner in the query.
    Optional,
}

/// The owner for whom a request is made. With none, lists have everybody's things, and a name is one with no owner.
#[derive(Clone)]
pub struct ForOwner(pub Option<Owner>);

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
            owners: Owners::Barred,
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

    pub fn for_owners(self, owners: Owners) -> Self {
        let description =
            "The owner for whom the request is made. A client with several `owners` must give it.";
        Self { owners, ..self }.query("owner", serde_json::json!({"type": "string"}), description)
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

    /// Gives the handler its [`ForOwner`], and a [`Query`] that holds only parameters which the route has declared.
    pub fn checked(self) -> Self {
        let in_query = self.parameters.iter().filter(|parameter| parameter.place == "query");
        let (known, owners): (Arc<[&str]>, _) =
            (in_query.map(|parameter| parameter.name).collect(), self.owners);
        let check = move |Extension(caller): Extension<Arc<Caller>>, mut request: Request, next: Next| {
            let query = Query::parse(request.uri().query().unwrap_or_default(), &known);
            async move {
                if matches!(owners, Owners::Barred) && caller.rights.owners.is_some() {
                    return Err(caller.may_not("do this: it concerns every owner").into());
                }
                let query = query?;
                let owner = match (owners, query.one("owner")?) {
                    (Owners::Optional, None) => None,
                    (_, named) => caller.owner(named)?,
                };
                request.extensions_mut().insert(ForOwner(owner));
                request.extensions_mut().insert(query);
                Ok::<_, Refusal>(next.run(request).await)
            }
        };
        Self { handler: self.handler.route_layer(from_fn(check)), ..self }
    }
}
