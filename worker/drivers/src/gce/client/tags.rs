//! The tags that are bound to a disk. Compute Engine takes them for a new disk, but only Resource Manager shows them.

use reqwest::Method;
use url::Url;
use vmjobs_engine::Fault;

use super::{Client, Wire};
use crate::gce::{
    model::{EffectiveTags, Tags, parse},
    place::Place,
};

/// A zone's resources are known only to that zone's own host. A target's `url` takes its place too.
pub fn address(place: &Place, url: Option<&Url>) -> Result<Url, url::ParseError> {
    let googles = || format!("https://{}-cloudresourcemanager.googleapis.com", place.zone).parse();
    url.cloned().map_or_else(googles, Ok)
}

impl Client {
    /// Leaves out what the disk inherits from its project, since any other disk there inherits the same.
    pub async fn tags_of_disk(&self, id: &str) -> Result<Tags, Fault> {
        let parent = format!("//compute.googleapis.com/{}", &*self.place.disk(id));
        let (mut tags, mut token) = (Tags::new(), String::new());
        loop {
            let mut query = vec![("parent", parent.as_str())];
            query.extend((!token.is_empty()).then_some(("pageToken", token.as_str())));
            let wire = Wire {
                name: "listEffectiveTags",
                verb: Method::GET,
                path: "effectiveTags".into(),
                query,
                body: None,
            };
            let page: EffectiveTags = parse(&self.read_from(&self.resource_manager, &["v3"], &wire).await?);
            let own = page.effective_tags.into_iter().filter(|tag| !tag.inherited);
            tags.extend(own.map(|tag| (tag.tag_key, tag.tag_value)));
            if page.next_page_token.is_empty() {
                return Ok(tags);
            }
            token = page.next_page_token;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tags_are_read_from_the_zones_host_unless_the_target_has_a_url() {
        let (place, own) =
            (Place::new("shop", "europe-west4-a").unwrap(), "http://127.0.0.1:1".parse().unwrap());
        let googles = address(&place, None).unwrap();
        assert_eq!(googles.as_str(), "https://europe-west4-a-cloudresourcemanager.googleapis.com/");
        assert_eq!(address(&place, Some(&own)), Ok(own));
    }
}
