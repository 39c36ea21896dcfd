//! What monitoring reads: gRPC health and Prometheus metrics.

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    http::{HeaderMap, header::CONTENT_TYPE},
    routing::get,
};
use opentelemetry_prometheus_text_exporter::PrometheusExporter;
use tokio::{sync::Mutex, time::Instant};
use tonic_health::{
    ServingStatus,
    pb::health_server::{Health, HealthServer},
};

use super::Databases;
use crate::{
    api::{Homes, HttpError, bearer},
    auth::Permission,
    model::{Code, Refusal},
    wire::pb,
};

const SERVICES: [&str; 7] = [
    "",
    pb::automation_service_server::SERVICE_NAME,
    pb::command_service_server::SERVICE_NAME,
    pb::worker_service_server::SERVICE_NAME,
    pb::fleet_service_server::SERVICE_NAME,
    pb::device_service_server::SERVICE_NAME,
    pb::token_service_server::SERVICE_NAME,
];

/// Serving while any database answers, until the replica drains.
pub async fn health(databases: &Databases) -> HealthServer<impl Health + use<>> {
    let (mut reporter, service) = tonic_health::server::health_reporter();
    for name in SERVICES {
        reporter.set_service_status(name, ServingStatus::Serving).await;
    }
    let watched = databases.clone();
    databases.spawn(async move {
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

/// A token sees its own fleet's series, and those of no fleet.
pub fn metrics(homes: Homes, exporter: Option<PrometheusExporter>) -> Router {
    let Some(exporter) = exporter else { return Router::new() };
    let next_count = Arc::new(Mutex::new(Instant::now()));
    let scrape = async move |headers: HeaderMap| {
        let caller = homes.authenticate(bearer(&headers)).await?;
        let _share = caller.enter()?;
        caller.may_in_whole_fleet(Permission::Inspect)?;
        // Counting the backlog scans it, so scrapers get at most a tenth of a connection's time.
        let mut next_count = next_count.lock().await;
        let began = Instant::now();
        if began >= *next_count
            && let Ok(home) = homes.serving(&caller.fleet)
        {
            let counting = home.engine.measure_backlog();
            let _ = tokio::time::timeout(Duration::from_secs(3), counting).await;
            *next_count = began + began.elapsed() * 10;
        }
        let mut text = Vec::new();
        exporter
            .export(&mut text)
            .map_err(|error| Refusal::new(Code::Internal, "NO_METRICS", error.to_string()))?;
        let text = of_fleet(&String::from_utf8_lossy(&text), &caller.fleet);
        Ok::<_, HttpError>(([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text))
    };
    Router::new().route("/metrics", get(scrape))
}

/// A quote within a label's value is escaped, so no value can pass for the label `fleet`.
fn of_fleet(text: &str, fleet: &str) -> String {
    let own = format!("fleet=\"{fleet}\"");
    text.split_inclusive('\n').filter(|line| line.contains(&own) || !line.contains("fleet=\"")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn health_knows_every_service() {
        for service in prost_reflect::DescriptorPool::decode(crate::wire::DESCRIPTORS).unwrap().services() {
            assert!(SERVICES.contains(&service.full_name()), "{}", service.full_name());
        }
    }
}
