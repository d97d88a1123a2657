//! The parts of a request, read strictly: whatever is wrong with one is a problem that names it.

use std::{fmt::Display, str::FromStr, sync::Arc};

use axum::{
    body::HttpBody,
    extract::{FromRequest, FromRequestParts, Path, Request},
    http::{HeaderMap, request::Parts},
};
use futures::TryStreamExt;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::timeout;
use vmjobs_schemas::{Problem, limits};

use super::{
    problem::{Kind, Refusal},
    state::Api,
};

pub fn header_text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// The one variable in a route's path.
pub struct Named(pub String);

impl<S: Send + Sync> FromRequestParts<S> for Named {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Refusal> {
        let path = Path::from_request_parts(parts, state).await;
        path.map(|Path(name)| Self(name))
            .map_err(|_| Refusal::new(Kind::InvalidRequest, "the path is not UTF-8"))
    }
}

/// The query string.
#[derive(Clone)]
pub struct Query(Vec<(String, String)>);

impl Query {
    /// A misspelled filter that was ignored would select too much.
    pub fn parse(query: &str, known: &[&str]) -> Result<Self, Refusal> {
        let pairs: Vec<_> = url::form_urlencoded::parse(query.as_bytes()).into_owned().collect();
        match pairs.iter().find(|(name, _)| !known.contains(&name.as_str())) {
            None => Ok(Self(pairs)),
            Some((name, _)) => Err(invalid(
                name,
                match vmjobs_schemas::nearest(name, known.iter().copied()) {
                    Some(nearest) => format!("unknown parameter; did you mean `{nearest}`?"),
                    None => "unknown parameter".into(),
                },
            )),
        }
    }

    pub fn all<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Vec<T>, Refusal> {
        let given = self.0.iter().filter(|(given, _)| given == name);
        given.map(|(_, text)| text.parse().map_err(|error| invalid(name, error))).collect()
    }

    pub fn one<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>, Refusal> {
        let mut values = self.all(name)?;
        if values.len() > 1 { Err(invalid(name, "it is given more than once")) } else { Ok(values.pop()) }
    }

    /// `limit`, the length of a list.
    pub fn limit(&self) -> Result<u32, Refusal> {
        match self.one("limit")?.unwrap_or(Self::USUAL_LIMIT) {
            limit @ 1..=Self::HIGHEST_LIMIT => Ok(limit),
            _ => Err(invalid("limit", format_args!("must be from 1 to {}", Self::HIGHEST_LIMIT))),
        }
    }

    pub const USUAL_LIMIT: u32 = 50;
    pub const HIGHEST_LIMIT: u32 = 1000;
}

pub fn invalid(parameter: &str, cause: impl Display) -> Refusal {
    Refusal::new(Kind::InvalidRequest, Problem::new(cause).within(parameter))
}

/// A body that came within the limits of size and time. It is JSON, whatever its content type says.
pub struct Body(Vec<u8>);

impl FromRequest<Arc<Api>> for Body {
    type Rejection = Refusal;

    async fn from_request(request: Request, api: &Arc<Api>) -> Result<Self, Refusal> {
        let too_large = || Refusal::new(Kind::TooLarge, "a body is at most 1 MiB");
        if request.body().size_hint().lower() > limits::JOB_BYTES as u64 {
            return Err(too_large());
        }
        let chunks = request.into_body().into_data_stream();
        let chunks = chunks.map_err(|_| Refusal::new(Kind::InvalidRequest, "the body broke off"));
        let reading = chunks.try_fold(Vec::new(), async |mut body, chunk| {
            body.extend_from_slice(&chunk);
            if body.len() > limits::JOB_BYTES { Err(too_large()) } else { Ok(body) }
        });
        let patience = api.request_timeout;
        let late =
            |_| Refusal::new(Kind::RequestTimeout, format_args!("the body did not arrive within {patience}"));
        timeout(patience.0, reading).await.map_err(late)?.map(Self)
    }
}

impl Body {
    pub fn json(&self) -> Result<Value, Problem> {
        vmjobs_schemas::read_json(&self.0)
    }

    pub fn read<T: DeserializeOwned>(&self) -> Result<T, Refusal> {
        let typed = self.json().and_then(|json| vmjobs_schemas::from_value(&json));
        typed.map_err(|problem| Refusal::of_body(Kind::InvalidRequest, &problem))
    }
}
