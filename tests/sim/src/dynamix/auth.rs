//! The three ways in: the SSO service, a ready-made JWT, and a legacy session key.

use std::collections::HashMap;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jiff::Timestamp;
use serde_json::json;
use uuid::Uuid;

use super::form::{Answer, Form, refuse};

/// The SSO application's id.
pub const APP_ID: &str = "vmjobs";
/// The SSO application's secret.
pub const APP_SECRET: &str = "simulated-app-secret";
/// The legacy login's user.
pub const USERNAME: &str = "jobs";
/// The legacy login's password.
pub const PASSWORD: &str = "simulated-password";

/// Each credential handed out, with the second at which it expires.
#[derive(Default)]
pub(super) struct Logins {
    jwts: HashMap<String, i64>,
    sessions: HashMap<String, i64>,
}

impl Logins {
    /// The reply is the bare JWT, not JSON.
    pub fn sso(&mut self, form: &Form, lifetime_s: i64) -> Answer<String> {
        form.one_of("grant_type", &["client_credentials"])?;
        form.one_of("response_type", &["id_token"])?;
        if (form.text("client_id")?, form.text("client_secret")?) != (APP_ID, APP_SECRET) {
            return refuse(400, "invalid client");
        }
        Ok(self.jwt(form.optional_number("validity")?.unwrap_or(lifetime_s).min(lifetime_s)))
    }

    /// The reply is the session key in quotes.
    pub fn legacy(&mut self, form: &Form, lifetime_s: i64) -> Answer<String> {
        if (form.text("username")?, form.text("password")?) != (USERNAME, PASSWORD) {
            return refuse(401, "Unauthorized");
        }
        let key = Uuid::new_v4().to_string();
        self.sessions.insert(key.clone(), Timestamp::now().as_second() + lifetime_s);
        Ok(format!("\"{key}\""))
    }

    pub fn jwt(&mut self, lifetime_s: i64) -> String {
        let expiry = Timestamp::now().as_second() + lifetime_s;
        let claims = json!({"azp": APP_ID, "exp": expiry}).to_string();
        let parts = [r#"{"alg":"ES384","typ":"JWT"}"#.to_owned(), claims, Uuid::new_v4().to_string()];
        let jwt = parts.map(|part| URL_SAFE_NO_PAD.encode(part)).join(".");
        self.jwts.insert(jwt.clone(), expiry);
        jwt
    }

    pub fn admit(&self, authorization: Option<&str>, form: &Form) -> Answer<()> {
        let bearer = authorization.and_then(|header| header.split_once(' '));
        let expiry = match bearer {
            Some((scheme, jwt)) if scheme.eq_ignore_ascii_case("bearer") => self.jwts.get(jwt),
            _ => form.optional_text("authkey").and_then(|key| self.sessions.get(key)),
        };
        if expiry.is_some_and(|expiry| *expiry > Timestamp::now().as_second()) {
            Ok(())
        } else if bearer.is_none() && form.optional_text("authkey").is_some() {
            refuse(419, "key not valid or expired")
        } else {
            refuse(401, "Unauthorized")
        }
    }
}
