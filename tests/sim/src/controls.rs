//! What a test holds to watch and steer a simulator.

use std::sync::Arc;

use crate::{CommonOptions, Dialect, EffectLog, Fault, Faults, RequestLog, Rule, Tasks};

/// The logs and switches of one simulator. Clones share them.
#[derive(Clone)]
pub struct Controls {
    /// What really happened to VMs.
    pub effects: EffectLog,
    /// What clients asked for.
    pub requests: RequestLog,
    /// Rules that make requests go wrong.
    pub faults: Faults,
    /// When and how platform tasks end.
    pub tasks: Tasks,
    pub(crate) dialect: Arc<dyn Dialect>,
}

impl Controls {
    /// Controls with empty logs, for a platform that speaks `dialect`.
    pub fn new(options: &CommonOptions, dialect: impl Dialect) -> Self {
        let controls = Self {
            effects: EffectLog::default(),
            requests: RequestLog::default(),
            faults: Faults::default(),
            tasks: Tasks::default(),
            dialect: Arc::new(dialect),
        };
        controls.requests.set_enabled(!options.no_request_log);
        controls.tasks.set_duration(options.task_time);
        if !options.latency.is_zero() {
            controls.faults.add(Rule::new(Fault::latency(options.latency)));
        }
        controls
    }
}
