//! A cluster's state, and the way of a call through authorization, admission and storage.

use std::sync::Arc;

use axum::http::Method;
use serde_json::{Value, json};
use tokio::sync::Notify;

use super::Platform;
use super::api::{ANY, Call, Kind, Reply, Route};
use super::memory::ACCESS_REVIEWS;
use super::object::{name, remove};
use super::store::Store;
use super::world::{Draft, Edit, Underway, World};
use crate::Controls;

pub struct State {
    pub store: Store,
    pub world: World,
    pub underway: Underway,
    pub platform: Arc<dyn Platform>,
    pub kinds: Vec<Kind>,
    pub namespace: String,
    pub controls: Controls,
    pub wake: Arc<Notify>,
    /// Whether the controllers stand still.
    pub frozen: bool,
}

impl State {
    /// Controllers act before the reply, so only a task that takes time leaves a state in between.
    pub async fn serve(&mut self, call: &Call) -> Reply {
        let reply = self.answer(call).await;
        if call.method != Method::GET && reply.is_ok() {
            self.reconcile().await;
        }
        reply
    }

    /// Answers a write as if it were stored. An object that only asks for an operation really is, and has
    /// succeeded before any controller sees it.
    pub async fn pretend(&mut self, call: &Call) -> Reply {
        let created = call.route().filter(|route| route.verb == "create");
        let kind = created.and_then(|route| route.kind_among(&self.kinds));
        let Some((kind, status)) = kind.and_then(|kind| Some((kind, self.platform.success_status(kind)?)))
        else {
            return self.answer(&call.dry_run()).await;
        };
        let reply = self.answer(call).await;
        if reply.is_ok() {
            let mut operation = reply.body.clone();
            operation["status"] = status;
            self.commit(kind, name(&reply.body), Edit::Put(operation)).await;
        }
        reply
    }

    async fn answer(&mut self, call: &Call) -> Reply {
        let Some(route) = call.route() else { return self.cluster_wide(call).await };
        if self.platform.aggregated_group() == Some(route.group) {
            return self.subresource(call, &route).await;
        }
        let Some(kind) = route.kind_among(&self.kinds).filter(|_| call.method != Method::GET) else {
            return self.store.call(call).await;
        };
        let name = route.name.unwrap_or(name(&call.body));
        let old = self.world.get(kind, route.namespace, name).cloned();
        let mut call = call.clone();
        if call.method != Method::DELETE && route.subresource.is_none() {
            self.platform.mutate(kind, old.as_ref(), &mut call.body);
            if let Err(refusal) = self.admit(kind, old.as_ref(), &call).await {
                return refusal;
            }
        }
        let reply = self.store.call(&call).await;
        if reply.is_ok() && !call.is_dry_run() {
            self.refresh(kind, route.namespace, name).await;
            if call.token.is_some() {
                let new = self.world.get(kind, route.namespace, name);
                self.platform.log_write(&self.controls.effects, kind, old.as_ref(), new);
            }
        }
        reply
    }

    /// A dry run shows what the object would become, after the API server's own checks.
    async fn admit(&mut self, kind: Kind, old: Option<&Value>, call: &Call) -> Result<(), Reply> {
        let trial = self.store.call(&call.dry_run()).await;
        let creates = call.method == Method::POST;
        // Webhooks are asked before storage notices that a name is taken.
        let taken = creates && trial.code == 409;
        if !trial.is_ok() && !taken {
            return Err(trial);
        }
        let new = if taken { &call.body } else { &trial.body };
        self.platform.admit(&self.world, &self.namespace, kind, old.filter(|_| !creates), new)
    }

    async fn cluster_wide(&mut self, call: &Call) -> Reply {
        if let Some(nodes) = self.platform.nodes(&call.query).filter(|_| call.path == "/api/v1/nodes") {
            let (plural, name, subresource) = ("nodes", None, None);
            let route =
                Route { verb: "list", group: "", version: "v1", namespace: "", plural, name, subresource };
            return self.authorize(call, &route).await.err().unwrap_or(Reply::ok(nodes));
        }
        // The store has the say on who may ask, but lacks the roles that open an aggregated API to every user.
        let reply = self.store.call(call).await;
        let is_open = self.platform.aggregated_group().is_some_and(|group| call.path.contains(group));
        let may_ask = reply.code == 404 || (is_open && reply.code == 403);
        self.platform.cluster_wide(&call.path).filter(|_| may_ask).map_or(reply, Reply::ok)
    }

