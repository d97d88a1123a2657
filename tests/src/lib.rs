//! What the system tests, the drivers' tests and the chaos run share.

pub mod conformance;
pub mod made;
pub mod needs;
pub mod odd;
pub mod properties;
pub mod servers;
pub mod site;
pub mod wait;
