//! The HTTP API, access control, webhooks and traces, on real workers.
