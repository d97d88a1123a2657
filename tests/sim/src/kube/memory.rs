//! A stand-in for kube-apiserver and etcd: versions, conflicts, finalizers and paging, but no schemas.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Value, json};

use super::api::{Call, Kind, MERGE_PATCH, Reply, Route};
use super::object::{is_deleting, items, merge, name, now, remove, text};

pub const ACCESS_REVIEWS: &str = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";

static NAME: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$").expect("a valid pattern")
});

type Key = (Kind, String, String);

pub struct Memory {
    kinds: Vec<Kind>,
    pub token: String,
    /// The verbs and resources that the token may not use.
    pub denied: BTreeSet<(String, String)>,
    pub objects: BTreeMap<Key, Value>,
    pub revision: u64,
}

impl Memory {
    pub fn new(kinds: Vec<Kind>, token: String) -> Self {
        Self { kinds, token, denied: BTreeSet::new(), objects: BTreeMap::new(), revision: 0 }
    }

    pub fn call(&mut self, call: &Call) -> Reply {
        if call.token.as_ref().is_some_and(|token| *token != self.token) {
            return Reply::failure(401, "Unauthorized", "Unauthorized");
        }
        let Some(route) = call.route() else { return self.outside_namespaces(call) };
        if call.token.is_some() && self.denied.contains(&(route.verb.to_owned(), route.resource())) {
            return route.forbidden();
        }
        let Some(kind) = route.kind_among(&self.kinds) else { return Reply::no_such_page() };
        let key = (kind, route.namespace.to_owned(), route.name.unwrap_or(name(&call.body)).to_owned());
        match (route.verb, self.objects.get(&key).cloned()) {
            ("list", _) => self.list(kind, route.namespace, call),
            ("create", None) => self.create(key, call),
            ("create", Some(_)) => Reply::already_exists(kind, &key.2),
            (_, None) => Reply::not_found(kind, &key.2),
            ("get", Some(old)) => Reply::ok(old),
            ("delete", Some(old)) => self.delete(key, old, call),
            (_, Some(old)) => self.update(key, old, call, &route),
        }
    }

    fn outside_namespaces(&self, call: &Call) -> Reply {
        if call.path == ACCESS_REVIEWS {
            let asked = &call.body["spec"]["resourceAttributes"];
            let resource = format!("{}/{}", text(&asked["resource"]), text(&asked["subresource"]));
            let rule = (text(&asked["verb"]).to_owned(), resource.trim_end_matches('/').to_owned());
            return Reply { code: 201, body: json!({"status": {"allowed": !self.denied.contains(&rule)}}) };
        }
        if call.path == "/openid/v1/jwks" {
            // Clusters that take one token have one key.
            let id = BuildHasherDefault::<DefaultHasher>::default().hash_one(&self.token);
            return Reply::ok(json!({"keys": [{"use": "sig", "kty": "RSA", "kid": format!("{id:x}")}]}));
        }
        if call.path == "/version" {
            return Reply::ok(json!({"major": "1", "minor": "34", "gitVersion": "v1.34.3+simulated"}));
        }
        let served = self.kinds.iter().filter(|kind| call.path == format!("/apis/{}", kind.api_version()));
        let resources: Vec<Value> =
            served.map(|kind| json!({"name": kind.plural, "kind": kind.name, "namespaced": true})).collect();
        if resources.is_empty() {
            return Reply::no_such_page();
        }
        Reply::ok(json!({"kind": "APIResourceList", "resources": resources}))
    }

