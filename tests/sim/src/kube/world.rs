//! What controllers see and change: a copy of the stored objects, and a draft of edits on top of it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use serde_json::{Value, json};
use tokio::sync::{Notify, oneshot};

use super::api::Kind;
use super::object::{is_deleting, items, merge, name, text};
use crate::{Controls, OpenEffect};

/// Every object as last stored. All writes pass through the simulator, so it needs no watch.
#[derive(Default)]
pub struct World(BTreeMap<(Kind, String), BTreeMap<String, Value>>);

impl World {
    pub fn get(&self, kind: Kind, namespace: &str, name: &str) -> Option<&Value> {
        self.0.get(&(kind, namespace.to_owned()))?.get(name)
    }

    pub fn list(&self, kind: Kind, namespace: &str) -> impl Iterator<Item = &Value> + use<'_> {
        self.0.get(&(kind, namespace.to_owned())).into_iter().flat_map(BTreeMap::values)
    }

    pub fn set(&mut self, kind: Kind, namespace: &str, name: &str, object: Option<Value>) {
        let objects = self.0.entry((kind, namespace.to_owned())).or_default();
        match object {
            Some(object) => objects.insert(name.to_owned(), object),
            None => objects.remove(name),
        };
    }
}

pub enum Edit {
    Put(Value),
    Delete,
}

/// How far a platform task has come.
#[derive(Clone, Debug, PartialEq)]
pub enum Progress {
    Running,
    Done,
    Failed(String),
}

/// The tasks that controllers have begun, by kind and by the object that they belong to.
#[derive(Default)]
pub struct Underway(HashMap<(&'static str, String), Task>);

struct Task {
    verdict: oneshot::Receiver<Result<(), String>>,
    progress: Progress,
    effect: Option<OpenEffect>,
}

impl Underway {
    pub fn is_idle(&self) -> bool {
        self.0.values().all(|task| task.progress != Progress::Running)
    }
}

/// One pass of the controllers over a namespace.
pub struct Draft<'a> {
    pub world: &'a World,
    pub namespace: &'a str,
    pub controls: &'a Controls,
    wake: &'a Arc<Notify>,
    underway: &'a mut Underway,
    asked: HashSet<(&'static str, String)>,
    edits: BTreeMap<(Kind, String), Edit>,
}

impl<'a> Draft<'a> {
    pub fn new(
        world: &'a World,
        namespace: &'a str,
        controls: &'a Controls,
        wake: &'a Arc<Notify>,
        underway: &'a mut Underway,
    ) -> Self {
        Self { world, namespace, controls, wake, underway, asked: HashSet::new(), edits: BTreeMap::new() }
    }

    /// The object as it was when this pass began.
    pub fn get(&self, kind: Kind, name: &str) -> Option<&'a Value> {
        self.world.get(kind, self.namespace, name)
    }

    pub fn list(&self, kind: Kind) -> impl Iterator<Item = &'a Value> + use<'a> {
        self.world.list(kind, self.namespace)
    }

    /// Creates or replaces an object. The first edit of an object wins; others come round next pass.
    pub fn put(&mut self, kind: Kind, mut object: Value) {
        merge(&mut object, &json!({"apiVersion": kind.api_version(), "kind": kind.name}));
        if self.get(kind, name(&object)) != Some(&object) {
            self.edits.entry((kind, name(&object).to_owned())).or_insert(Edit::Put(object));
        }
    }

    /// Applies a merge patch to `object`, and stores the result.
    pub fn patch(&mut self, kind: Kind, object: &Value, patch: Value) {
        let mut object = object.clone();
        merge(&mut object, &patch);
        self.put(kind, object);
    }

    pub fn delete(&mut self, kind: Kind, name: &str) {
        if self.get(kind, name).is_some_and(|object| !is_deleting(object)) {
            self.edits.insert((kind, name.to_owned()), Edit::Delete);
        }
    }

    /// Lets an object that is being deleted go.
    pub fn release(&mut self, kind: Kind, object: &Value) {
        self.patch(kind, object, json!({"metadata": {"finalizers": null}}));
    }

    /// Begins the task of this kind for `object`, or says how it is doing. It is logged as an effect
    /// on `vm`, if one is given, and is dropped once a pass no longer asks for it.
    pub fn task(&mut self, kind: &'static str, object: &Value, vm: Option<&Value>) -> Progress {
        self.task_for(kind, text(&object["metadata"]["uid"]).to_owned(), vm)
    }

    pub fn task_for(&mut self, kind: &'static str, subject: String, vm: Option<&Value>) -> Progress {
        self.asked.insert((kind, subject.clone()));
        let task = self.underway.0.entry((kind, subject)).or_insert_with(|| {
            let effect = vm.map(|vm| self.controls.effects.open(name(vm), name(vm), kind, json!({})));
            let (turn, wake) = (self.controls.tasks.begin(kind), self.wake.clone());
            let (report, verdict) = oneshot::channel();
            if turn.is_instant() {
                let _ = report.send(Ok(()));
            } else {
                tokio::spawn(async move {
                    let _ = report.send(turn.wait().await);
                    wake.notify_one();
                });
            }
            Task { verdict, progress: Progress::Running, effect }
        });
        if let Ok(verdict) = task.verdict.try_recv() {
            if let (Some(effect), Err(message)) = (task.effect.take(), &verdict) {
                effect.fail(message);
            }
            task.progress = verdict.map_or_else(Progress::Failed, |()| Progress::Done);
        }
        task.progress.clone()
    }

    /// Deletes the objects of these kinds whose owner is gone.
    pub fn collect_garbage(&mut self, kinds: &[Kind]) {
        let uid = |object: &'a Value| text(&object["metadata"]["uid"]);
        let alive: HashSet<&str> = kinds.iter().flat_map(|kind| self.list(*kind)).map(uid).collect();
        for kind in kinds {
            for object in self.list(*kind) {
                let owners = items(&object["metadata"]["ownerReferences"]);
                if !owners.is_empty() && !owners.iter().any(|owner| alive.contains(text(&owner["uid"]))) {
                    self.delete(*kind, name(object));
                }
            }
        }
    }

    pub fn finish(self) -> BTreeMap<(Kind, String), Edit> {
        self.underway.0.retain(|key, _| self.asked.contains(key));
        self.edits
    }
}
