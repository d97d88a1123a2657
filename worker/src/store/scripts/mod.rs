//! The scripts. Each `.rs` file has the request and the reply of the `.lua` file beside it, and the methods of
//! the store that send it. `lib/` has the Lua that they share.
//!
//! In Lua a JSON null is not nil, and is true. So no request may hold one.

mod abandon;
pub mod admit;
pub mod audit;
mod bookings;
pub mod check;
pub mod claim;
pub mod feed;
mod glance;
pub mod inspect;
mod locate;
pub mod migrate;
pub mod operate;
pub mod outbox;
pub mod pin;
pub mod presence;
pub mod recover;
pub mod register;
pub mod replies;
pub mod schedule;
pub mod tick;
pub mod update;
pub mod usage;
