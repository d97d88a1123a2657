//! What Google answers a write or a list with.

use serde_json::Value;

use super::record::records;

records! {
    pub struct Page {
        pub items: Vec<Value>,
        pub next_page_token: String,
    }

    pub struct Operation {
        pub name: String,
        pub status: String,
        /// The request id that started it.
        pub client_operation_id: String,
        /// [`Errors`]. It is kept as it came, so that one of an odd shape is still a failure.
        pub error: Option<Value>,
        pub warnings: Vec<Notice>,
    }

    /// The `error` of an operation, or of an unsuccessful reply.
    pub struct Errors {
        pub message: String,
        pub errors: Vec<Notice>,
        pub details: Vec<Notice>,
    }

    /// It has a `code` inside an operation, and a `reason` in a reply.
    pub struct Notice {
        pub code: String,
        pub reason: String,
        pub message: String,
    }
}
