//! Finds the line and the characters that a path refers to. JSON is YAML, so one parser serves both.

use std::{collections::HashMap, fmt, ops::Range};

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, SeqAccess, Visitor},
};
use serde_saphyr::{DuplicateKeyPolicy, MergeKeyPolicy, Options, Spanned};

/// The fields or items of a value.
#[derive(Default)]
pub(super) struct Outline(HashMap<String, Entry>);

struct Entry {
    line: u64,
    /// Where the value was typed. For an alias, that is at its anchor.
    bytes: Option<Range<usize>>,
    inner: Outline,
}

impl Entry {
    fn new(line: u64, value: Spanned<Outline>) -> Self {
        let span = value.defined.span();
        let bytes = span.byte_offset().zip(span.byte_len());
        let bytes = bytes.map(|(start, length)| start as usize..(start + length) as usize);
        Self { line, bytes, inner: value.value }
    }
}

impl Outline {
    /// The documents of `text` by position. Empty if it does not parse.
    pub fn of(text: &str) -> Self {
        Self::read(text, super::yaml::options(text))
    }

    /// The line of the first `<<:` with no value. It merges nothing, and so leaves no other trace.
    pub fn blank_merge(text: &str) -> Option<u64> {
        let mut options = text.contains("<<").then(|| super::yaml::options(text))?;
        options.merge_keys = MergeKeyPolicy::AsOrdinary;
        options.duplicate_keys = DuplicateKeyPolicy::LastWins;
        Self::read(text, options).first_blank_merge(text)
    }

    fn first_blank_merge(&self, text: &str) -> Option<u64> {
        let is_blank = |entry: &&Entry| {
            let typed = entry.bytes.clone().and_then(|bytes| text.get(bytes));
            entry.inner.0.is_empty() && matches!(typed, None | Some("" | ":"))
        };
        let here = self.0.get("<<").filter(is_blank).map(|entry| entry.line);
        self.0.values().filter_map(|entry| entry.inner.first_blank_merge(text)).chain(here).min()
    }

    fn read(text: &str, options: Options) -> Self {
        Self::numbered(serde_saphyr::from_multiple_with_options(text, options).unwrap_or_default())
    }

    /// The line of as much of `path` as is there.
    pub fn line<'a>(&self, path: impl IntoIterator<Item = &'a String>) -> u64 {
        self.along(path).map_while(|entry| entry).last().map_or(1, |entry| entry.line)
    }

    /// Where in the text the scalar at `path` was typed.
    pub fn bytes<'a>(&self, path: impl IntoIterator<Item = &'a String>) -> Option<Range<usize>> {
        self.along(path).last()??.bytes.clone()
    }

    /// The entry for each part of `path`. From the first that is not there, each is `None`.
    fn along<'a>(&self, path: impl IntoIterator<Item = &'a String>) -> impl Iterator<Item = Option<&Entry>> {
        path.into_iter().scan(Some(self), |outline, part| {
            let entry = outline.and_then(|outline| outline.0.get(part));
            *outline = entry.map(|entry| &entry.inner);
            Some(entry)
        })
    }

    fn numbered(items: Vec<Spanned<Self>>) -> Self {
        let entry = |(position, item): (usize, Spanned<Self>)| {
            (position.to_string(), Entry::new(item.referenced.line(), item))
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
    scalars!(visit_i128(i128), visit_u128(u128));

    fn visit_seq<A: SeqAccess<'de>>(self, access: A) -> Result<Self, A::Error> {
        Vec::deserialize(serde::de::value::SeqAccessDeserializer::new(access)).map(Self::numbered)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut access: A) -> Result<Self, A::Error> {
        while let Some((name, inner)) = access.next_entry::<Spanned<String>, Spanned<Self>>()? {
            self.0.insert(name.value, Entry::new(name.referenced.line(), inner));
        }
        Ok(self)
    }
}
