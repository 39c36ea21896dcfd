//! Logs on standard error, and traces and metrics over OTLP as the standard `OTEL_*` variables say.

mod watched;

use std::{
    env,
    io::{self, IsTerminal},
    sync::{OnceLock, mpsc},
    thread,
    time::Duration,
};

use anyhow::{Context, bail};
use opentelemetry::{KeyValue, trace::TracerProvider};
use opentelemetry_otlp::{MetricExporter, SpanExporter, WithTonicConfig};
use opentelemetry_prometheus_text_exporter::PrometheusExporter;
use opentelemetry_sdk::{
    Resource,
    metrics::SdkMeterProvider,
    resource::{EnvResourceDetector, ResourceDetector},
    trace::SdkTracerProvider,
};
use tonic::transport::ClientTlsConfig;
use tracing::{Level, Subscriber};
use tracing_subscriber::{
    EnvFilter, Layer,
    field::MakeExt,
    filter::{FilterExt, Targets, filter_fn},
    fmt::format::debug_fn,
    layer::SubscriberExt,
    util::SubscriberInitExt,
};

use self::watched::Watched;
use super::output::inert;

/// How long an exit waits for a collector.
const FLUSH: Duration = Duration::from_millis(500);

static TRACES: OnceLock<SdkTracerProvider> = OnceLock::new();
static METRICS: OnceLock<SdkMeterProvider> = OnceLock::new();

