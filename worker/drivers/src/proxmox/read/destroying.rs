//! What has to be known before a volume is destroyed, or a VM is said to be gone.

use std::{collections::BTreeMap, time::Instant};

use vmjobs_engine::{Fault, Locator, Needs, lives_on};
use vmjobs_schemas::{Code, Failure};

use super::{Cluster, deferred, storages::is_local};
use crate::proxmox::{
    client::Storage,
    fields::general::is_id,
    model::{Drive, Vm, keys::is_unused},
};

/// The types of storage that no other node can reach. A directory may be a mount that is shared without saying so.
const ONE_NODE_ONLY: [&str; 2] = ["lvmthin", "zfspool"];

impl Cluster {
    /// Fails unless the VM of a delete, which was not found, is shown to be absent.
    pub(super) async fn confirm_absence(
        &self,
        locator: &Locator<'_>,
        needs: &Needs<'_>,
        began: Instant,
    ) -> Result<(), Fault> {
        match locator.pin.and_then(|pin| pin.id.parse().ok()) {
            Some(id) => self.directory.confirm_id_is_gone(&self.client, id).await?,
            // The search has found the id free.
            None if is_id(locator.name) => {}
            None => self.directory.confirm_name_is_gone(&self.client, locator.name, began).await?,
        }
        let Some(uid) = needs.deleted_uid else { return Ok(()) };
        let survey = self.survey(needs.marker, None, began).await?;
        if let Some((id, vm)) = survey.vms.iter().find(|(_, vm)| vm.uid.as_deref() == Some(uid)) {
            return Err(lives_on(vm.name.clone().unwrap_or_else(|| id.to_string())).into());
        }
        let Some((id, node)) = survey.unknown.first_key_value() else { return Ok(()) };
        let message = format!("expect.uid: node {node} is offline, and the uid of its VM {id} is not known");
        Err(Fault::Transient(Failure::new(Code::Unreachable, message)))
    }

    /// The VM's own volumes that another VM needs, or may, each with the reason.
    pub(super) async fn needed_elsewhere(
        &self,
        vm: &Vm,
        needs: &Needs<'_>,
        began: Instant,
    ) -> Result<BTreeMap<String, String>, Fault> {
        let mut needed = if vm.is_template() { self.bases_of_clones(vm).await? } else { BTreeMap::new() };
        // A rebuild decides about its old disk once that is detached.
        let is_due =
            needs.deletion.is_some() || needs.dry_run || vm.config.0.keys().any(|key| is_unused(key));
        let own = |drive: &Drive| drive.owner() == Some(vm.id);
        let volumes: Vec<_> = vm.in_force.volumes().chain(vm.config.volumes()).filter(own).collect();
        if !is_due || volumes.is_empty() {
            return Ok(needed);
        }
        let storages = deferred(self.client.storages().await)?.unwrap_or_default();
        let is_out_of_reach = |drive: &Drive| {
            let is_its = |row: &&Storage| Some(row.storage.as_str()) == drive.storage();
            storages.iter().find(is_its).is_some_and(|row| ONE_NODE_ONLY.contains(&row.plugintype.as_str()))
        };
        let node = volumes.iter().all(is_out_of_reach).then_some(vm.node.as_str());
        let survey = self.survey(needs.marker, node, began).await?;
        let unknown = survey.unknown.first_key_value();
        for drive in volumes {
            let mut others = survey.vms.iter().filter(|(id, _)| **id != vm.id);
            let reason =
                match (others.find(|(_, it)| it.volumes.iter().any(|used| drive.is_also(used))), unknown) {
                    (Some((id, _)), _) => format!("VM {id} uses it"),
                    (None, Some((id, node)))
                        if !drive.storage().is_some_and(|name| is_local(&storages, name)) =>
                    {
                        format!("node {node} is offline, and its VM {id} may use it")
                    }
                    _ => continue,
                };
            needed.insert(drive.volume().to_owned(), reason);
        }
        Ok(needed)
    }

    /// A linked clone's volume has its base in its name. If we may not look, Proxmox still refuses to free a base.
    async fn bases_of_clones(&self, template: &Vm) -> Result<BTreeMap<String, String>, Fault> {
        let mut bases = BTreeMap::new();
        for storage in template.in_force.storages() {
            let listed = deferred(self.client.volumes(&template.node, &storage).await)?.unwrap_or_default();
            for base in template.in_force.volumes() {
                let prefix = format!("{}/", base.volume());
                if let Some(clone) = listed.iter().find(|volume| volume.volid.starts_with(&prefix)) {
                    bases.insert(
                        base.volume().to_owned(),
                        format!("the linked clone {} is based on it", clone.volid),
                    );
                }
            }
        }
        Ok(bases)
    }
}
