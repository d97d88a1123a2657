//! Decides who is calling, before any handler runs or any body is read.

use std::{net::IpAddr, sync::Arc, time::Duration};

use axum::{
    Extension,
    extract::{Request, State},
    http::{HeaderMap, HeaderValue, header, uri::Authority},
    middleware::Next,
    response::Response,
};
use nix::unistd::Uid;
use secrecy::{ExposeSecret, SecretString};
use tokio::{sync::OwnedSemaphorePermit, time::sleep};

use super::{
    input::header_text,
    peer::Peer,
    problem::{Kind, Refusal},
    state::Api,
};
use crate::access::Caller;

/// How often the token of an idle stream is checked again.
const TOKEN_RECHECK: Duration = Duration::from_secs(1);

/// What a route asks of its caller. Its handler then keeps to the caller's targets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    Client,
    Operator,
    /// For what belongs to no one target.
    OperatorOfEveryTarget,
}

/// Counts against the caller's `max_requests` for as long as any clone is kept.
#[derive(Clone)]
pub struct OpenRequest(#[expect(dead_code, reason = "held for its drop")] Arc<OwnedSemaphorePermit>);

/// What let a request in. A request that lasts must end once this is revoked.
#[derive(Clone)]
pub struct Credential {
    pub caller: Arc<Caller>,
    /// `local` needs none.
    token: Option<SecretString>,
}

impl Credential {
    pub fn is_revoked(&self) -> bool {
        self.token.as_ref().is_some_and(|token| !self.caller.has_token(token.expose_secret()))
    }

    /// Waits until the token is no longer the caller's.
    pub async fn revoked(self) {
        while !self.is_revoked() {
            sleep(TOKEN_RECHECK).await;
        }
    }
}

/// Gives the handler its [`Caller`], [`Credential`] and [`OpenRequest`].
pub async fn authorize(
    State((api, need)): State<(Arc<Api>, Need)>,
    mut request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    let token = bearer_token(request.headers()).filter(|_| api.access.local().is_none());
    let caller = match (api.access.local(), token) {
        (Some(local), _) => Ok(local),
        (None, Some(token)) => api.access.by_token(token).ok_or("the token is no client's"),
        (None, None) => Err("send a client's token, as `Authorization: Bearer <token>`"),
    };
    let caller = caller.map_err(|detail| Refusal::new(Kind::Unauthorized, detail))?;
    if need != Need::Client && !caller.rights.operator {
        return Err(caller.may_not("do this: it takes `operator = true`").into());
    }
    if need == Need::OperatorOfEveryTarget && !caller.sees_everything() {
        return Err(caller.may_not("do this: it takes `targets = [\"*\"]`").into());
    }
    let open = caller.requests.clone().try_acquire_owned().map_err(|_| {
        let most = caller.rights.max_requests;
        Refusal::new(Kind::TooManyRequests, format_args!("`{}` has {most} requests open here", caller.name))
    })?;
    let open = OpenRequest(Arc::new(open));
    let credential = Credential { caller: caller.clone(), token: token.map(SecretString::from) };
    request.extensions_mut().insert(caller.clone());
    request.extensions_mut().insert(credential);
    request.extensions_mut().insert(open.clone());

    let mut response = next.run(request).await;
    drop(open);
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    Ok(response)
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = header_text(headers, "authorization")?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token.trim())
}

pub async fn local_unless_there_are_clients(
    State(api): State<Arc<Api>>,
    Extension(peer): Extension<Peer>,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    if api.access.local().is_none() {
        return Ok(next.run(request).await);
    }
    let reason = match why_not_local(peer.scheme, peer.address.ip(), request.headers()) {
        None => why_not_trusted(peer.user().await, Uid::effective()),
        reason => reason,
    };
    match reason {
        None => Ok(next.run(request).await),
        Some(reason) => Err(Refusal::new(
            Kind::Forbidden,
            format_args!(
                "{reason}, and a worker with no [clients] answers only its own user and root, on its own \
                 machine; anybody else needs a client with a token"
            ),
        )),
    }
}

/// The worker's own user and root can read its credentials anyway, so the API gives them nothing more.
fn why_not_trusted(user: Option<Uid>, ours: Uid) -> Option<&'static str> {
    match user {
        Some(user) if user == ours || user.is_root() => None,
        Some(_) => Some("the request comes from another user of this machine"),
        None => Some("this system does not say which user the request comes from"),
    }
}

/// A browser or a proxy on this machine can be made to call on a stranger's behalf.
fn why_not_local(scheme: &str, peer: IpAddr, headers: &HeaderMap) -> Option<&'static str> {
    let host = header_text(headers, "host").unwrap_or_default();
    let origin_differs =
        headers.get(header::ORIGIN).is_some_and(|origin| *origin != format!("{scheme}://{host}"));
    let site = header_text(headers, "sec-fetch-site");
    if !peer.to_canonical().is_loopback() {
        Some("the request comes from another machine")
    } else if ["forwarded", "x-forwarded-for"].iter().any(|name| headers.contains_key(*name)) {
        Some("the request comes through a proxy")
    } else if !names_this_machine(host) {
        // Any site can point a name of its own at 127.0.0.1.
        Some("the request is addressed to another host than localhost")
    } else if origin_differs || !matches!(site, None | Some("same-origin" | "none")) {
        Some("the request comes from another site")
    } else {
        None
    }
}

fn names_this_machine(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost")
            || name.parse().is_ok_and(|address: IpAddr| address.is_loopback())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_workers_own_user_and_root_are_trusted() {
        for (user, is_trusted) in [(Some(1000), true), (Some(0), true), (Some(33), false), (None, false)] {
            let reason = why_not_trusted(user.map(Uid::from_raw), Uid::from_raw(1000));
            assert_eq!(reason.is_none(), is_trusted, "{user:?}");
        }
    }

    #[test]
    fn only_a_peer_on_loopback_is_local_whatever_host_it_names() {
        let headers = HeaderMap::from_iter([(header::HOST, HeaderValue::from_static("localhost:9464"))]);
        for (peer, is_local) in [
            ("127.0.0.1", true),
            ("::1", true),
            ("::ffff:127.0.0.1", true),
            ("192.0.2.1", false),
            ("::ffff:192.0.2.1", false),
            ("2001:db8::1", false),
        ] {
            assert_eq!(why_not_local("http", peer.parse().unwrap(), &headers).is_none(), is_local, "{peer}");
        }
    }
}
