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
    uploads::Upload,
};
use crate::access::Caller;

pub fn header_text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// The one variable in a route's path.
pub struct Named(pub String);

impl<S: Send + Sync> FromRequestParts<S> for Named {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Refusal> {
        let path = Path::from_request_parts(parts, state).await;
        let Path::<String>(name) =
            path.map_err(|_| Refusal::new(Kind::InvalidRequest, "the path is not UTF-8"))?;
        // With a tab it would spell an owner's key.
        match name.chars().any(char::is_control) {
            true => Err(Refusal::new(Kind::NotFound, "no name holds a control character")),
            false => Ok(Self(name)),
        }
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
pub struct Body(Vec<u8>, Upload);

impl FromRequest<Arc<Api>> for Body {
    type Rejection = Refusal;

    async fn from_request(request: Request, api: &Arc<Api>) -> Result<Self, Refusal> {
        let caller = request.extensions().get::<Arc<Caller>>();
        let upload = api.uploads.begin(caller.map_or("", |caller| &caller.name));
        let patience = api.request_timeout;
        let late =
            |_| Refusal::new(Kind::RequestTimeout, format_args!("the body did not arrive within {patience}"));
        timeout(patience.0, Self::receive(request.into_body(), upload)).await.map_err(late)?
    }
}

impl Body {
    async fn receive(body: axum::body::Body, mut upload: Upload) -> Result<Self, Refusal> {
        let mut allow = |length: usize| match length {
            ..=limits::JOB_BYTES => upload.grow_to(length),
            _ => Err(Refusal::new(Kind::TooLarge, "a body is at most 1 MiB")),
        };
        let announced = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
        allow(announced)?;
        let (mut bytes, mut chunks) = (Vec::with_capacity(announced), body.into_data_stream());
        let broken = |_| Refusal::new(Kind::InvalidRequest, "the body broke off");
        while let Some(chunk) = chunks.try_next().await.map_err(broken)? {
            allow(bytes.len() + chunk.len())?;
            bytes.extend_from_slice(&chunk);
        }
        // One with more values than a job may have is refused before it is parsed.
        upload.grow_to(limits::footprint(&bytes).min(4 * limits::JOB_BYTES))?;
        Ok(Self(bytes, upload))
    }

    /// Frees the text. What was read from it counts for as long as the result is kept.
    pub fn into_upload(self) -> Upload {
        self.1
    }

    pub fn json(&self) -> Result<Value, Problem> {
        vmjobs_schemas::read_json(&self.0)
    }

    pub fn read<T: DeserializeOwned>(&self) -> Result<T, Refusal> {
        let typed = self.json().and_then(|json| vmjobs_schemas::from_value(&json));
        typed.map_err(|problem| Refusal::of_body(Kind::InvalidRequest, &problem))
    }
}
