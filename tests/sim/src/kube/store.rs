//! Where objects are kept: in memory, or in a real API server that the simulator stands in front of.

use std::path::Path;

use anyhow::Context;
use axum::http::header::{ACCEPT, CONTENT_TYPE};
use serde_json::Value;

use super::api::{Call, Reply};
use super::memory::Memory;

pub enum Store {
    Memory(Memory),
    Real(ApiServer),
}

impl Store {
    pub async fn call(&mut self, call: &Call) -> Reply {
        match self {
            Self::Memory(memory) => memory.call(call),
            Self::Real(server) => server.call(call).await.unwrap_or_else(|error| {
                Reply::failure(502, "BadGateway", &format!("the API server did not answer: {error}"))
            }),
        }
    }
}

/// A client of a real API server. Callers' own tokens are passed on, so its RBAC decides.
#[derive(Clone)]
pub struct ApiServer {
    http: reqwest::Client,
    url: String,
    admin_token: String,
}

impl ApiServer {
    pub fn new(url: &str, ca_file: &Path, admin_token: &str) -> anyhow::Result<Self> {
        #[expect(
            deprecated,
            reason = "ring lacks post-quantum key exchange, which a simulator can do without"
        )]
        let _already_installed = rustls::crypto::ring::default_provider().install_default();
        let bundle = std::fs::read(ca_file).with_context(|| format!("cannot read {}", ca_file.display()))?;
        let roots = reqwest::Certificate::from_pem_bundle(&bundle)?;
        let http = reqwest::Client::builder().no_proxy().tls_certs_only(roots).build()?;
        Ok(Self { http, url: url.trim_end_matches('/').to_owned(), admin_token: admin_token.to_owned() })
    }

    /// Makes one call. A body that is a string is sent as it is, for the sake of YAML.
    pub async fn call(&self, call: &Call) -> reqwest::Result<Reply> {
        let body = match &call.body {
            Value::Null => String::new(),
            Value::String(text) => text.clone(),
            json => json.to_string(),
        };
        let response = (self.http.request(call.method.clone(), format!("{}{}", self.url, call.path)))
            .query(&call.query)
            .bearer_auth(call.token.as_ref().unwrap_or(&self.admin_token))
            .header(CONTENT_TYPE, &call.content_type)
            .header(ACCEPT, &call.accept)
            .body(body)
            .send()
            .await?;
        let code = response.status().as_u16();
        let text = response.text().await?;
        Ok(Reply { code, body: serde_json::from_str(&text).unwrap_or(Value::String(text)) })
    }
}
