//! Every driver, by its name in the configuration.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use vmjobs_engine::{Driver, Platform, Support};
use vmjobs_plumbing::settings::read_settings;
use vmjobs_schemas::Problem;

use crate::{common::Context, metrics::CallMetrics};

macro_rules! drivers {
    ($($name:ident: $driver:ty),* $(,)?) => {
        /// The value of a target's `driver`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(rename_all = "lowercase")]
        pub enum DriverName {
            $($name),*
        }

        impl DriverName {
            /// Every driver.
            pub const ALL: &[Self] = &[$(Self::$name),*];

            /// Makes a driver from its part of a target's table. It calls nothing yet.
            pub fn open(
                self,
                target: &str,
                settings: &Value,
                metrics: &CallMetrics,
            ) -> Result<Arc<dyn Platform>, Problem> {
                let context = Context { target: target.into(), metrics: metrics.clone() };
                match self {
                    $(Self::$name => Ok(Arc::new(<$driver>::new(read_settings(settings)?, context)?))),*
                }
            }

            /// What the driver can honour.
            pub fn support(self) -> &'static Support {
                match self {
                    $(Self::$name => <$driver as Driver>::SUPPORT),*
                }
            }
        }
    };
}

/// The drivers' settings that change what a job does, and so should be alike on every worker. None is a secret.
pub fn shared_settings(table: &Map<String, Value>) -> impl Iterator<Item = (String, Value)> {
    ["nodes", "pool", "patience", "rg_id", "storage_policy_id", "call_limit", "start_delay"].into_iter().map(
        |name| {
            let value = match table.get(name) {
                // Each worker may have its own way to a node.
                Some(Value::Object(nodes)) => {
                    let mut names: Vec<_> = nodes.keys().cloned().collect();
                    names.sort();
                    names.into()
                }
                value => value.cloned().unwrap_or_default(),
            };
            (name.to_owned(), value)
        },
    )
}

drivers! {
    Proxmox: crate::proxmox::Proxmox,
    Libvirt: crate::libvirt::Libvirt,
    Kubevirt: crate::kubevirt::Kubevirt,
    Rancher: crate::rancher::Rancher,
    Dynamix: crate::dynamix::Dynamix,
    Gce: crate::gce::Gce,
}
