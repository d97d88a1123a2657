//! A request's parameters.

use std::{collections::BTreeMap, str::FromStr};

use axum::http::{header::CONTENT_TYPE, request::Parts};
use percent_encoding::percent_decode_str;
use serde_json::Value;

use crate::proxmox::{
    error::{ApiError, Problems, Result},
    model::property::{Fields, Kind, MISSING, UNKNOWN, kind_in},
};

/// Every value as text, which is all that Perl sees of it.
#[derive(Clone, Default)]
pub struct Params(pub BTreeMap<String, String>);

impl Params {
    pub fn decode(head: &Parts, body: &[u8]) -> Result<Self> {
        let mut params = Self::default();
        if head.headers.get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"application/json"))
            && !body.is_empty()
        {
            params.add_json(body)?;
        } else {
            params.add_form(&String::from_utf8_lossy(body))?;
        }
        params.add_form(head.uri.query().unwrap_or_default())?;
        Ok(params)
    }

    /// Like Proxmox's parser, this also splits on `;`, and cuts a value at a second `=`.
    fn add_form(&mut self, form: &str) -> Result {
        let decode =
            |text: &str| percent_decode_str(&text.replace('+', " ")).decode_utf8_lossy().into_owned();
        for pair in form.split(['&', ';']).filter(|pair| !pair.is_empty()) {
            let mut parts = pair.split('=').map(decode);
            let name = parts.next().unwrap_or_default();
            if self.0.insert(name.clone(), parts.next().unwrap_or_default()).is_some() {
                return Err(not_scalar(&name));
            }
        }
        Ok(())
    }

    fn add_json(&mut self, body: &[u8]) -> Result {
        let fields: BTreeMap<String, Value> = serde_json::from_slice(body)
            .map_err(|error| ApiError::failure(format_args!("malformed JSON string, {error}")))?;
        for (name, value) in fields {
            let text = match value {
                Value::Null => continue,
                Value::Bool(flag) => u8::from(flag).to_string(),
                Value::Number(number) => number.to_string(),
                Value::String(text) => text,
                Value::Array(_) | Value::Object(_) => return Err(not_scalar(&name)),
            };
            self.0.insert(name, text);
        }
        Ok(())
    }

    /// Refuses anything but `fields`.
    pub fn allow(&self, fields: &Fields) -> Result {
        self.allow_with(|name| kind_in(fields, name))
    }

    pub fn allow_with(&self, kind_of: impl Fn(&str) -> Option<Kind>) -> Result {
        let problem = |(name, value): (&String, &String)| {
            let checked = kind_of(name).map_or(Err(UNKNOWN.to_owned()), |kind| kind.check(value));
            // A property is named with the parameter that holds it.
            let problem = checked.err()?.replacen("format error\n", &format!("format error\n{name}."), 1);
            Some((name.clone(), problem))
        };
        ApiError::unless_empty(self.0.iter().filter_map(problem).collect::<Problems>())
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub fn number<T: FromStr>(&self, name: &str) -> Option<T> {
        self.get(name)?.parse().ok()
    }

    pub fn flag(&self, name: &str) -> bool {
        self.get(name) == Some("1")
    }

    pub fn required<T: FromStr>(&self, name: &str) -> Result<T> {
        self.number(name).ok_or_else(|| ApiError::parameter(name, MISSING))
    }
}

fn not_scalar(name: &str) -> ApiError {
    ApiError::parameter(name, "type check ('string') failed - got ARRAY")
}
