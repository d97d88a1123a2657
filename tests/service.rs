//! The service as a whole, on real RabbitMQ and Redis. The suites are one program, so that they link once.

mod api;
mod client;
mod console;
mod formats;
mod libraries;
mod store;
mod system;
mod upgrade;
mod worker_view;
