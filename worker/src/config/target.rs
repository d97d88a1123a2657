//! A `[targets.<name>]` table: limits that every driver has, and the driver's own settings.

use std::{collections::BTreeMap, fmt, num::NonZeroU32, sync::Arc};

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use vmjobs_drivers::{CallMetrics, DriverName};
use vmjobs_engine::{Overcommit, Platform, Prober, Rules, Tenancy};
use vmjobs_schemas::{Name, Problem, Sensitive, Size, TargetName};

use super::{
    fields,
    guests::GuestNetworks,
    profile::{Values, values},
    rate::Rate,
    values::count,
    windows::{self, Window},
};

#[derive(Deserialize)]
pub struct Target {
    pub driver: DriverName,
    #[serde(default = "Target::default_max_concurrent")]
    pub max_concurrent: NonZeroU32,
    #[serde(default)]
    pub reserved_slots: u32,
    pub rate_limit: Option<Rate>,
    #[serde(default = "Target::default_max_backlog")]
    pub max_backlog: NonZeroU32,
    #[serde(default = "Target::default_max_backlog_size")]
    pub max_backlog_size: Size,
    #[serde(default)]
    windows: Vec<Window>,
    owner_label: Option<Name>,
    #[serde(default)]
    suspend_labels: Vec<Name>,
    /// Of those two.
    #[serde(skip)]
    pub tenancy: Tenancy,
    #[serde(default)]
    verify_networks: GuestNetworks,
    #[serde(default)]
    images: BTreeMap<String, String>,
    pub overcommit: Option<Overcommit>,
    /// The name of the installation that the target is to be moved away from.
    pub replaces: Option<String>,
    /// The rest of the table, secrets included.
    #[serde(skip)]
    driver_settings: Map<String, Value>,
}

impl Target {
    const fn default_max_concurrent() -> NonZeroU32 {
        count(8)
    }

    pub const fn default_max_backlog() -> NonZeroU32 {
        count(100_000)
    }

    pub const fn default_max_backlog_size() -> Size {
        Size::from_mib(256)
    }

    fn read(table: Map<String, Value>) -> Result<Self, Problem> {
        let is_ours = |(name, _): &(String, Value)| fields::of::<Self>().contains(&name.as_str());
        let (ours, driver_settings): (Map<_, _>, _) = table.into_iter().partition(is_ours);
        let mut target = Self { driver_settings, ..vmjobs_schemas::from_value(&ours.into())? };
        if target.reserved_slots >= target.max_concurrent.get() {
            return Err(Problem::at(
                "reserved_slots",
                "must be less than `max_concurrent`, or no bulk job could run",
            ));
        }
        if target
            .owner_label
            .as_ref()
            .map_or(!target.suspend_labels.is_empty(), |label| target.suspend_labels.contains(label))
        {
            return Err(Problem::at("suspend_labels", "needs an `owner_label`, which is not among them"));
        }
        if target.overcommit.is_some_and(|it| {
            [it.memory, it.cpu, it.storage].iter().any(|ratio| !(0.01..=1000.0).contains(ratio))
        }) {
            return Err(Problem::at("overcommit", "each is a factor from 0.01 to 1000, such as 1.2"));
        }
        target.tenancy = Tenancy {
            owner_label: target.owner_label.as_ref().map(ToString::to_string),
            suspend_labels: target.suspend_labels.iter().map(ToString::to_string).collect(),
        };
        Ok(target)
    }

    pub fn rules(&self) -> Rules<'_> {
        let networks = Some(&self.verify_networks).filter(|networks| !networks.0.is_empty());
        Rules {
            tenancy: &self.tenancy,
            images: &self.images,
            overcommit: self.overcommit,
            only_compares: false,
            prober: networks.map(|networks| networks as &dyn Prober),
        }
    }

    pub(super) fn platform(
        &self,
        name: &TargetName,
        metrics: &CallMetrics,
    ) -> Result<Arc<dyn Platform>, Problem> {
        let platform = self.driver.open(name, &self.driver_settings.clone().into(), metrics);
        if self.overcommit.is_some() && platform.as_ref().is_ok_and(|platform| !platform.support().has_nodes)
        {
            return Err(Problem::at("overcommit", "this platform places its VMs itself"));
        }
        platform.map_err(|mut problem| {
            // The driver knows only its own names, and this may be a misspelling of one of ours.
            if let ([typed], true) = (problem.path.as_slice(), problem.message.starts_with("unknown field"))
                && let Some(name) = vmjobs_schemas::nearest(typed, fields::of::<Self>().iter().copied())
            {
                problem.message = format!("unknown field; did you mean `{name}`?");
            }
            problem
        })
    }

    /// What workers compare. Addresses may differ: it is the installation behind them that must not.
    pub(super) fn shared(&self) -> Values {
        let mut shared = values(json!({
            "driver": self.driver,
            "max_concurrent": self.max_concurrent,
            "reserved_slots": self.reserved_slots,
            "rate_limit": self.rate_limit.map(|rate| format!("one in {:?}", rate.interval)),
            "max_backlog": self.max_backlog,
            "max_backlog_size": self.max_backlog_size.bytes(),
            "owner_label": self.owner_label,
            "suspend_labels": self.suspend_labels,
            "verify_networks": self.verify_networks.0.iter().map(ToString::to_string).collect::<Vec<_>>(),
            "images": BTreeMap::from_iter(self.images.iter().map(|(name, image)| (name, Sensitive::hidden_in_url(image)))),
            "overcommit": self.overcommit,
            "windows": self.windows.iter().map(Window::describe).collect::<Vec<_>>(),
        }));
        shared.extend(vmjobs_drivers::shared_settings(&self.driver_settings));
        shared
    }

    /// `None` for a target that is always open.
    pub fn coming_windows(&self, now: Timestamp) -> Option<Vec<(Timestamp, Timestamp)>> {
        (!self.windows.is_empty()).then(|| windows::coming(&self.windows, now))
    }
}

impl fmt::Debug for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Target").field("driver", &self.driver).finish_non_exhaustive()
    }
}

/// Read apart from the other settings, so that a problem keeps its whole path.
pub(super) fn read_all(tables: &Value) -> Result<BTreeMap<TargetName, Target>, Problem> {
    let tables: BTreeMap<TargetName, Map<String, Value>> = vmjobs_schemas::from_value(tables)?;
    let read = |(name, table): (TargetName, _)| match Target::read(table) {
        Ok(target) => Ok((name, target)),
        Err(problem) => Err(problem.within(name)),
    };
    tables.into_iter().map(read).collect()
}