    /// For a call that the store does not get to see.
    async fn authorize(&mut self, call: &Call, route: &Route<'_>) -> Result<(), Reply> {
        let attributes = json!({
            "namespace": route.namespace, "verb": route.verb, "group": route.group,
            "resource": route.plural, "subresource": route.subresource,
        });
        let review = json!({
            "apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectAccessReview",
            "spec": {"resourceAttributes": attributes},
        });
        let review =
            Call { token: call.token.clone(), ..Call::new(Method::POST, ACCESS_REVIEWS.into(), review) };
        let verdict = self.store.call(&review).await;
        if !verdict.is_ok() {
            return Err(verdict);
        }
        if verdict.body["status"]["allowed"] == true { Ok(()) } else { Err(route.forbidden()) }
    }

    async fn subresource(&mut self, call: &Call, route: &Route<'_>) -> Reply {
        if let Err(refusal) = self.authorize(call, route).await {
            return refusal;
        }
        if call.is_dry_run() {
            return Reply { code: 202, body: Value::Null };
        }
        // KubeVirt's routes declare no type of reply, so its router matches only a client that takes any.
        if !call.accept.contains(ANY) {
            return Reply { code: 406, body: json!("406: Not Acceptable") };
        }
        // The tasks of the controllers are not this draft's to end.
        let mut no_tasks = Underway::default();
        let mut draft = Draft::new(&self.world, &self.namespace, &self.controls, &self.wake, &mut no_tasks);
        let reply = self.platform.subresource(&mut draft, route, &call.body);
        for ((kind, name), edit) in draft.finish() {
            self.commit(kind, &name, edit).await;
        }
        reply
    }

    /// Runs the controllers until they have done all that they can for now.
    pub async fn reconcile(&mut self) {
        while !self.frozen && self.pass().await {}
    }

    /// Runs the controllers once, and says whether they changed anything.
    async fn pass(&mut self) -> bool {
        let mut draft =
            Draft::new(&self.world, &self.namespace, &self.controls, &self.wake, &mut self.underway);
        self.platform.reconcile(&mut draft);
        draft.collect_garbage(&self.kinds);
        let mut changed = false;
        for ((kind, name), edit) in draft.finish() {
            changed |= self.commit(kind, &name, edit).await;
        }
        changed
    }

    async fn commit(&mut self, kind: Kind, name: &str, edit: Edit) -> bool {
        let namespace = self.namespace.clone();
        let old = self.world.get(kind, &namespace, name).cloned();
        let reply = match edit {
            Edit::Put(new) => self.put(kind, old.as_ref(), new).await,
            Edit::Delete => {
                let path = format!("{}/{name}", kind.path(&namespace));
                self.store.call(&Call::new(Method::DELETE, path, Value::Null)).await
            }
        };
        if !reply.is_ok() {
            eprintln!(
                "the simulated controller cannot write {} {name}: {}",
                kind.name, reply.body["message"]
            );
        }
        self.refresh(kind, &namespace, name).await;
        self.world.get(kind, &namespace, name) != old.as_ref()
    }

    async fn put(&mut self, kind: Kind, old: Option<&Value>, new: Value) -> Reply {
        let collection = kind.path(&self.namespace);
        let path = format!("{collection}/{}", name(&new));
        let without_status = |object: &Value| {
            let mut object = object.clone();
            kind.has_status.then(|| remove(&mut object, "status"));
            object
        };
        let mut reply = match old {
            None => self.store.call(&Call::new(Method::POST, collection, without_status(&new))).await,
            Some(old) if without_status(old) == without_status(&new) => Reply::ok(old.clone()),
            Some(_) => self.store.call(&Call::new(Method::PUT, path.clone(), new.clone())).await,
        };
        if reply.is_ok() && !new["status"].is_null() && reply.body["status"] != new["status"] {
            reply.body["status"] = new["status"].clone();
            return self.store.call(&Call::new(Method::PUT, format!("{path}/status"), reply.body)).await;
        }
        reply
    }

    pub async fn refresh(&mut self, kind: Kind, namespace: &str, name: &str) {
        let path = format!("{}/{name}", kind.path(namespace));
        let reply = self.store.call(&Call::new(Method::GET, path, Value::Null)).await;
        if reply.is_ok() || reply.code == 404 {
            self.world.set(kind, namespace, name, reply.is_ok().then_some(reply.body));
        }
    }
}
