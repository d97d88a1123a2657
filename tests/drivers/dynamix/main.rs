//! Basis Dynamix.
