//! Google Compute Engine.