    fn list(&self, kind: Kind, namespace: &str, call: &Call) -> Reply {
        let option = |key: &str| call.query.get(key).map_or("", String::as_str);
        let selected = |object: &&Value| {
            let mut terms = option("labelSelector").split(',').filter_map(|term| term.split_once('='));
            terms.all(|(label, value)| object["metadata"]["labels"][label] == value)
        };
        let mut rest = (self.objects.iter())
            .filter(|((k, ns, name), _)| *k == kind && ns == namespace && name.as_str() > option("continue"))
            .map(|(_, object)| object)
            .filter(selected);
        let page: Vec<&Value> = rest.by_ref().take(option("limit").parse().unwrap_or(usize::MAX)).collect();
        let more = rest.next().and(page.last()).map_or("", |last| name(last));
        Reply::ok(
            json!({"kind": format!("{}List", kind.name), "metadata": {"continue": more}, "items": page}),
        )
    }

    fn create(&mut self, key: Key, call: &Call) -> Reply {
        let (kind, namespace, name) = &key;
        if name.len() > 253 || !NAME.is_match(name) {
            let message = format!(
                "{} \"{name}\" is invalid: metadata.name: Invalid value: \"{name}\": a lowercase RFC 1123 \
                 subdomain must consist of lower case alphanumeric characters, '-' or '.'",
                kind.name
            );
            return Reply::failure(422, "Invalid", &message);
        }
        let mut object = call.body.clone();
        if kind.has_status {
            remove(&mut object, "status");
        }
        let metadata = json!({
            "namespace": namespace, "uid": uuid::Uuid::new_v4(), "generation": 1, "creationTimestamp": now(),
        });
        merge(&mut object, &json!({"metadata": metadata}));
        Reply { code: 201, body: self.store(key, object, call) }
    }

    fn update(&mut self, key: Key, old: Value, call: &Call, route: &Route<'_>) -> Reply {
        let (kind, _, name) = &key;
        let mut new = old.clone();
        match route.verb {
            "patch" if call.content_type == MERGE_PATCH => merge(&mut new, &call.body),
            "patch" => {
                return Reply::failure(415, "UnsupportedMediaType", "only merge patches are simulated");
            }
            _ => new = call.body.clone(),
        }
        if new["metadata"]["resourceVersion"] != old["metadata"]["resourceVersion"] {
            let text = "the object has been modified; please apply your changes to the latest version and \
                        try again";
            return Reply::conflict(*kind, name, text);
        }
        if new["metadata"]["uid"] != old["metadata"]["uid"] {
            return Reply::failure(422, "Invalid", "metadata.uid: Invalid value: field is immutable");
        }
        if kind.has_status {
            let (mut rest, mut status) = match route.subresource {
                Some(_) => (old.clone(), new),
                None => (new, old.clone()),
            };
            remove(&mut rest, "status");
            if let Some(status) = remove(&mut status, "status") {
                rest["status"] = status;
            }
            new = rest;
        }
        if new == old {
            return Reply::ok(old);
        }
        if new["spec"] != old["spec"] {
            new["metadata"]["generation"] = (old["metadata"]["generation"].as_u64().unwrap_or(0) + 1).into();
        }
        Reply::ok(self.store(key, new, call))
    }

    fn delete(&mut self, key: Key, mut object: Value, call: &Call) -> Reply {
        for field in ["uid", "resourceVersion"] {
            let (asked, held) = (&call.body["preconditions"][field], &object["metadata"][field]);
            if !asked.is_null() && asked != held {
                let text =
                    format!("Precondition failed: {field} in precondition: {asked}, in object: {held}");
                return Reply::conflict(key.0, &key.2, &text);
            }
        }
        if is_deleting(&object) {
            return Reply::ok(object);
        }
        object["metadata"]["deletionTimestamp"] = now().into();
        Reply::ok(self.store(key, object, call))
    }

    fn store(&mut self, key: Key, mut object: Value, call: &Call) -> Value {
        if call.is_dry_run() {
            return object;
        }
        self.revision += 1;
        object["metadata"]["resourceVersion"] = self.revision.to_string().into();
        if is_deleting(&object) && items(&object["metadata"]["finalizers"]).is_empty() {
            self.objects.remove(&key);
        } else {
            self.objects.insert(key, object.clone());
        }
        object
    }
}
