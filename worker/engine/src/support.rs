//! A field that the platform cannot honour is refused, never ignored.

use serde_json::Value;
use vmjobs_schemas::{Action, Failure, Job};

/// What a driver can honour. The engine refuses the rest before any call.
#[derive(Debug)]
pub struct Support {
    /// The value of `driver` in the configuration.
    pub driver: &'static str,
    /// What its jobs are about.
    pub subject: Subject,
    /// Its actions.
    pub actions: &'static [Action],
    /// Dotted paths in the spec. Each covers all below it, and `*` stands for any one name.
    pub fields: &'static [&'static str],
    /// Names in `params`, apart from `timeout` and `wait_for`, which every driver has.
    pub params: &'static [&'static str],
}

/// What a driver's jobs are about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    /// Jobs give `vm`.
    Vm,
    /// Jobs give `pool`.
    Pool,
}

impl Support {
    /// Refuses a job that asks for anything that the driver does not have.
    pub fn admits(&self, job: &Job) -> Result<(), Failure> {
        let refuse = |path: &str| {
            Err(Failure::unsupported(path, format_args!("the {} driver does not support this", self.driver)))
        };
        match (self.subject, &job.pool) {
            (Subject::Vm, Some(_)) => return refuse("pool"),
            (Subject::Pool, None) => return refuse("vm"),
            _ => {}
        }
        if !self.actions.contains(&job.action) {
            return refuse(&format!("action `{}`", job.action));
        }
        let known = |name: &str| matches!(name, "timeout" | "wait_for") || self.params.contains(&name);
        if let Some(name) = job.params.given().iter().find(|name| !known(name)) {
            return refuse(&format!("params.{name}"));
        }
        match job.spec.as_ref().and_then(|spec| self.first_unsupported(&spec.to_value(), &[])) {
            Some(path) => refuse(&format!("spec.{path}")),
            None => Ok(()),
        }
    }

    /// Whether the field at `path`, or any below it, is supported.
    pub fn has_field(&self, path: &[&str]) -> bool {
        self.fields
            .iter()
            .any(|field| field.split('.').zip(path).all(|(part, name)| part == "*" || part == *name))
    }

    fn first_unsupported(&self, value: &Value, path: &[&str]) -> Option<String> {
        value.as_object()?.iter().find_map(|(name, inner)| {
            let path = [path, &[name.as_str()]].concat();
            if self.has_field(&path) { self.first_unsupported(inner, &path) } else { Some(path.join(".")) }
        })
    }
}
