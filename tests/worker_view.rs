//! A site as the worker's own code sees it.
//!
//! This is no part of the support library, because the drivers' tests use that and must not wait for the
//! worker to compile. The service's tests, the chaos run and the benchmark each include it.

use vmjobs_tests::site::Site;
use vmjobs_worker::{config::Config, store::Store};

pub trait WorkerView {
    fn parsed_config(&self) -> Config;

    /// The workers' view of Redis.
    fn store(&self) -> Store {
        Store::new(&self.parsed_config()).expect("the test's Redis settings are valid")
    }
}

impl WorkerView for Site {
    fn parsed_config(&self) -> Config {
        Config::parse(&self.config.to_string(), |_| None).expect("the test's configuration is valid")
    }
}
