//! The calls that change nothing.

use serde_json::{Value, json};

use super::api::LIST_POLICIES;
use super::form::{Answer, Form, refuse};
use super::model::{Cloud, Compute, IMAGES, PLANTED_SECRET, POLICIES, RESOURCE_GROUPS};

const DEFAULT_PAGE_SIZE: i64 = 20;

impl Cloud {
    /// Answers `call`, or gives `None` if it is not a read.
    pub fn read(&self, call: &str, form: &Form) -> Answer<Option<Value>> {
        let compute = || self.compute(form.number("computeId")?);
        Ok(Some(match call {
            "compute/get" => self.record(compute()?),
            "compute/list" => self.list(form)?,
            "compute/pfwList" => self.page(compute()?.forwards.iter().map(|rule| json!(rule)), None)?,
            "compute/snapshotList" => self.page(compute()?.snapshots.iter().map(|set| json!(set)), None)?,
            "compute/getCustomFields" => json!(compute()?.custom_fields),
            "compute/listPciDevice" => {
                let compute = compute()?;
                let device = |id| json!({"id": id, "computeId": compute.id, "status": "ENABLED"});
                self.page(compute.pci_devices.iter().map(device), Some(form))?
            }
            "image/get" => {
                let id = form.number("imageId")?;
                let Some((_, name, size)) = IMAGES.into_iter().find(|(known, ..)| *known == id) else {
                    return refuse(404, format!("Image {id} not found"));
                };
                json!({"id": id, "name": name, "size": size, "status": "CREATED", "password": PLANTED_SECRET})
            }
            LIST_POLICIES if !self.options.platform_4_6 => return refuse(404, "Not found"),
            LIST_POLICIES => {
                let policy = |(id, name, status)| json!({"id": id, "name": name, "status": status});
                json!({"data": POLICIES.map(policy)})
            }
            "rg/get" => match form.number("rgId")? {
                id if self.closed_groups.contains(&id) => return refuse(403, "Forbidden"),
                id if RESOURCE_GROUPS.contains(&id) => {
                    json!({"id": id, "accountId": 1, "status": "CREATED", "createdTime": 1_700_000_000 + id})
                }
                id => return refuse(404, format!("Resource group {id} not found")),
            },
            "disks/get" => match form.number("diskId")? {
                id if self.disks.contains_key(&id) => {
                    let holder =
                        self.holder_of(id).map(|holder| (holder.to_string(), &self.computes[&holder].name));
                    let mut record = self.disk_record(id);
                    record["computes"] = holder.into_iter().map(|(id, name)| (id, name.clone())).collect();
                    record
                }
                id => return refuse(404, format!("Disk {id} not found")),
            },
            _ => return Ok(None),
        }))
    }

    fn list(&self, form: &Form) -> Answer {
        let (id, group) = (form.optional_number("by_id")?, form.optional_number("rgId")?);
        let with_deleted = form.flag("includedeleted")?.unwrap_or(false);
        // Whether a real `name` filter is exact is not known. Here it is as loose as it could be.
        let name = form.optional_text("name").unwrap_or_default().to_lowercase();
        let matches = |compute: &&Compute| {
            id.is_none_or(|id| id == compute.id)
                && group.is_none_or(|group| group == compute.rg_id)
                && !self.closed_groups.contains(&compute.rg_id)
                && compute.name.to_lowercase().contains(&name)
                && form.optional_text("status").is_none_or(|status| status == compute.status)
                && form.optional_text("techStatus").is_none_or(|status| status == compute.tech_status)
                && (with_deleted || !compute.is_gone())
        };
        self.page(self.computes.values().filter(matches).map(|compute| self.item(compute)), Some(form))
    }

    fn page(&self, items: impl Iterator<Item = Value>, paging: Option<&Form>) -> Answer {
        let data: Vec<_> = match paging {
            None => items.collect(),
            Some(form) => {
                let size = form.optional_number("size")?.unwrap_or(DEFAULT_PAGE_SIZE).max(1) as usize;
                let page = form.optional_number("page")?.unwrap_or(1).max(1) as usize;
                items.skip((page - 1).saturating_mul(size)).take(size).collect()
            }
        };
        // Nor is it known whether `entryCount` is the total. Here it counts only the page.
        Ok(if self.options.bare_lists {
            json!(data)
        } else {
            json!({"entryCount": data.len(), "data": data})
        })
    }
}
