//! The parameters of a call, and the refusal that a bad one earns.

use serde_json::Value;

/// A reply other than success. No Dynamix error codes are known, so the text is all there is.
#[derive(Debug)]
pub(super) struct Refusal {
    pub status: u16,
    pub text: String,
}

pub(super) type Answer<T = Value> = Result<T, Refusal>;

pub(super) fn refuse<T>(status: u16, text: impl Into<String>) -> Answer<T> {
    Err(Refusal { status, text: text.into() })
}

/// Refuses with 400 unless `condition` holds.
pub(super) fn require(condition: bool, text: &str) -> Answer<()> {
    if condition { Ok(()) } else { refuse(400, text) }
}

/// The query string and the form body together. An array repeats its key.
pub(super) struct Form(Vec<(String, String)>);

impl Form {
    pub fn parse(query: &str, body: &[u8]) -> Self {
        let pairs = |bytes| serde_urlencoded::from_bytes::<Vec<(String, String)>>(bytes).unwrap_or_default();
        Self([pairs(query.as_bytes()), pairs(body)].concat())
    }

    pub fn all(&self, name: &str) -> Vec<&str> {
        self.0.iter().filter(|(key, _)| key == name).map(|(_, value)| value.as_str()).collect()
    }

    /// An empty value counts as none.
    pub fn optional_text(&self, name: &str) -> Option<&str> {
        self.all(name).first().copied().filter(|value| !value.is_empty())
    }

    pub fn text(&self, name: &str) -> Answer<&str> {
        self.optional_text(name).map_or_else(|| refuse(400, format!("{name} is required")), Ok)
    }

    pub fn one_of(&self, name: &str, allowed: &[&str]) -> Answer<&str> {
        let value = self.text(name)?;
        require(allowed.contains(&value), &format!("{name} must be one of {allowed:?}"))?;
        Ok(value)
    }

    pub fn optional_number(&self, name: &str) -> Answer<Option<i64>> {
        let parse = |text: &str| text.parse().or_else(|_| refuse(400, format!("{name} must be an integer")));
        self.optional_text(name).map(parse).transpose()
    }

    pub fn number(&self, name: &str) -> Answer<i64> {
        self.optional_number(name)?.map_or_else(|| refuse(400, format!("{name} is required")), Ok)
    }

    /// The vendor's three clients spell booleans in three ways.
    pub fn flag(&self, name: &str) -> Answer<Option<bool>> {
        match self.optional_text(name) {
            None => Ok(None),
            Some("true" | "True" | "1") => Ok(Some(true)),
            Some("false" | "False" | "0") => Ok(Some(false)),
            Some(_) => refuse(400, format!("{name} must be a boolean")),
        }
    }

    pub fn object(&self, name: &str) -> Answer<Option<serde_json::Map<String, Value>>> {
        let parse = |text| {
            serde_json::from_str(text).or_else(|_| refuse(400, format!("{name} must be a JSON object")))
        };
        self.optional_text(name).map(parse).transpose()
    }
}
