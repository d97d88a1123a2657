//! The version of what is stored.

/// The format in which this release stores jobs, in Redis and in the broker's held copies.
///
/// Raise it for any change that the release before could misread, be it in a job's state, its journal or its
/// body, and add a step to `scripts/migrate.lua`. Workers of two formats never use the data at the same time.
pub const FORMAT: u32 = 2;
