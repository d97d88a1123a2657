//! Every driver, by its name in the configuration.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;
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

drivers! {
    Proxmox: crate::proxmox::Proxmox,
    Libvirt: crate::libvirt::Libvirt,
    Kubevirt: crate::kubevirt::Kubevirt,
    Rancher: crate::rancher::Rancher,
    Dynamix: crate::dynamix::Dynamix,
    Gce: crate::gce::Gce,
}
