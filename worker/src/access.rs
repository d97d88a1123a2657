//! Who a caller is, and what it may do. HTTP and intake ask the same questions here.

use std::{collections::BTreeMap, sync::Arc};

use secrecy::ExposeSecret;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use tokio::sync::Semaphore;
use vmjobs_schemas::{Action, Code, Failure, Job, Owner, Params, api::Me, spec::paths::Selection};

use crate::config::{Client, Config, LOCAL, Scope};

/// The client that submits scheduled jobs. None that is configured can have this name.
pub const SCHEDULES: &str = "(schedules)";

pub struct Access {
    clients: BTreeMap<String, Arc<Caller>>,
    /// Present only where no clients are configured.
    local: Option<Arc<Caller>>,
    /// Whoever may write a worker's configuration has every right.
    schedules: Arc<Caller>,
}

/// A client that has been recognised.
pub struct Caller {
    pub name: String,
    pub rights: Client,
    /// One permit for each HTTP request that it may have open on this worker.
    pub requests: Arc<Semaphore>,
}

impl Access {
    pub fn new(config: &Config) -> Self {
        let clients =
            config.clients.iter().map(|(name, client)| (name.to_string(), Caller::new(name, client.clone())));
        let local = config.clients.is_empty().then(|| Caller::new(LOCAL, Client::local()));
        Self { clients: clients.collect(), local, schedules: Caller::new(SCHEDULES, Client::local()) }
    }

    /// The caller with every right, unless clients are configured.
    pub fn local(&self) -> Option<&Arc<Caller>> {
        self.local.as_ref()
    }

    pub fn by_name(&self, name: &str) -> Option<&Arc<Caller>> {
        self.clients.get(name).or((name == SCHEDULES).then_some(&self.schedules))
    }

    pub fn by_amqp_user(&self, user: &str) -> Option<&Arc<Caller>> {
        self.clients.values().find(|caller| caller.rights.amqp_user.as_deref() == Some(user))
    }

    /// Asks every client, so that the time taken does not tell whose token it is.
    pub fn by_token(&self, shown: &str) -> Option<&Arc<Caller>> {
        // Token files can change after the check at the start, and then come to be alike.
        match self.clients.values().filter(|caller| caller.has_token(shown)).collect::<Vec<_>>().as_slice() {
            [only] => Some(only),
            _ => None,
        }
    }
}

impl Caller {
    fn new(name: &str, rights: Client) -> Arc<Self> {
        let requests = Arc::new(Semaphore::new(rights.max_requests.get() as usize));
        Arc::new(Self { name: name.into(), rights, requests })
    }

    /// Compares digests, and all of them, so that the time taken tells nothing about any token.
    pub fn has_token(&self, shown: &str) -> bool {
        let shown = Sha256::digest(shown);
        let tokens = self.rights.tokens().filter_map(|token| {
            token.inspect_err(|error| tracing::warn!(client = self.name, %error, "no token")).ok()
        });
        tokens.filter(|token| Sha256::digest(token.expose_secret()).as_slice().ct_eq(&shown).into()).count()
            > 0
    }

    pub fn sees(&self, target: &str) -> bool {
        self.rights.targets.includes(target)
    }

    pub fn sees_all(&self, targets: &[String]) -> bool {
        targets.iter().all(|target| self.sees(target))
    }

    pub fn sees_everything(&self) -> bool {
        self.rights.targets == Scope::Every
    }

    pub fn may_use(&self, target: &str) -> Result<(), Failure> {
        if self.sees(target) { Ok(()) } else { Err(self.may_not(format_args!("use target `{target}`"))) }
    }

    pub fn may_submit(&self, action: Action) -> Result<(), Failure> {
        let may = self.rights.actions.includes(&action.to_string());
        if may { Ok(()) } else { Err(self.may_not(format_args!("submit action `{action}`"))) }
    }

    /// The owner for whom it acts, given the one that it has `named`. A client with only one need not name that.
    pub fn owner(&self, named: Option<Owner>) -> Result<Option<Owner>, Failure> {
        match (&self.rights.owners, named) {
            (Some(owners), Some(named)) if !owners.includes(&named) => {
                Err(self.may_not(format_args!("act for owner `{named}`")))
            }
            (Some(Scope::Only(owners)), None) if owners.len() == 1 => Ok(Some(owners[0].clone())),
            (Some(_), None) => Err(self.may_not("act without naming an `owner`")),
            (_, named) => Ok(named),
        }
    }

    /// Checks that it may submit the job, and fills in what follows from its rights. After a refusal the job has no
    /// owner for whom it may not act, since that owner would see the rejection.
    pub fn sign(&self, job: &mut Job) -> Result<(), Failure> {
        job.owner = self.owner(job.owner.take())?;
        self.may_use(&job.target)?;
        self.may_submit(job.action)?;
        let Params { keep, keep_daily, keep_weekly, keep_monthly, .. } = job.params;
        if job.action == Action::Backup && keep.or(keep_daily).or(keep_weekly).or(keep_monthly).is_some() {
            self.may_submit(Action::DeleteBackup)?;
        }
        let Scope::Only(fields) = &self.rights.fields else { return Ok(()) };
        if let Some(path) = Selection::of(fields).first_outside(&job.spec_or_empty().to_value()) {
            return Err(self.may_not(format_args!("set `spec.{path}`")));
        }
        if job.owner.is_some() && job.goes_back() {
            job.guard.fields = Some(fields.clone());
        }
        Ok(())
    }

    pub fn may_not(&self, act: impl std::fmt::Display) -> Failure {
        Failure::new(Code::Forbidden, format_args!("client `{}` may not {act}", self.name))
    }

    pub fn me(&self) -> Me {
        let listed = |names: Option<Vec<String>>| names.unwrap_or_else(|| vec!["*".into()]);
        Me {
            name: self.name.clone(),
            targets: listed(self.rights.targets.names()),
            actions: listed(self.rights.actions.names()),
            owners: self.rights.owners.as_ref().map(|owners| listed(owners.names())),
            fields: listed(self.rights.fields.names()),
            operator: self.rights.operator,
        }
    }
}
