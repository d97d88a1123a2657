//! Resource Manager's tags, which are neither labels nor network tags.

use std::collections::BTreeMap;

use super::record::records;

/// From `tagKeys/123` to `tagValues/456`.
pub type Tags = BTreeMap<String, String>;

records! {
    /// One page of the tags that hold for a resource.
    pub struct EffectiveTags {
        pub effective_tags: Vec<EffectiveTag>,
        pub next_page_token: String,
    }

    pub struct EffectiveTag {
        pub tag_key: String,
        pub tag_value: String,
        pub inherited: bool,
    }

    /// What a new disk is given, and no read of it shows.
    pub struct DiskParams {
        pub resource_manager_tags: Tags,
    }
}
