//! Talking to the controller: logging in, making a call, and looking computes up.

mod auth;
mod lookup;
mod own;
mod settings;
mod wire;

pub use self::{
    lookup::Extras,
    settings::Settings,
    wire::{Client, Form},
};
