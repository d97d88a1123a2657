use std::fmt::{self, Display};

use serde::de::{self, Expected, Unexpected};

/// Why some input is not valid, and where in it. It never quotes a secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    /// The field names and list positions that lead to the value at fault.
    pub path: Vec<String>,
    /// The cause, for people.
    pub message: String,
}

impl Problem {
    /// A problem with the input as a whole.
    pub fn new(message: impl Display) -> Self {
        Self { path: Vec::new(), message: message.to_string() }
    }

    /// A problem at a dotted path of field names, such as `cpu.cores`.
    pub fn at(path: &str, message: impl Display) -> Self {
        Self { path: path.split('.').map(String::from).collect(), message: message.to_string() }
    }

    /// The same problem, seen from the value that holds it as `field`.
    #[must_use]
    pub fn within(mut self, field: impl Display) -> Self {
        self.path.insert(0, field.to_string());
        self
    }

    /// The path as a JSON Pointer (RFC 6901).
    pub fn pointer(&self) -> String {
        self.path.iter().map(|part| format!("/{}", part.replace('~', "~0").replace('/', "~1"))).collect()
    }
}

impl Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.path.is_empty() {
            let parts: Vec<_> = self.path.iter().map(|part| excerpt(part)).collect();
            write!(f, "{}: ", parts.join("."))?;
        }
        f.write_str(&self.message)
    }
}

impl std::error::Error for Problem {}

impl de::Error for Problem {
    fn custom<T: Display>(message: T) -> Self {
        Self::new(message)
    }

    fn invalid_type(found: Unexpected<'_>, expected: &dyn Expected) -> Self {
        // Text in the wrong place may be a password or user data, so only its kind is named.
        let found = match found {
            Unexpected::Str(_) => "text".to_owned(),
            Unexpected::Unit => "null".to_owned(),
            Unexpected::Seq => "a list".to_owned(),
            Unexpected::Map => "a map".to_owned(),
            Unexpected::Float(_) => "a decimal number (quote it if it is text)".to_owned(),
            other => other.to_string(),
        };
        Self::new(format_args!("expected {}, found {found}", in_plain_words(expected)))
    }

    fn invalid_value(found: Unexpected<'_>, expected: &dyn Expected) -> Self {
        Self::invalid_type(found, expected)
    }

    fn unknown_variant(found: &str, known: &'static [&'static str]) -> Self {
        Self::new(format_args!("unknown value `{}`; {}", excerpt(found), advice(found, known)))
    }

    fn unknown_field(found: &str, known: &'static [&'static str]) -> Self {
        Self::new(format_args!("unknown field; {}", advice(found, known)))
    }

    fn missing_field(field: &'static str) -> Self {
        Self::at(field, "this field is required")
    }
}

fn in_plain_words(expected: &dyn Expected) -> String {
    let expected = expected.to_string();
    match expected.as_str() {
        "u8" | "u16" | "u32" | "u64" | "usize" => "a whole number in range, not negative".into(),
        "i32" | "i64" => "a whole number".into(),
        "f32" | "f64" => "a number".into(),
        "a boolean" => "true or false".into(),
        "a string" => "text".into(),
        "a sequence" => "a list".into(),
        name if name.starts_with("a nonzero u") => "a whole number in range, above zero".into(),
        name if name.starts_with("struct ") => "a map".into(),
        _ => expected,
    }
}

fn advice(found: &str, known: &[&str]) -> String {
    // Terraform's name for a CPU's model.
    let synonym = (found == "type" && known.contains(&"model")).then_some("model");
    match synonym.or_else(|| nearest(found, known.iter().copied())) {
        Some(name) => format!("did you mean `{name}`?"),
        None => format!("expected one of: {}", known.join(", ")),
    }
}

/// The known name that `typed` is most likely a misspelling of.
pub fn nearest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = excerpt(typed).to_lowercase();
    known
        .into_iter()
        .map(|name| (strsim::jaro_winkler(&typed, name), name))
        .filter(|(likeness, _)| *likeness > 0.75)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, name)| name)
}

/// Users' text, made short and printable enough to quote in a message.
pub(crate) fn excerpt(text: &str) -> String {
    const LENGTH: usize = 64;
    let mut shown: String =
        text.chars().take(LENGTH).map(|c| if c.is_control() { '\u{fffd}' } else { c }).collect();
    if text.chars().nth(LENGTH).is_some() {
        shown.push('…');
    }
    shown
}
