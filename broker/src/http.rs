//! Probes and `/metrics`. They answer from the start, also during a long recovery.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use taffrail_metadata::proposals;
use tokio::net::TcpListener;

use crate::broker::Broker;

/// Empty until the broker has registered.
pub type Started = Arc<OnceLock<Arc<Broker>>>;

pub async fn serve(listener: TcpListener, started: Started) {
    let routes =
        Router::new().route("/healthz", get("ok\n")).route("/readyz", get(ready)).route("/metrics", get(metrics));
    let has_caught_up = Arc::new(AtomicBool::new(false));
    let routes = routes.route("/readyz/caught-up", get(move |started| caught_up(started, has_caught_up)));
    if let Err(error) = axum::serve(listener, routes.with_state(started)).await {
        tracing::error!(%error, "the metrics port has failed");
    }
}

async fn ready(State(started): State<Started>) -> impl IntoResponse {
    match started.get() {
        Some(broker) if broker.is_ready() => (StatusCode::OK, "ok\n"),
        Some(_) => (StatusCode::SERVICE_UNAVAILABLE, "stopping, fenced or cut off\n"),
        None => (StatusCode::SERVICE_UNAVAILABLE, "starting\n"),
    }
}

/// As `/readyz`, once the broker has been in sync. A budget counts ready pods, so this paces drains with no operator.
async fn caught_up(State(started): State<Started>, has_caught_up: Arc<AtomicBool>) -> Response {
    if let Some(broker) = started.get().filter(|_| !has_caught_up.load(Ordering::Relaxed)) {
        if !broker.is_ready() || !proposals::has_caught_up(&broker.hosted().image, broker.me.id) {
            return (StatusCode::SERVICE_UNAVAILABLE, "catching up\n").into_response();
        }
        has_caught_up.store(true, Ordering::Relaxed);
    }
    ready(State(started)).await.into_response()
}

async fn metrics(State(started): State<Started>) -> impl IntoResponse {
    let text = match started.get() {
        Some(broker) => crate::metrics::render(broker.clone()).await,
        None => Ok(String::new()),
    };
    match text {
        Ok(text) => Ok(([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text)),
        Err(error) => Err((StatusCode::INTERNAL_SERVER_ERROR, error.to_string())),
    }
}
