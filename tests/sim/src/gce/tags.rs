//! Resource Manager's list of the tags that hold for a disk.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::error::{Answer, Error, require};
use super::model::{BOUND, Project, last_segment, zonal};

pub(super) const TAGS_PATH: &str = "/v3/effectiveTags";
/// The key and value of a tag of the project, which each of its disks inherits.
const INHERITED: (&str, &str) = ("tagKeys/1", "tagValues/1");

impl Project {
    /// A disk goes by its id alone here, and one that does not exist is forbidden.
    pub fn effective_tags(&self, query: &str, page_size: usize) -> Answer {
        let query: HashMap<String, String> = serde_urlencoded::from_str(query).unwrap_or_default();
        let parent = query.get("parent").map_or("", String::as_str);
        let id = last_segment(parent);
        require(
            parent == format!("//compute.googleapis.com/{}", zonal(&format!("disks/{id}"))),
            "Invalid parent",
        )?;
        let disk = self.resources.values().find(|it| it["kind"] == "compute#disk" && it["id"] == id);
        let may_ask = !self.is_denied("compute.disks.listEffectiveTags");
        let denied =
            || Error::new(403, "forbidden", "", "Permission 'compute.disks.listEffectiveTags' denied");
        let own = disk.filter(|_| may_ask).ok_or_else(denied)?[BOUND]["resourceManagerTags"].as_object();
        let mut all = vec![json!({"tagKey": INHERITED.0, "tagValue": INHERITED.1, "inherited": true})];
        all.extend(own.into_iter().flatten().map(|(key, value)| json!({"tagKey": key, "tagValue": value})));
        let start = query.get("pageToken").and_then(|token| token.parse().ok()).unwrap_or(0_usize);
        let end = start.saturating_add(page_size.max(1));
        let next = (end < all.len()).then(|| end.to_string());
        Ok(json!({"effectiveTags": Vec::from_iter(all.iter().take(end).skip(start)), "nextPageToken": next}))
    }

    /// To bind a tag takes a permission on its value, which no role of Compute Engine has.
    pub fn require_bindable(&self, params: &Value) -> Answer<()> {
        let permission = "resourcemanager.tagValueBindings.create";
        if params["resourceManagerTags"].is_object() && self.is_denied(permission) {
            return Err(Error::new(403, "forbidden", "", format!("Permission '{permission}' denied")));
        }
        Ok(())
    }

    fn is_denied(&self, permission: &str) -> bool {
        self.denied_permissions.iter().any(|denied| denied == permission)
    }
}
