//! An OTLP receiver, over gRPC.

use std::{
    net::SocketAddr,
    process::Command,
    sync::{Arc, Mutex},
};

use opentelemetry_proto::tonic::{
    collector::{
        metrics::v1::{self as metrics, metrics_service_server::*},
        trace::v1::{self as trace, trace_service_server::*},
    },
    metrics::v1::Metric,
    trace::v1::Span,
};
use tokio_util::task::AbortOnDropHandle;
use tonic::{Request, Response, Status, transport::server::TcpIncoming};

pub struct Collector {
    pub address: SocketAddr,
    pub received: Arc<Received>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Default)]
pub struct Received {
    pub spans: Mutex<Vec<Span>>,
    pub metrics: Mutex<Vec<Metric>>,
}

impl Collector {
    pub fn start() -> Self {
        let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
        let (address, received) = (incoming.local_addr().unwrap(), Arc::new(Received::default()));
        let serving = tonic::transport::Server::builder()
            .add_service(TraceServiceServer::from_arc(received.clone()))
            .add_service(MetricsServiceServer::from_arc(received.clone()))
            .serve_with_incoming(incoming);
        Self {
            address,
            received,
            _task: AbortOnDropHandle::new(tokio::spawn(async { serving.await.unwrap() })),
        }
    }
}

/// Makes a program export often to this address.
pub fn export_to(address: SocketAddr, protocol: &str, command: &mut Command) {
    command.env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{address}")).envs([
        ("OTEL_EXPORTER_OTLP_PROTOCOL", protocol),
        ("OTEL_BSP_SCHEDULE_DELAY", "50"),
        ("OTEL_METRIC_EXPORT_INTERVAL", "200"),
        ("NO_PROXY", "127.0.0.1"),
    ]);
}

#[tonic::async_trait]
impl TraceService for Received {
    async fn export(
        &self,
        request: Request<trace::ExportTraceServiceRequest>,
    ) -> Result<Response<trace::ExportTraceServiceResponse>, Status> {
        let scopes = request.into_inner().resource_spans.into_iter().flat_map(|it| it.scope_spans);
        self.spans.lock().unwrap().extend(scopes.flat_map(|scope| scope.spans));
        Ok(Response::new(Default::default()))
    }
}

#[tonic::async_trait]
impl MetricsService for Received {
    async fn export(
        &self,
        request: Request<metrics::ExportMetricsServiceRequest>,
    ) -> Result<Response<metrics::ExportMetricsServiceResponse>, Status> {
        let scopes = request.into_inner().resource_metrics.into_iter().flat_map(|it| it.scope_metrics);
        self.metrics.lock().unwrap().extend(scopes.flat_map(|scope| scope.metrics));
        Ok(Response::new(Default::default()))
    }
}
