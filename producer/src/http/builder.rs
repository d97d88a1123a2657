use std::{path::PathBuf, time::Duration};

use reqwest::{
    Url,
    header::{AUTHORIZATION, HeaderMap, HeaderValue},
    redirect::Policy,
};
use vmjobs_plumbing::tls::{CaFile, install_crypto};

use super::{Client, Error, attempt::root_cause, transport::Transport};

/// Longer than any wait that we ask for, and than the gap between an event stream's signs of life.
const LONGEST_SILENCE: Duration = Duration::from_secs(60);
const LONGEST_CONNECT: Duration = Duration::from_secs(5);

/// The settings of a [`Client`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    workers: Result<Vec<Url>, Error>,
    headers: Result<HeaderMap, Error>,
    ca_file: Option<PathBuf>,
    first_patience: Option<Duration>,
    patience: Duration,
}

impl Client {
    /// Starts from the `http://` or `https://` URLs of workers, which are tried in turn. A URL may itself be a
    /// comma-separated list.
    pub fn builder(urls: impl IntoIterator<Item: AsRef<str>>) -> Builder {
        let lists: Vec<_> = urls.into_iter().collect();
        let urls = lists.iter().flat_map(|list| list.as_ref().split(',')).map(str::trim);
        Builder {
            workers: urls.filter(|url| !url.is_empty()).map(parse_url).collect(),
            headers: Ok(HeaderMap::new()),
            ca_file: None,
            first_patience: None,
            patience: Duration::from_secs(120),
        }
    }
}

impl Builder {
    /// The token of a client in the workers' configuration.
    pub fn token(self, token: &str) -> Self {
        Self {
            headers: bearer(token.trim()).map(|value| HeaderMap::from_iter([(AUTHORIZATION, value)])),
            ..self
        }
    }

    /// A PEM file of certificates to trust, besides the system's.
    pub fn ca_file(self, path: impl Into<PathBuf>) -> Self {
        Self { ca_file: Some(path.into()), ..self }
    }

    /// How long a request is tried again before it fails. By default two minutes. It does not limit the wait for a
    /// result.
    pub fn patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// The patience until a worker has answered once. A short one lets a wrong URL show at once.
    pub fn first_patience(self, patience: Duration) -> Self {
        Self { first_patience: Some(patience), ..self }
    }

    /// Makes the client, which connects when it is first used.
    pub fn build(self) -> Result<Client, Error> {
        let workers = self.workers?;
        if workers.is_empty() {
            return Err(Error::Settings("no worker's URL was given".into()));
        }
        let ca_file = self.ca_file.as_deref().map(CaFile::read).transpose();
        let ca_file = ca_file.map_err(|error| Error::Settings(error.to_string()))?;
        let trusted = ca_file.iter().flat_map(CaFile::for_reqwest);

        install_crypto();
        let builder = reqwest::Client::builder()
            .user_agent(concat!("vmjobs/", env!("CARGO_PKG_VERSION")))
            .default_headers(self.headers?)
            // Following one would turn a POST into a GET.
            .redirect(Policy::none())
            .connect_timeout(self.first_patience.unwrap_or(LONGEST_CONNECT))
            .read_timeout(LONGEST_SILENCE);
        // Plain HTTP must work on a machine that has no certificates to load.
        let uses_tls = workers.iter().any(|url| url.scheme() == "https");
        let builder = if uses_tls { builder.tls_certs_merge(trusted) } else { builder.tls_certs_only([]) };
        let no_tls = |error| Error::Settings(format!("cannot set up TLS: {}", root_cause(&error)));
        Ok(Client::new(Transport::new(
            builder.build().map_err(no_tls)?,
            workers,
            self.first_patience,
            self.patience,
        )))
    }
}

fn parse_url(text: &str) -> Result<Url, Error> {
    let cause = match Url::parse(text) {
        Err(error) => error.to_string(),
        Ok(url) if !matches!(url.scheme(), "http" | "https") => {
            "each must start with http:// or https://".into()
        }
        Ok(_) if text.contains('@') => "it takes no login; give a token".into(),
        Ok(url) => return Ok(url),
    };
    Err(Error::Settings(format!("bad worker URL: {cause}")))
}

fn bearer(token: &str) -> Result<HeaderValue, Error> {
    let mut value = HeaderValue::try_from(format!("Bearer {token}"))
        .map_err(|_| Error::Settings("the token must be one line of text".into()))?;
    value.set_sensitive(true);
    Ok(value)
}
