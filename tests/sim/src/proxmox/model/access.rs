//! Accounts, tickets and privileges.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use super::dice::Dice;
use crate::proxmox::error::{ApiError, Result};

#[rustfmt::skip]
pub const PRIVILEGES: &[&str] = &[
    "Datastore.Allocate", "Datastore.AllocateSpace", "Datastore.AllocateTemplate", "Datastore.Audit",
    "Pool.Allocate", "Pool.Audit", "SDN.Audit", "SDN.Use", "Sys.Audit", "Sys.Console", "Sys.Modify",
    "VM.Allocate", "VM.Audit", "VM.Backup", "VM.Clone", "VM.Config.CDROM", "VM.Config.CPU",
    "VM.Config.Cloudinit", "VM.Config.Disk", "VM.Config.HWType", "VM.Config.Memory", "VM.Config.Network",
    "VM.Config.Options", "VM.Console", "VM.GuestAgent.Audit", "VM.GuestAgent.FileRead",
    "VM.GuestAgent.FileWrite", "VM.GuestAgent.Unrestricted", "VM.Migrate",
    "VM.Monitor", "VM.PowerMgmt", "VM.Snapshot", "VM.Snapshot.Rollback",
];

pub const ROOT: &str = "root@pam";
const TICKET_LIFE_S: i64 = 2 * 3600;

/// Privileges by path.
pub type Acl = BTreeMap<String, BTreeSet<String>>;

#[derive(Default)]
pub struct Access {
    accounts: HashMap<String, Account>,
    tickets: HashMap<String, Ticket>,
}

struct Account {
    secret: String,
    acl: Arc<Acl>,
}

struct Ticket {
    user: String,
    csrf: String,
    issued: i64,
}

impl Access {
    pub fn add(&mut self, id: &str, secret: &str, privileges: &[&str]) {
        let acl = Acl::from([("/".to_owned(), privileges.iter().map(|name| name.to_string()).collect())]);
        self.accounts.insert(id.to_owned(), Account { secret: secret.to_owned(), acl: Arc::new(acl) });
    }

    pub fn acl_mut(&mut self, id: &str) -> &mut Acl {
        let account = self.accounts.get_mut(id).unwrap_or_else(|| panic!("there is no account {id}"));
        Arc::make_mut(&mut account.acl)
    }

    pub fn forget_vm(&mut self, id: u32) {
        let path = format!("/vms/{id}");
        for account in self.accounts.values_mut().filter(|account| account.acl.contains_key(&path)) {
            Arc::make_mut(&mut account.acl).remove(&path);
        }
    }

    pub fn expire_tickets(&mut self) {
        self.tickets.clear();
    }

    /// Returns a ticket and its CSRF token. A valid ticket serves as a password.
    pub fn log_in(
        &mut self,
        user: &str,
        password: &str,
        now: i64,
        dice: &mut Dice,
    ) -> Result<(String, String)> {
        let renewal = self.ticket(password, now).is_some_and(|ticket| ticket.user == user);
        if user.contains('!') || !(renewal || self.knows(user, password)) {
            return Err(ApiError::new(401, "authentication failure"));
        }
        // Real signatures are base64, so they hold characters that a careless client mangles.
        let ticket = format!("PVE:{user}:{now:08X}::{}+/{}==", dice.word(20), dice.word(20));
        let csrf = format!("{now:08X}:{}", dice.word(43));
        self.tickets
            .insert(ticket.clone(), Ticket { user: user.to_owned(), csrf: csrf.clone(), issued: now });
        Ok((ticket, csrf))
    }

    pub fn by_token(&self, token: &str) -> Result<Caller> {
        match token.rsplit_once('=') {
            Some((id, secret)) if id.contains('!') && self.knows(id, secret) => Ok(self.caller(id)),
            _ => Err(ApiError::new(401, "Authentication failed!")),
        }
    }

    /// `csrf` is `None` for a request that needs no such token.
    pub fn by_ticket(&self, ticket: &str, csrf: Option<&str>, now: i64) -> Result<Caller> {
        let ticket = self.ticket(ticket, now).ok_or_else(|| ApiError::new(401, "Authentication failed!"))?;
        if csrf.is_some_and(|csrf| csrf != ticket.csrf) {
            return Err(ApiError::new(401, "Permission denied - invalid csrf token"));
        }
        Ok(self.caller(&ticket.user))
    }

    pub fn caller(&self, id: &str) -> Caller {
        let acl = self.accounts.get(id).map(|account| account.acl.clone()).unwrap_or_default();
        Caller { id: id.to_owned(), acl }
    }

    fn knows(&self, id: &str, secret: &str) -> bool {
        self.accounts.get(id).is_some_and(|account| account.secret == secret)
    }

    fn ticket(&self, ticket: &str, now: i64) -> Option<&Ticket> {
        self.tickets.get(ticket).filter(|ticket| now - ticket.issued < TICKET_LIFE_S)
    }
}

/// Who made a request.
#[derive(Clone)]
pub struct Caller {
    pub id: String,
    pub acl: Arc<Acl>,
}

impl Caller {
    /// A token of root's is not root.
    pub fn is_root(&self) -> bool {
        self.id == ROOT
    }

    pub fn privileges(&self, mut path: &str) -> Option<&BTreeSet<String>> {
        while let Some((parent, _)) = path.rsplit_once('/') {
            if let Some(privileges) = self.acl.get(path) {
                return Some(privileges);
            }
            path = parent;
        }
        self.acl.get("/")
    }

    /// Gives the caller on this VM what it may do on the VM's pool.
    pub fn admit_to_pool(&mut self, id: u32, pool: Option<&str>) {
        let Some(granted) = pool.and_then(|pool| self.acl.get(&format!("/pool/{pool}"))) else { return };
        let path = format!("/vms/{id}");
        let held = self.privileges(&path).into_iter().flatten().chain(granted).cloned().collect();
        Arc::make_mut(&mut self.acl).insert(path, held);
    }

    pub fn may(&self, path: &str, any_of: &[&str]) -> bool {
        self.is_root()
            || self.privileges(path).is_some_and(|held| any_of.iter().any(|name| held.contains(*name)))
    }

    pub fn require(&self, path: &str, any_of: &[&str]) -> Result {
        if self.may(path, any_of) {
            return Ok(());
        }
        Err(ApiError::new(403, format_args!("Permission check failed ({path}, {})", any_of.join("|"))))
    }

    pub fn require_on_vm(&self, id: u32, any_of: &[&str]) -> Result {
        self.require(&format!("/vms/{id}"), any_of)
    }

    pub fn require_space(&self, storage: &str) -> Result {
        self.require(&format!("/storage/{storage}"), &["Datastore.AllocateSpace"])
    }

    /// Whether a task of `owner`'s is the caller's own. A user owns its tokens' tasks.
    pub fn owns(&self, owner: &str) -> bool {
        owner == self.id || owner.split_once('!').is_some_and(|(user, _)| user == self.id)
    }
}