#[derive(clap::Args)]
pub struct Logs {
    /// How log lines are written to standard error. ACTONCE_LOG sets the level.
    #[arg(long, global = true, env = "ACTONCE_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    #[arg(display_order = 100)]
    log_format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

/// Starts logs and traces. Call it inside the runtime, which a gRPC exporter's connection runs on.
pub fn install(logs: &Logs) -> anyhow::Result<()> {
    let level = variable("ACTONCE_LOG").unwrap_or_else(|| "warn,actonce=info".to_owned());
    let level = EnvFilter::try_new(&level)
        .with_context(|| format!("ACTONCE_LOG is {level:?}. Write one like debug or warn,actonce=debug"))?;
    let exporter = match protocol("TRACES")? {
        None => None,
        Some(Protocol::Http) => Some(SpanExporter::builder().with_http().build()),
        Some(Protocol::Grpc) => Some(SpanExporter::builder().with_tonic().with_tls_config(tls()).build()),
    };
    let traces = exporter.transpose().context("Traces cannot be exported")?.map(|exporter| {
        TRACES.get_or_init(|| {
            SdkTracerProvider::builder()
                .with_resource(resource())
                .with_batch_exporter(Watched::new(exporter))
                .build()
        })
    });
    Ok(subscriber(logs.log_format, level, traces).try_init()?)
}

/// Installs the global meter provider, so call it before any instrument is made. The handle's
/// `export` writes Prometheus text.
pub fn install_metrics() -> anyhow::Result<PrometheusExporter> {
    let prometheus = PrometheusExporter::builder().without_scope_info().build();
    let mut provider = SdkMeterProvider::builder().with_resource(resource()).with_reader(prometheus.clone());
    if let Some(protocol) = protocol("METRICS")? {
        let exporter = match protocol {
            Protocol::Http => MetricExporter::builder().with_http().build(),
            Protocol::Grpc => MetricExporter::builder().with_tonic().with_tls_config(tls()).build(),
        };
        provider = provider.with_periodic_exporter(exporter.context("Metrics cannot be exported")?);
    }
    let provider = provider.build();
    opentelemetry::global::set_meter_provider(provider.clone());
    METRICS.set(provider).ok().context("Metrics were installed twice")?;
    Ok(prometheus)
}

/// Exports what is left, for a bounded time. The SDK's own timeouts add up to many seconds, so the
/// work is done on threads that the exit abandons.
pub fn flush() {
    let (working, finished) = mpsc::channel::<()>();
    if let Some(traces) = TRACES.get() {
        let working = working.clone();
        thread::spawn(move || drop((traces.shutdown(), working)));
    }
    if let Some(metrics) = METRICS.get() {
        let working = working.clone();
        thread::spawn(move || drop((metrics.shutdown(), working)));
    }
    drop(working);
    let _ = finished.recv_timeout(FLUSH);
}

/// The log takes no interest in spans, so with no exporter a span is disabled and costs a branch.
fn subscriber(
    format: Format,
    level: EnvFilter,
    traces: Option<&SdkTracerProvider>,
) -> impl Subscriber + Send + Sync + use<> {
    let lines = tracing_subscriber::fmt::layer().with_writer(io::stderr).log_internal_errors(false);
    let lines = match format {
        Format::Json => {
            lines.json().flatten_event(true).with_current_span(false).with_span_list(false).boxed()
        }
        Format::Text => {
            let fields = debug_fn(|line, field, value| match (field.name(), inert(&format!("{value:?}"))) {
                ("message", text) => line.write_str(&text),
                (name, text) => write!(line, "{name}={text}"),
            });
            let colour = io::stderr().is_terminal() && variable("NO_COLOR").is_none();
            lines.with_ansi(colour).with_target(false).fmt_fields(fields.delimited(" ")).boxed()
        }
    };
    let mut layers = vec![lines.with_filter(filter_fn(|site| site.is_event()).and(level)).boxed()];
    layers.extend(traces.map(|traces| {
        tracing_opentelemetry::layer()
            .with_tracer(traces.tracer("actonce"))
            .with_location(false)
            .with_threads(false)
            .with_tracked_inactivity(false)
            .with_filter(Targets::new().with_target("actonce", Level::INFO))
            .boxed()
    }));
    tracing_subscriber::registry().with(layers)
}

enum Protocol {
    Grpc,
    Http,
}

/// How `TRACES` or `METRICS` are exported, if they are.
fn protocol(signal: &str) -> anyhow::Result<Option<Protocol>> {
    let setting = |name| {
        variable(&format!("OTEL_EXPORTER_OTLP_{signal}_{name}"))
            .or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
    };
    let is = |name: &str, word| variable(name).is_some_and(|value| value.eq_ignore_ascii_case(word));
    if setting("ENDPOINT").is_none()
        || is("OTEL_SDK_DISABLED", "true")
        || is(&format!("OTEL_{signal}_EXPORTER"), "none")
    {
        return Ok(None);
    }
    match setting("PROTOCOL").map(|protocol| protocol.to_lowercase()).as_deref() {
        None | Some("http/protobuf") => Ok(Some(Protocol::Http)),
        Some("grpc") => Ok(Some(Protocol::Grpc)),
        Some(other) => bail!("The OTLP protocol {other:?} is not supported. Use grpc or http/protobuf."),
    }
}

/// Left alone, the gRPC exporter trusts no certificate. An `http` endpoint ignores this.
fn tls() -> ClientTlsConfig {
    ClientTlsConfig::new().with_native_roots()
}

fn resource() -> Resource {
    let named = variable("OTEL_SERVICE_NAME").is_some()
        || EnvResourceDetector::new().detect().get(&"service.name".into()).is_some();
    let resource =
        Resource::builder().with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")));
    if named { resource } else { resource.with_service_name("actonce") }.build()
}

/// An empty variable counts as unset.
fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_span_exists_only_when_traces_are_exported() {
        for traces in [None, Some(SdkTracerProvider::builder().build())] {
            let subscriber = subscriber(Format::Text, EnvFilter::new("trace"), traces.as_ref());
            let recorded = tracing::subscriber::with_default(subscriber, || {
                let span = tracing::info_span!("send");
                (!span.is_disabled(), crate::wire::trace::of_span(&span).is_some())
            });
            assert_eq!(recorded, (traces.is_some(), traces.is_some()));
        }
    }
}
