//! Reading our network filters.

use std::collections::BTreeMap;

use uuid::Uuid;
use vmjobs_engine::Fault;

use crate::libvirt::{
    client::{Command, Host},
    model::{Domain, Filter, filter},
};

impl Host {
    /// The name of every filter, or why the daemon has none, as one that is not run by root has not.
    pub async fn filter_names(&self) -> Result<Result<Vec<String>, Fault>, Fault> {
        let [table] = self.read_each([Command::new("nwfilter-list")]).await?;
        Ok(table.map(|table| {
            table.lines().filter_map(|row| row.split_whitespace().nth(1)).map(String::from).collect()
        }))
    }

    /// Those that were made for a VM, also for NICs that it no longer has.
    pub async fn filters_of(&self, vm: Uuid) -> Result<BTreeMap<String, Filter>, Fault> {
        let names = self.filter_names().await?.unwrap_or_default();
        self.filters(names.into_iter().filter(|name| name.starts_with(&filter::prefix(vm))).collect()).await
    }

    pub async fn filters_in_use(&self, domain: &Domain) -> Result<BTreeMap<String, Filter>, Fault> {
        let names = domain.definitions().flat_map(|it| it.nics()).filter_map(|nic| nic.link().filter);
        self.filters(names.filter(|name| name.starts_with(filter::PREFIX)).collect()).await
    }

    /// Of these, the ones that exist.
    pub async fn filters(&self, names: Vec<String>) -> Result<BTreeMap<String, Filter>, Fault> {
        let dumps = self
            .read(names.iter().map(|name| Command::new("nwfilter-dumpxml").with("nwfilter", name)).collect())
            .await?;
        let mut filters = BTreeMap::new();
        for (name, dump) in names.into_iter().zip(dumps) {
            match dump {
                Ok(text) => drop(filters.insert(name, Filter::parse(&text)?)),
                Err(fault) if self.filter_names().await??.contains(&name) => return Err(fault),
                Err(_) => {}
            }
        }
        Ok(filters)
    }
}
