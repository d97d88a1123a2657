//! The wire: every call is a form, and every reply a bare JSON value.

use std::{collections::BTreeMap, time::Duration};

use reqwest::{Method, StatusCode, header::ACCEPT};
use serde::de::DeserializeOwned;
use serde_json::Value;
use vmjobs_engine::Fault;
use vmjobs_plumbing::http::Trust;
use vmjobs_schemas::{Code, Failure, Problem, Sensitive};

use super::{
    auth::{Credential, Login},
    own::{LIST_POLICIES, may_be_own},
    settings::Settings,
};
use crate::common::{Context, Http, Kind, Reply, intercepted, join};

/// A call's parameters. An array repeats its key.
pub type Form = Vec<(&'static str, String)>;

/// Writes are synchronous, and the vendor's own clients give a create this long.
const WRITE_TIMEOUT: Duration = Duration::from_secs(600);
const DEFAULT_CALL_LIMIT: Duration = Duration::from_secs(300);
const PAGE_SIZE: usize = 200;
/// No server's default page is smaller, so a shorter list is complete.
const SURELY_ONE_PAGE: usize = 10;

pub struct Client {
    http: Http,
    login: Login,
    /// The resource groups that jobs may touch.
    pub groups: Vec<u64>,
    /// The storage policy of new computes, unless a job gives one.
    pub default_policy: Option<u64>,
    /// How long a call may go on running after its connection has dropped.
    pub call_limit: Duration,
}

impl Client {
    pub fn new(settings: &Settings, context: Context) -> Result<Self, Problem> {
        let trust = Trust { ca_file: settings.ca_file.clone(), ..Trust::default() };
        let http = Http::new(vec![settings.url.clone()], &trust, context.clone())?;
        Ok(Self {
            http,
            login: Login::new(settings, &trust, context)?,
            groups: settings.rg_id.0.clone(),
            default_policy: settings.storage_policy_id,
            call_limit: settings.call_limit.map_or(DEFAULT_CALL_LIMIT, |limit| limit.0),
        })
    }

    pub fn origin(&self) -> String {
        self.http.origins().collect()
    }

    pub fn login_kind(&self) -> &'static str {
        self.login.kind()
    }

    /// Logs in again once if the credential is refused.
    pub async fn read<T: DeserializeOwned>(
        &self,
        call: &'static str,
        form: &[(&str, String)],
    ) -> Result<T, Fault> {
        let reply = match self.call(Kind::Read, call, form).await {
            Err(Refused::Credential(_)) => self.call(Kind::Read, call, form).await,
            other => other,
        };
        decode(call, reply?.json()?)
    }

    /// Every item of a list whose items have ids.
    ///
    /// Nobody has confirmed the first page's number, the largest page, or what `entryCount` counts.
    /// So this asks once without paging, and then for page after page until nothing new comes.
    pub async fn list<T: DeserializeOwned>(&self, call: &'static str, filter: Form) -> Result<Vec<T>, Fault> {
        let by_id = |items: Vec<Value>| items.into_iter().map(|item| (item["id"].as_u64(), item));
        let unpaged = self.items::<Value>(call, &filter).await?;
        let mut found = BTreeMap::new();
        for page in (1_usize..).take_while(|_| unpaged.len() >= SURELY_ONE_PAGE) {
            let paging = vec![("page", page.to_string()), ("size", PAGE_SIZE.to_string())];
            let known = found.len();
            found.extend(by_id(self.items(call, &[filter.clone(), paging].concat()).await?));
            if found.len() == known {
                break;
            }
        }
        found.extend(by_id(unpaged));
        decode(call, found.into_values().collect())
    }

    /// One reply's items: `{data, entryCount}`, or before platform 3.8.7 a bare array.
    pub async fn items<T: DeserializeOwned>(
        &self,
        call: &'static str,
        form: &[(&str, String)],
    ) -> Result<Vec<T>, Fault> {
        match self.read(call, form).await? {
            Value::Object(mut list) if list.contains_key("entryCount") || list.contains_key("data") => {
                decode(call, list.remove("data").unwrap_or(Value::Array(Vec::new())))
            }
            bare => decode(call, bare),
        }
    }

    /// Sends a write once. The status tells 200 from 202.
    pub async fn write(&self, call: &'static str, form: &Form) -> Result<StatusCode, Fault> {
        let reply = self.call(Kind::Write, call, form).await?;
        // The body of a 202 says whether the change is in force already.
        if reply.status != StatusCode::ACCEPTED && reply.body.trim_ascii() == b"false" {
            return Err(Failure::new(Code::PlatformError, format_args!("{call} answered false")).into());
        }
        Ok(reply.status)
    }

    /// An error counts as the controller's only if that answers a list just afterwards, and a read gets it twice.
    async fn call(&self, kind: Kind, call: &'static str, form: &[(&str, String)]) -> Result<Reply, Refused> {
        let (status, fault) = match self.call_once(kind, call, form).await {
            Err(Refused::Perhaps(status, fault)) => (status, fault),
            certain => return certain,
        };
        let shortest = [("page", "1".into()), ("size", "1".into())];
        match (Box::pin(self.call_once(Kind::Read, "compute/list", &shortest)).await, kind) {
            (Err(_), _) => Err(intercepted(kind, status).into()),
            (Ok(_), Kind::Read) => Box::pin(self.call_once(kind, call, form)).await,
            (Ok(_), Kind::Write) => Err(fault.into()),
        }
    }

    /// Sends a write with no parameters, which succeeds here if it is refused for that.
    pub async fn try_out(&self, call: &'static str) -> Result<(), Fault> {
        match self.call_once(Kind::Read, call, &[]).await.map_err(Fault::from) {
            Err(Fault::Permanent(failure)) if failure.message.starts_with(&format!("{call}: 400 ")) => Ok(()),
            other => other.map(drop),
        }
    }

    async fn call_once(
        &self,
        kind: Kind,
        call: &'static str,
        form: &[(&str, String)],
    ) -> Result<Reply, Refused> {
        let credential = self.login.credential(&self.http).await?;
        // `check` sends each write with no parameters, and reports whatever refusal it gets.
        let is_trial = form.is_empty() && call != LIST_POLICIES;
        let mut form: Vec<_> = form.iter().map(|(name, value)| (*name, value.as_str())).collect();
        if let Credential::Session(_) = credential {
            form.push(("authkey", credential.expose()));
        }
        let is_own =
            |reply: &Reply| may_be_own(reply, kind, call) || (is_trial && reply.status.is_client_error());
        let reply = self.http.call(kind, call, is_own, |http, base| {
            let url = join(base, ["restmachine", "cloudapi"].into_iter().chain(call.split('/')));
            let method = if call == LIST_POLICIES { Method::GET } else { Method::POST };
            let mut request = http.request(method, url).header(ACCEPT, "application/json").form(&form);
            if let Credential::Bearer(_) = credential {
                request = request.bearer_auth(credential.expose());
            }
            if kind == Kind::Write { request.timeout(WRITE_TIMEOUT) } else { request }
        });
        let reply = reply.await?;
        if reply.status.is_success() {
            return Ok(reply);
        }
        let mut words = String::from_utf8_lossy(&reply.body).trim().to_owned();
        let userdata = form.iter().filter(|(name, _)| *name == "userdata").map(|(_, value)| *value);
        for secret in userdata.chain([credential.expose()]).filter(|secret| !secret.is_empty()) {
            words = words.replace(secret, Sensitive::HIDDEN);
        }
        words.truncate(words.floor_char_boundary(1000));
        let message = format!("{call}: {}: {words}", reply.status);
        match reply.status.as_u16() {
            // The second is for a session that has expired. Both come before the call is run.
            401 | 419 => {
                self.login.forget(&credential).await;
                Err(Refused::Credential(Fault::Down(Failure::new(Code::Unauthorized, message))))
            }
            405 | 501 if call == LIST_POLICIES => {
                Err(Refused::Perhaps(reply.status, Failure::new(Code::NotFound, message).into()))
            }
            429 => Err(reply.fault(message).into()),
            _ => Err(Refused::Perhaps(reply.status, reply.fault(message))),
        }
    }
}

enum Refused {
    Credential(Fault),
    /// By the controller, or by a proxy.
    Perhaps(StatusCode, Fault),
    Otherwise(Fault),
}

impl From<Fault> for Refused {
    fn from(fault: Fault) -> Self {
        Self::Otherwise(fault)
    }
}

impl From<Refused> for Fault {
    fn from(refused: Refused) -> Self {
        let (Refused::Credential(fault) | Refused::Perhaps(_, fault) | Refused::Otherwise(fault)) = refused;
        fault
    }
}

pub(super) fn decode<T: DeserializeOwned>(call: &str, mut reply: Value) -> Result<T, Fault> {
    drop_nulls(&mut reply);
    // Serde's message would quote a value, and replies hold passwords.
    let unreadable = format!("the reply to {call} does not have the expected form");
    serde_json::from_value(reply).map_err(|_| Fault::Transient(Failure::new(Code::PlatformError, unreadable)))
}

/// An empty list or text may arrive as null. What users wrote is left as it is.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            let platforms_own =
                fields.iter_mut().filter(|(name, _)| !matches!(name.as_str(), "customFields" | "userdata"));
            platforms_own.for_each(|(_, field)| drop_nulls(field));
        }
        _ => {}
    }
}
