//! The dashboard: static files inside the binary, whose script reads and acts through `/v1`.

use axum::{
    Router,
    http::header::{self, HeaderName},
    routing::{MethodRouter, get},
};

/// Nothing loads from elsewhere, nothing runs inline, and no script can turn text into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! assets {
    ($($content_type:literal: $($name:literal),+;)+) => {
        [$($((concat!("/dashboard/", $name), $content_type, include_str!(concat!("assets/", $name))),)+)+]
    };
}

/// The page at `/` and its files under `/dashboard/`. They hold no data, so they need no token.
pub fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let assets = assets! {
        "image/svg+xml": "icon.svg";
        "text/css; charset=utf-8": "theme.css", "layout.css";
        "text/javascript; charset=utf-8":
            "actions.js", "api.js", "app.js", "attention.js", "batches.js", "chart.js", "dialog.js", "dom.js",
            "events.js", "format.js", "job.js", "jobs.js", "navigation.js", "nodes.js", "page.js", "place.js",
            "schedules.js", "search.js", "session.js", "source.js", "status.js", "targets.js", "throughput.js",
            "vm.js", "workers.js";
    };
    let page = Router::new().route("/", file("text/html; charset=utf-8", include_str!("assets/index.html")));
    assets
        .into_iter()
        .fold(page, |router, (path, content_type, text)| router.route(path, file(content_type, text)))
}

fn file<S: Clone + Send + Sync + 'static>(content_type: &'static str, text: &'static str) -> MethodRouter<S> {
    let headers: [(HeaderName, &str); 5] = [
        (header::CONTENT_TYPE, content_type),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        // After an upgrade, a kept script would meet a newer page.
        (header::CACHE_CONTROL, "no-cache"),
    ];
    get(async move || (headers, text))
}
