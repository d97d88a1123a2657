//! One request's way through the logs and the faults to the platform.

use std::io;

use axum::{
    Router,
    body::Body,
    extract::Request,
    http::{StatusCode, header::RETRY_AFTER},
    response::{IntoResponse, Response},
};
use hyper::{body::Incoming, service::Service};
use hyper_util::service::TowerToHyperService;

use crate::{
    Controls, Fault, admin,
    dialect::NoReply,
    drop_connection,
    faults::{NoEffect, Strike},
};

const MAX_BODY_BYTES: usize = 16 << 20;

/// A platform's routes, with the controls in front of them.
pub(crate) struct App {
    platform: TowerToHyperService<Router>,
    admin: TowerToHyperService<Router>,
    controls: Controls,
}

impl App {
    pub fn new(controls: Controls, platform: Router) -> Self {
        let admin = TowerToHyperService::new(admin::router(controls.clone()));
        Self { platform: TowerToHyperService::new(platform), admin, controls }
    }

    /// An error makes hyper close the connection with no reply.
    pub async fn answer(&self, request: Request<Incoming>) -> io::Result<Response> {
        if request.uri().path().starts_with("/_sim/") {
            let Ok(response) = self.admin.call(request).await;
            return Ok(response);
        }
        let (mut head, body) = request.into_parts();
        let body = axum::body::to_bytes(Body::new(body), MAX_BODY_BYTES).await.map_err(io::Error::other)?;
        let write = self.controls.dialect.is_write(&head);
        let logged = self.controls.requests.arrived(&head, &body, write);
        let (latency, strike) = self.controls.faults.strikes(&head, write);
        if !latency.is_zero() {
            tokio::time::sleep(latency).await;
        }

        if strike.as_ref().is_some_and(|strike| strike.fault == Fault::NoEffect) {
            head.extensions.insert(NoEffect);
        }
        // Nothing runs until this is awaited.
        let handler = self.platform.call(Request::from_parts(head, Body::from(body)));
        let handler = async {
            let Ok(response) = handler.await;
            response
        };
        let response = match strike {
            Some(strike) => self.mishandle(strike, handler).await,
            None => handler.await,
        };
        if response.extensions().get::<NoReply>().is_some() {
            return Err(io::ErrorKind::ConnectionAborted.into());
        }
        if let Some(number) = logged {
            self.controls.requests.answered(number, response.status().as_u16());
        }
        Ok(response)
    }

    async fn mishandle(
        &self,
        strike: Strike,
        handler: impl Future<Output = Response> + Send + 'static,
    ) -> Response {
        match strike.fault.clone() {
            Fault::Latency { .. } | Fault::NoEffect => handler.await,
            Fault::RefusedCredential => self.controls.dialect.refuse_credential(),
            Fault::Error { status, message, retry_after_s } => {
                let status = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
                let message = message.as_deref().or(status.canonical_reason()).unwrap_or("injected error");
                let mut response = self.controls.dialect.error(status, message);
                response.headers_mut().extend(retry_after_s.map(|seconds| (RETRY_AFTER, seconds.into())));
                response
            }
            Fault::Page { status, body, passed_on } => {
                if passed_on {
                    handler.await;
                }
                (StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY), body).into_response()
            }
            Fault::LostRequest => drop_connection(),
            Fault::LostReply => {
                handler.await;
                drop_connection()
            }
            Fault::LateReply { delay_ms } => {
                let response = handler.await;
                let held = strike.held(delay_ms);
                drop(strike);
                held.await;
                response
            }
            Fault::LateRequest { delay_ms } => {
                tokio::spawn(async move {
                    strike.held(delay_ms).await;
                    handler.await;
                    drop(strike);
                });
                drop_connection()
            }
        }
    }
}
