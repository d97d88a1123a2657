//! Typed objects that lose nothing.
//!
//! A merge patch replaces a list whole, so an edit to one disk writes every disk back. A record therefore
//! serializes to exactly the JSON that it was read from, apart from the fields that have been assigned since.
//! Reading never fails: a field of the wrong shape reads as unset, and is kept like one that is unknown.

use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Map, Value, json};

/// What a record has no field for.
#[derive(Clone, PartialEq)]
pub struct Rest(pub Value);

impl Default for Rest {
    fn default() -> Self {
        Self(Map::new().into())
    }
}

impl Rest {
    /// Takes a field out. One that is empty stays, since its value could not tell it from one that is absent.
    pub fn take<T: Default + PartialEq + Serialize + DeserializeOwned>(&mut self, key: &str) -> T {
        let Some(fields) = self.0.as_object_mut() else { return T::default() };
        let value = fields.get(key).and_then(|field| T::deserialize(field).ok()).unwrap_or_default();
        if value != T::default() {
            // A list or a map that is emptied is still written, since some are required.
            match json!(T::default()) {
                empty @ (Value::Array(_) | Value::Object(_)) => fields.insert(key.to_owned(), empty),
                _ => fields.remove(key),
            };
        }
        value
    }

    pub fn remove(&mut self, keys: &[&str]) {
        if let Some(fields) = self.0.as_object_mut() {
            fields.retain(|key, _| !keys.contains(&key.as_str()));
        }
    }

    pub fn put<T: Default + PartialEq + Serialize>(&mut self, key: &str, value: T) {
        if value != T::default() {
            if !self.0.is_object() {
                *self = Self::default();
            }
            self.0[key] = json!(value);
        }
    }
}

/// Declares records. A field whose key is not its name gives the key after `as`.
///
/// They have no `Debug`, since some hold cloud-init data.
macro_rules! record {
    ($(
        $(#[$doc:meta])*
        pub struct $name:ident { $($(#[$field_doc:meta])* $field:ident: $type:ty $(as $key:literal)?,)+ }
    )+) => {$(
        $(#[$doc])*
        #[derive(Clone, Default, PartialEq, serde::Serialize, serde::Deserialize)]
        #[serde(from = "serde_json::Value", into = "serde_json::Value")]
        pub struct $name {
            $($(#[$field_doc])* pub $field: $type,)+
            pub rest: $crate::kubevirt::model::Rest,
        }

        impl From<serde_json::Value> for $name {
            fn from(object: serde_json::Value) -> Self {
                let mut rest = $crate::kubevirt::model::Rest(object);
                Self { $($field: rest.take([$($key,)? stringify!($field)][0]),)+ rest }
            }
        }

        impl From<$name> for serde_json::Value {
            fn from(mut record: $name) -> Self {
                $(record.rest.put([$($key,)? stringify!($field)][0], record.$field);)+
                record.rest.0
            }
        }
    )+};
}
pub(crate) use record;

#[cfg(test)]
mod tests {
    use super::*;

    record! {
        pub struct Shelf {
            books: Vec<Book>,
        }

        pub struct Book {
            title: String,
            page_count: Option<u32> as "pageCount",
        }
    }

    #[test]
    fn an_edit_keeps_what_is_unknown_odd_or_empty() {
        let mut stored = json!({"wood": "oak", "books": [
            {"title": "a", "pageCount": 1, "cover": {}}, {"title": "", "pageCount": "many"}, null, 7, {},
        ]});
        let mut shelf = Shelf::from(stored.clone());
        assert_eq!((json!(shelf), shelf.books[1].page_count), (stored.clone(), None));

        (shelf.books[0].page_count, shelf.books[1].title) = (None, "b".into());
        stored["books"][0] = json!({"title": "a", "cover": {}});
        stored["books"][1]["title"] = "b".into();
        assert_eq!(json!(shelf), stored);

        shelf.books.clear();
        assert_eq!(json!(shelf), json!({"wood": "oak", "books": []}));
    }
}
