//! System tests, the conformance harness and the chaos run.

pub mod servers;
