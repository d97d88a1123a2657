//! Finds the line that a path refers to. JSON is YAML, so one parser serves both.

use std::{collections::HashMap, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, SeqAccess, Visitor},
};
use serde_saphyr::Spanned;

/// The fields or items of a value, each with the line that it starts on.
#[derive(Default)]
pub(super) struct Outline(HashMap<String, (u64, Outline)>);

impl Outline {
    /// The documents of `text` by position. Empty if it does not parse.
    pub fn of(text: &str) -> Self {
        let documents: Vec<Spanned<Self>> =
            serde_saphyr::from_multiple_with_options(text, super::yaml::options()).unwrap_or_default();
        Self::numbered(documents)
    }

    /// The line of as much of `path` as is there.
    pub fn line<'a>(&self, path: impl IntoIterator<Item = &'a String>) -> u64 {
        let (mut line, mut outline) = (1, self);
        for part in path {
            let Some((start, inner)) = outline.0.get(part) else { break };
            (line, outline) = (*start, inner);
        }
        line
    }

    fn numbered(items: Vec<Spanned<Self>>) -> Self {
        let entry = |(position, item): (usize, Spanned<Self>)| {
            (position.to_string(), (item.referenced.line(), item.value))
        };
        Self(items.into_iter().enumerate().map(entry).collect())
    }
}

impl<'de> Deserialize<'de> for Outline {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

macro_rules! scalars {
    ($($visit:ident($($scalar:ty)?)),+) => {
        $(fn $visit<E>(self $(, _: $scalar)?) -> Result<Self, E> {
            Ok(self)
        })+
    };
}

impl<'de> Visitor<'de> for Outline {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    scalars!(visit_unit(), visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str));

    fn visit_seq<A: SeqAccess<'de>>(self, access: A) -> Result<Self, A::Error> {
        Vec::deserialize(serde::de::value::SeqAccessDeserializer::new(access)).map(Self::numbered)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut access: A) -> Result<Self, A::Error> {
        while let Some((name, inner)) = access.next_entry::<Spanned<String>, Self>()? {
            self.0.insert(name.value, (name.referenced.line(), inner));
        }
        Ok(self)
    }
}
