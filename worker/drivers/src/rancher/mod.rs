//! Rancher machine pools.
