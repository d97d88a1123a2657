//! Reads jobs, and checks the rules that span several fields and so are beyond the types. A job that is read
//! here is valid as far as can be known without the platform.

use serde_json::Value;

use super::{Action, Job, Limit, SpecUse};
use crate::{FieldPath, Problem, Sensitive, Spec, limits, read};

impl Job {
    /// Reads and validates a job as it travels on the wire.
    pub fn from_json(json: &[u8]) -> Result<Self, Problem> {
        Self::from_value(read::read_json(json)?)
    }

    /// Reads and validates a job that is already parsed.
    pub fn from_value(mut value: Value) -> Result<Self, Problem> {
        limits::check_depth(&value, limits::DEPTH)?;
        // The type of `spec` depends on what the job is about, so it is read second.
        let specs = ["spec", "if_still"]
            .map(|field| (field, value.as_object_mut().and_then(|job| job.remove(field))));
        let mut job: Self = read::from_value(&value)?;
        let [spec, if_still] = specs.map(|(field, spec)| {
            let read = |spec| Spec::read(&spec, job.pool.is_some()).map_err(|problem| problem.within(field));
            spec.filter(|spec| !spec.is_null()).map(read).transpose()
        });
        (job.spec, job.if_still) = (spec?, if_still?);
        job.validate()?;
        Ok(job)
    }

    /// Checks everything that can be known without asking the platform.
    pub fn validate(&self) -> Result<(), Problem> {
        require(self.version.is_none_or(|version| version == 1), "version", "only version 1 is known")?;
        self.validate_subject()?;
        self.validate_spec()?;
        self.validate_params().map_err(|problem| problem.within("params"))?;
        self.validate_if_still()?;
        self.validate_verify().map_err(|problem| problem.within("verify"))?;
        self.validate_on_failure().map_err(|problem| problem.within("on_failure"))?;
        self.validate_schedule()?;
        self.validate_size()
    }

    fn validate_subject(&self) -> Result<(), Problem> {
        match (&self.vm, &self.pool) {
            (None, None) => Err(Problem::at("vm", "this field is required (or `pool`, on Rancher)")),
            (Some(_), Some(_)) => Err(Problem::at("pool", "a job names a `vm` or a `pool`, not both")),
            (Some(_), None) => Ok(()),
            (None, Some(pool)) => {
                let parts: Vec<_> = pool.split('/').collect();
                require(parts.len() == 2 && !parts.contains(&""), "pool", "expected `cluster/name`")
            }
        }
    }

    fn validate_spec(&self) -> Result<(), Problem> {
        let action = self.action;
        let Some(spec) = &self.spec else {
            let needed = action.spec_use() == SpecUse::Required;
            return require(!needed, "spec", format_args!("`{action}` needs a spec"));
        };
        require(action.takes_spec(), "spec", format_args!("`{action}` takes no spec"))?;
        require(!self.goes_back(), "spec", "this describes a new VM, and goes with `params.from`")?;
        let checked = match spec {
            Spec::Vm(spec) if self.vm.is_some() => spec.validate(),
            Spec::Pool(spec) if self.pool.is_some() => spec.validate(),
            _ => Err(Problem::new("a `vm` takes a VM's spec, and a `pool` a pool's")),
        };
        checked.map_err(|problem| problem.within("spec"))
    }

    fn validate_if_still(&self) -> Result<(), Problem> {
        let Some(values) = &self.if_still else { return Ok(()) };
        require(self.action == Action::Update, "if_still", "this goes with `update`")?;
        let has_secret = super::redact::without_secrets(values).is_some();
        require(!has_secret, "if_still", "no secret can be compared")
    }

    fn validate_params(&self) -> Result<(), Problem> {
        let (action, given) = (self.action, self.params.given());
        let known = action.params();
        if let Some(name) = given.iter().find(|name| !known.contains(&name.as_str())) {
            let takes = if known.is_empty() { "no parameters".into() } else { known.join(", ") };
            return Err(Problem::at(
                name,
                format_args!("not a parameter of `{action}`, which takes {takes}"),
            ));
        }
        let choices = action.needs_one_of();
        let has_one = given.iter().filter(|name| choices.contains(&name.as_str())).count() == 1;
        match choices {
            [] => {}
            [only] => require(has_one, only, format_args!("`{action}` needs this"))?,
            [first, ..] => {
                require(has_one, first, format_args!("`{action}` needs either `{}`", choices.join("` or `")))?
            }
        }
        self.validate_param_values()
    }

