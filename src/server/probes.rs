//! What monitoring reads: gRPC health and Prometheus metrics.

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    http::{StatusCode, header::CONTENT_TYPE},
    routing::get,
};
use opentelemetry_prometheus_text_exporter::PrometheusExporter;
use tokio::{sync::Mutex, time::Instant};
use tonic_health::{
    ServingStatus,
    pb::health_server::{Health, HealthServer},
};

use crate::{engine::Engine, wire::pb};

const SERVICES: [&str; 5] = [
    "",
    pb::command_service_server::SERVICE_NAME,
    pb::worker_service_server::SERVICE_NAME,
    pb::fleet_service_server::SERVICE_NAME,
    pb::device_service_server::SERVICE_NAME,
];

/// Serving while the database answers, until the replica drains.
pub async fn health(engine: &Engine) -> HealthServer<impl Health + use<>> {
    let (mut reporter, service) = tonic_health::server::health_reporter();
    for name in SERVICES {
        reporter.set_service_status(name, ServingStatus::Serving).await;
    }
    let watched = engine.clone();
    engine.spawn(async move {
        let mut was_ready = true;
        while let Some(is_ready) = watched.readiness_other_than(was_ready).await {
            let status = if is_ready { ServingStatus::Serving } else { ServingStatus::NotServing };
            for name in SERVICES {
                reporter.set_service_status(name, status).await;
            }
            was_ready = is_ready;
        }
        // Clearing a status ends its watchers' streams, which would otherwise hold up the shutdown.
        for name in SERVICES {
            reporter.set_service_status(name, ServingStatus::NotServing).await;
            reporter.clear_service_status(name).await;
        }
    });
    service
}

pub fn metrics(engine: Engine, exporter: Option<PrometheusExporter>) -> Router {
    let Some(exporter) = exporter else { return Router::new() };
    let next_count = Arc::new(Mutex::new(Instant::now()));
    let scrape = async move || {
        // Counting the backlog scans it, so scrapers get at most a tenth of a connection's time.
        let mut next_count = next_count.lock().await;
        let began = Instant::now();
        if began >= *next_count {
            let _ = tokio::time::timeout(Duration::from_secs(3), engine.measure_backlog()).await;
            *next_count = began + began.elapsed() * 10;
        }
        let mut text = Vec::new();
        exporter.export(&mut text).map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?;
        Ok::<_, (StatusCode, String)>(([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text))
    };
    Router::new().route("/metrics", get(scrape))
}
