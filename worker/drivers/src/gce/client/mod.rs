//! The wire. URLs are built from the configured base, and never taken from a `selfLink`.

mod auth;
mod errors;
mod own;
mod tags;

use reqwest::{Method, StatusCode};
use secrecy::ExposeSecret;
use serde::de::DeserializeOwned;
use serde_json::Value;
use vmjobs_engine::{Fault, Installation};
use vmjobs_plumbing::http::Trust;
use vmjobs_schemas::{Code, Problem};

use self::auth::Tokens;
pub use self::errors::of_operation;
use super::{
    model::{Page, parse},
    place::Place,
    settings::Settings,
    version::Version,
};
use crate::common::{Context, Http, Kind, Reply, join};

pub struct Client {
    pub place: Place,
    http: Http,
    resource_manager: Http,
    tokens: Tokens,
}

/// A request, but for its version.
pub struct Wire<'a> {
    /// The method's name in Google's reference.
    pub name: &'static str,
    pub verb: Method,
    /// From `projects/` on. Its parts are names that have been checked, or that came from Google.
    pub path: String,
    pub query: Vec<(&'a str, &'a str)>,
    pub body: Option<Value>,
}

impl Client {
    pub fn new(settings: Settings, context: Context) -> Result<Self, Problem> {
        let place = Place::new(&settings.project, &settings.zone)?;
        if settings.key.is_some() == settings.default_credentials {
            return Err(Problem::new("give either `key_file` or `default_credentials = true`"));
        }
        let tags =
            tags::address(&place, settings.url.as_ref()).map_err(|error| Problem::at("zone", error))?;
        let resource_manager = Http::new(vec![tags], &Trust::default(), context.clone())?;
        let google = || "https://compute.googleapis.com".parse().expect("it is a URL");
        let http = Http::new(vec![settings.url.unwrap_or_else(google)], &Trust::default(), context.clone())?;
        Ok(Self { place, http, resource_manager, tokens: Tokens::new(settings.key, context) })
    }

    /// No two projects have one id, wherever the API is called.
    pub fn installation(&self) -> Installation {
        Installation::new([self.place.zonal("")], self.http.origins())
    }

    pub async fn log_in(&self) -> Result<(), Fault> {
        self.tokens.get().await.map(drop)
    }

    /// A resource, or `None` if Google says that this very one does not exist.
    pub async fn get<T: DeserializeOwned + Default>(
        &self,
        version: Version,
        path: &str,
    ) -> Result<Option<T>, Fault> {
        // Without this, beta leaves out partner metadata, which an update would then delete.
        let full = version == Version::Beta && path.rsplit('/').nth(1) == Some("instances");
        let query = full.then_some(("view", "FULL")).into_iter().collect();
        match self
            .read(version, &Wire { name: "get", verb: Method::GET, path: path.into(), query, body: None })
            .await
        {
            // A wrong project or zone is a 404 too, and must not pass for a deleted instance.
            Err(Fault::Permanent(failure))
                if failure.code == Code::NotFound && names(&failure.message, path) =>
            {
                Ok(None)
            }
            other => other.map(|reply| Some(parse(&reply))),
        }
    }

    /// The first resource of a collection, at the least cost.
    pub async fn first(&self, version: Version, path: &str) -> Result<Option<Value>, Fault> {
        Ok(self.page(version, path, vec![("maxResults", "1")]).await?.items.into_iter().next())
    }

    pub async fn list<T: DeserializeOwned + Default>(
        &self,
        path: &str,
        filter: Option<&str>,
    ) -> Result<Vec<T>, Fault> {
        let (mut found, mut token) = (Vec::new(), None::<String>);
        loop {
            let query = [("filter", filter), ("pageToken", token.as_deref())];
            let query = query.into_iter().filter_map(|(name, value)| Some((name, value?))).collect();
            let page = self.page(Version::V1, path, query).await?;
            found.extend(page.items.iter().map(parse::<T>));
            if page.next_page_token.is_empty() {
                return Ok(found);
            }
            token = Some(page.next_page_token);
        }
    }

    async fn page(&self, version: Version, path: &str, query: Vec<(&str, &str)>) -> Result<Page, Fault> {
        let wire = Wire { name: "list", verb: Method::GET, path: path.into(), query, body: None };
        Ok(parse(&self.read(version, &wire).await?))
    }

    pub async fn read(&self, version: Version, wire: &Wire<'_>) -> Result<Value, Fault> {
        self.read_from(&self.http, &["compute", version.name()], wire).await
    }

    /// Gets a new token once if the present one is refused.
    async fn read_from(&self, host: &Http, api: &[&str], wire: &Wire<'_>) -> Result<Value, Fault> {
        self.log_in().await?;
        match self.call_on(host, api, Kind::Read, wire).await {
            Err(Fault::Down(failure)) if failure.code == Code::Unauthorized => {
                self.call_on(host, api, Kind::Read, wire).await
            }
            other => other,
        }
    }

    pub async fn call(&self, kind: Kind, version: Version, wire: &Wire<'_>) -> Result<Value, Fault> {
        self.call_on(&self.http, &["compute", version.name()], kind, wire).await
    }

    async fn call_on(&self, host: &Http, api: &[&str], kind: Kind, wire: &Wire<'_>) -> Result<Value, Fault> {
        let token = self.tokens.get().await?;
        // A target's own `url` may serve Compute Engine alone, and say so in any words.
        let may_lack_it = wire.name == "listEffectiveTags" && host.origins().eq(self.http.origins());
        let is_own = |reply: &Reply| own::is_own(reply, wire.name) || (may_lack_it && reply.status == 404);
        let reply = host.call(kind, wire.name, is_own, |http, base| {
            let url = join(base, api.iter().copied().chain(wire.path.split('/')));
            let request =
                http.request(wire.verb.clone(), url).query(&wire.query).bearer_auth(token.expose_secret());
            match &wire.body {
                Some(body) => request.json(body),
                // Google refuses a POST that has no length.
                None if wire.verb == Method::POST => request.header(reqwest::header::CONTENT_LENGTH, 0),
                None => request,
            }
        });
        let reply = reply.await?;
        if reply.status == StatusCode::UNAUTHORIZED {
            self.tokens.forget(&token).await;
        }
        if !reply.status.is_success() {
            return Err(errors::of_reply(&reply));
        }
        reply.json::<serde_json::Map<_, _>>().map(Value::from)
    }
}

/// For a read that a job can do without: `None` if Google refuses it for good, as for want of a permission.
pub fn unless_refused<T>(read: Result<T, Fault>) -> Result<Option<T>, Fault> {
    match read {
        Err(Fault::Permanent(_)) => Ok(None),
        other => other.map(Some),
    }
}

/// Google may spell the project by its number, so only the rest of the path is looked for.
fn names(message: &str, path: &str) -> bool {
    path.splitn(3, '/').nth(2).is_some_and(|rest| message.contains(rest))
}