    /// The rules between params, which the table of actions cannot state.
    fn validate_param_values(&self) -> Result<(), Problem> {
        let params = &self.params;
        require(
            params.prefix.as_deref() != Some(""),
            "prefix",
            "an empty prefix would match every snapshot",
        )?;
        let keeps_backups = matches!(self.action, Action::Backup | Action::DeleteBackup);
        require(params.keep.is_none() || params.prefix.is_some() || keeps_backups, "keep", "needs `prefix`")?;
        require(params.preserve.len() <= limits::DEPENDENCIES, "preserve", "names too many fields")?;
        let is_unreadable = |path: &&FieldPath| {
            ["image", "power", "cloud_init.password", "cloud_init.user_data"].contains(&path.as_str())
        };
        if let Some(path) = params.preserve.iter().find(is_unreadable) {
            return Err(Problem::at("preserve", format_args!("`{path}` cannot be kept")));
        }
        let excluded = params.node.as_ref().is_some_and(|node| params.exclude_nodes.contains(node));
        require(!excluded, "node", "this node is also in `exclude_nodes`")?;
        match self.action {
            Action::Snapshot => {
                require(params.keep != Some(0), "keep", "0 would delete the snapshot just taken")
            }
            Action::DeleteSnapshot if params.prefix.is_some() => {
                require(params.keep.is_some(), "keep", "say how many to keep; 0 keeps none")
            }
            Action::Backup => {
                let counts = [params.keep, params.keep_daily, params.keep_weekly, params.keep_monthly];
                let keeps_none = counts.iter().flatten().max() == Some(&0);
                require(!keeps_none, "keep", "0 would delete the backup just taken")
            }
            Action::RestoreBackup if params.from.is_some() => {
                let has_own = params.force || !params.preserve.is_empty();
                require(!has_own, "from", "this makes a new VM, which has nothing to `preserve` or `force`")
            }
            Action::RestoreBackup => {
                let places = params.id.is_some() || params.node.is_some() || !params.exclude_nodes.is_empty();
                require(!places, "from", "`id`, `node` and `exclude_nodes` describe a new VM, and need this")
            }
            Action::DeleteBackup => {
                // Submitted twice, it would take the last good one too.
                require(params.backup.as_deref() != Some("latest"), "backup", "name the backup to delete")
            }
            Action::SetPassword => {
                require(params.user.is_some(), "user", "`set_password` needs this")?;
                let password = params.password.as_ref().map_or("", Sensitive::expose);
                let fits =
                    (5..=1024).contains(&password.chars().count()) && !password.contains(char::is_control);
                require(fits, "password", "must be 5 to 1024 characters, with no tab or line break")?;
                require(!params.user.iter().any(|user| user.contains(':')), "user", "must not hold `:`")
            }
            Action::MoveDisk => require(params.storage.is_some(), "storage", "`move_disk` needs this"),
            Action::Ensure if params.from.is_none() => {
                let for_clone =
                    params.snapshot.is_some() || params.full.is_some() || params.storage.is_some();
                require(
                    !for_clone,
                    "from",
                    "`snapshot`, `full` and `storage` describe a clone, and need this",
                )
            }
            _ => Ok(()),
        }
    }

    fn validate_schedule(&self) -> Result<(), Problem> {
        if let (Some(opens), Some(closes)) = (self.not_before, self.expires_at) {
            require(opens < closes, "expires_at", "must be later than `not_before`")?;
        }
        let most = limits::DEPENDENCIES;
        require(self.after.len() <= most, "after", format_args!("may name at most {most} keys"))?;
        let snapshots = self.guard.snapshots.len();
        require(snapshots <= most, "guard.snapshots", format_args!("may name at most {most} jobs"))?;
        require(!self.after.contains(&self.key), "after", "a job cannot wait for itself")?;
        if let Some(batch) = &self.batch
            && let (Some(Limit::At(canary)), Some(parallel)) = (batch.canary, batch.max_parallel)
        {
            require(canary <= parallel.get(), "batch.canary", "must not be more than `max_parallel`")?;
        }
        Ok(())
    }

    fn validate_size(&self) -> Result<(), Problem> {
        let metadata = Value::Object(self.metadata.clone());
        limits::check_depth(&metadata, limits::DEPTH - 1).map_err(|problem| problem.within("metadata"))?;
        require(metadata.to_string().len() <= limits::METADATA_BYTES, "metadata", "is larger than 16 KiB")?;
        limits::check_size(self.to_json().as_bytes())
    }
}

fn require(holds: bool, path: &str, otherwise: impl std::fmt::Display) -> Result<(), Problem> {
    if holds { Ok(()) } else { Err(Problem::at(path, otherwise)) }
}
