//! Carries a trace between spans and W3C headers. It works with no exporter installed, so that a
//! trace passes through a process that records nothing.

use opentelemetry::{
    Context,
    trace::{SpanContext, SpanId, TraceContextExt, TraceFlags, TraceId},
};
use tonic::metadata::MetadataMap;
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;
use uuid::Uuid;

use crate::model::TraceContext;

/// The most `tracestate` that W3C asks anyone to pass on.
const TRACESTATE_BYTES: usize = 512;

/// Makes `span` a child of `parent`. Call it before the span is entered.
pub fn adopt(span: &Span, parent: &TraceContext) {
    if span.is_disabled() {
        return;
    }
    if let Some(remote) = span_context(parent) {
        // This fails only when no exporter is installed.
        let _ = span.set_parent(Context::new().with_remote_span_context(remote));
    }
}

/// The context of `span`, if an exporter gave it one.
pub fn of_span(span: &Span) -> Option<TraceContext> {
    let context = span.context();
    let span = context.span();
    let own = span.span_context();
    own.is_valid().then(|| TraceContext {
        traceparent: format!("00-{}-{}-{:02x}", own.trace_id(), own.span_id(), own.trace_flags()),
        tracestate: own.trace_state().header(),
    })
}

/// What to hand to the next hop: this span if it is recorded, else its parent, else a new trace.
pub fn onward(span: &Span, parent: Option<TraceContext>) -> TraceContext {
    of_span(span).or(parent).unwrap_or_else(|| {
        let (trace, span) = (Uuid::new_v4().simple(), Uuid::new_v4().as_u64_pair().0);
        // Marked as sampled, or a worker that does export would follow our lead and record nothing.
        TraceContext { traceparent: format!("00-{trace}-{span:016x}-01"), tracestate: String::new() }
    })
}

/// `None` if `traceparent` is malformed, as W3C asks.
pub fn parse(traceparent: &str, tracestate: &str) -> Option<TraceContext> {
    let tracestate = if tracestate.len() <= TRACESTATE_BYTES { tracestate } else { "" };
    let context = TraceContext { traceparent: traceparent.to_owned(), tracestate: tracestate.to_owned() };
    span_context(&context).map(|_| context)
}

pub fn from_headers(headers: &MetadataMap) -> Option<TraceContext> {
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok());
    parse(header("traceparent")?, header("tracestate").unwrap_or_default())
}

pub fn to_headers(context: &TraceContext, headers: &mut MetadataMap) {
    for (name, text) in [("traceparent", &context.traceparent), ("tracestate", &context.tracestate)] {
        if let (false, Ok(value)) = (text.is_empty(), text.parse()) {
            headers.insert(name, value);
        }
    }
}

fn span_context(context: &TraceContext) -> Option<SpanContext> {
    let mut parts = context.traceparent.split('-');
    let mut hex = |digits| {
        parts.next().filter(|part| {
            part.len() == digits && part.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'))
        })
    };
    let (_version, trace, span, flags) = (hex(2)?, hex(32)?, hex(16)?, hex(2)?);
    let remote = SpanContext::new(
        TraceId::from_hex(trace).ok()?,
        SpanId::from_hex(span).ok()?,
        TraceFlags::new(u8::from_str_radix(flags, 16).ok()?),
        true,
        context.tracestate.parse().unwrap_or_default(),
    );
    (remote.is_valid() && parts.next().is_none()).then_some(remote)
}
