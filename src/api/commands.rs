//! `CommandService`.

use std::time::Duration;

use futures_util::stream;
use tonic::{Request, Response, metadata::MetadataMap};
use tracing::{Span, field::Empty};

use super::{Api, Replies, Reply, open};
use crate::{
    auth::{Permission, Principal},
    engine::{Commands, Compensation, Listing, Resolution, Start, Submitted},
    machine::CancelRequest,
    model::{CorrelationId, Refusal, Submission, limits},
    wire::{
        CORRELATION_HEADER,
        pb::{self, command_service_server::CommandService, stream_outcomes_request::Start as WireStart},
        service::{
            receipt::{self, Detail, receipt},
            request::{self, Origin, missing},
        },
        time::timestamp_field,
        trace,
    },
};

/// The commands that one call of ResolveCommands rules on.
const RULINGS: usize = 1000;

/// Opens the span that the request's commands carry on from.
pub(super) fn origin(headers: &MetadataMap) -> Result<(Span, Origin), Refusal> {
    let span = tracing::info_span!(parent: None, "submit", otel.kind = "server", command_id = Empty, correlation_id = Empty);
    let parent = trace::from_headers(headers);
    if let Some(parent) = &parent {
        trace::adopt(&span, parent);
    }
    let trace = trace::onward(&span, parent);
    let header =
        headers.get(CORRELATION_HEADER).map(|value| String::from_utf8_lossy(value.as_encoded_bytes()));
    let given = request::optional(&header.unwrap_or_default())?;
    let correlation_id = given.unwrap_or_else(|| CorrelationId::trusted(trace.trace_id()));
    Ok((span, Origin { trace, correlation_id }))
}

fn submission(wire: pb::CommandSpec, origin: &Origin, caller: &Principal) -> Result<Submission, Refusal> {
    let (spec, expiration) = request::spec(wire, origin)?;
    Ok(Submission::new(spec, expiration, caller.actor.clone()))
}

fn response(submitted: &Submitted, detail: Detail) -> pb::SubmitCommandResponse {
    let command = Some(receipt(&submitted.command, detail));
    pb::SubmitCommandResponse { disposition: submitted.disposition.into(), command }
}

fn resolution(ruling: pb::Ruling, note: String, caller: &Principal) -> Result<Resolution, Refusal> {
    let ruling = ruling.known().ok_or_else(|| missing("ruling"))?;
    if note.trim().is_empty() {
        return Err(Refusal::invalid("MISSING_FIELD", "A ruling needs a note. Say how you know."));
    }
    Ok(Resolution { ruling, note: request::note(note)?, actor: caller.actor.clone() })
}

#[tonic::async_trait]
impl CommandService for Api {
    async fn submit_command(
        &self,
        request: Request<pb::SubmitCommandRequest>,
    ) -> Reply<pb::SubmitCommandResponse> {
        let (span, origin) = origin(request.metadata())?;
        let (caller, request) = open(request, Permission::Send)?;
        let submission = submission(request.command.ok_or_else(|| missing("command"))?, &origin, &caller)?;
        span.record("command_id", submission.spec.id.as_str());
        span.record("correlation_id", submission.spec.correlation_id.as_str());
        let _share = caller.carry(std::slice::from_ref(&submission))?;
        let submitted =
            self.homes.within(&caller)?.submit_one(submission, request::wait(request.wait)?).await?;
        Ok(Response::new(response(&submitted, Detail::Full)))
    }

    async fn submit_commands(
        &self,
        request: Request<pb::SubmitCommandsRequest>,
    ) -> Reply<pb::SubmitCommandsResponse> {
        let (span, origin) = origin(request.metadata())?;
        span.record("correlation_id", origin.correlation_id.as_str());
        let (caller, request) = open(request, Permission::Send)?;
        let wait = request::wait(request.wait)?;
        request::check_count("commands", request.commands.len())?;

        let mut submissions = Vec::with_capacity(request.commands.len());
        let checked = request.commands.into_iter().map(|wire| submission(wire, &origin, &caller));
        let refusals: Vec<_> = checked.map(|checked| checked.map(|it| submissions.push(it)).err()).collect();
        let _share = caller.carry(&submissions)?;
        let mut taken = self.homes.within(&caller)?.submit(submissions, wait).await?.into_iter();
        let results: Vec<_> =
            refusals.into_iter().filter_map(|refusal| refusal.map(Err).or_else(|| taken.next())).collect();

        let detail = Detail::fitting(results.iter().flatten().map(|submitted| &submitted.command));
        let results = results.into_iter().map(|result| pb::SubmitResult {
            result: Some(match result {
                Ok(submitted) => pb::submit_result::Result::Submitted(response(&submitted, detail)),
                Err(refusal) => pb::submit_result::Result::Refused(refusal.into()),
            }),
        });
        Ok(Response::new(pb::SubmitCommandsResponse { results: results.collect() }))
    }

    async fn get_command(&self, request: Request<pb::GetCommandRequest>) -> Reply<pb::GetCommandResponse> {
        let (caller, request) = open(request, Permission::Read)?;
        let id = request.command_id.parse()?;
        let (command, transitions) =
            self.homes.within(&caller)?.history(&id, request::wait(request.wait)?).await?;
        let transitions = transitions.iter().map(receipt::transition).collect();
        let command = Some(pb::Command { transitions, ..receipt(&command, Detail::Full) });
        Ok(Response::new(pb::GetCommandResponse { command }))
    }

    async fn list_commands(
        &self,
        request: Request<pb::ListCommandsRequest>,
    ) -> Reply<pb::ListCommandsResponse> {
        let (caller, request) = open(request, Permission::Read)?;
        let listing = Listing {
            filter: request::filter(request.filter)?,
            created_after: timestamp_field("created_after", request.created_after)?,
            created_before: timestamp_field("created_before", request.created_before)?,
            before: request::page_token(&request.page_token)?,
            limit: request::page_size(request.page_size)?,
        };
        let mut page = self.homes.within(&caller)?.list(listing).await?;
        let mut bytes = 0;
        let fitting = page.commands.iter().take_while(|command| {
            bytes += Detail::Full.bytes(command);
            bytes <= limits::REPLY_BYTES
        });
        let count = fitting.count();
        if count < page.commands.len() {
            page.commands.truncate(count);
            page.next = page.commands.last().map(|last| last.number);
        }
        Ok(Response::new(pb::ListCommandsResponse {
            commands: page.commands.iter().map(|command| receipt(command, Detail::Full)).collect(),
            next_page_token: request::page_token_to_wire(page.next),
            cursor: page.cursor.to_string(),
        }))
    }

    type StreamOutcomesStream = Replies<pb::StreamOutcomesResponse>;

    async fn stream_outcomes(
        &self,
        request: Request<pb::StreamOutcomesRequest>,
    ) -> Reply<Self::StreamOutcomesStream> {
        let (caller, request) = open(request, Permission::Read)?;
        let start = match request.start {
            Some(WireStart::Cursor(cursor)) => Start::After(cursor.parse()?),
            Some(WireStart::FromBeginning(true)) => Start::Beginning,
            Some(WireStart::FromBeginning(false)) | None => Start::Now,
        };
        let filter = request::filter(request.filter)?;
        let reader = self.homes.within(&caller)?.outcomes(start, filter, request.all_transitions).await?;
        // It is polled only when the connection has room, so a slow reader holds nothing but its place.
        Ok(Response::new(Box::pin(stream::try_unfold(reader, async |mut reader| {
            let next = reader.next().await?;
            let events =
                next.events.iter().map(|event| receipt::event(event.entry(), event.transition())).collect();
            Ok(Some((pb::StreamOutcomesResponse { events, cursor: next.cursor.to_string() }, reader)))
        }))))
    }

    async fn cancel_command(
        &self,
        request: Request<pb::CancelCommandRequest>,
    ) -> Reply<pb::CancelCommandResponse> {
        let (caller, request) = open(request, Permission::Send)?;
        let cancel = CancelRequest {
            id: request.command_id.parse()?,
            actor: caller.actor.clone(),
            note: request::note(request.note)?,
        };
        // Closing one of these unseen would silence a step or a slot that is yet to come.
        if let Err(reserved) = request::check_not_reserved(&cancel.id) {
            let engine = &self.homes.of(&caller.fleet)?.engine;
            engine.get(&caller.fleet, &cancel.id, Duration::ZERO).await?.ok_or(reserved)?;
        }
        let cancelled = self.homes.within(&caller)?.cancel(cancel).await?;
        Ok(Response::new(pb::CancelCommandResponse {
            cancellation: cancelled.cancellation.into(),
            command: Some(receipt(&cancelled.command, Detail::Full)),
            duplicate: cancelled.duplicate,
        }))
    }

    async fn resolve_command(
        &self,
        request: Request<pb::ResolveCommandRequest>,
    ) -> Reply<pb::ResolveCommandResponse> {
        let origin =
            request.get_ref().compensation.as_ref().map(|_| origin(request.metadata())).transpose()?;
        let (caller, request) = open(request, Permission::Operate)?;
        let (id, step) = (request.command_id.parse()?, Some(request.expected_step).filter(|step| *step != 0));
        let resolution = resolution(request.ruling(), request.note, &caller)?;
        let compensation =
            request.compensation.zip(origin).map(|(wire, (_, origin))| request::partial_spec(wire, &origin));
        let compensation =
            compensation.transpose()?.map(|(spec, expiration)| Compensation { spec, expiration });
        let resolved = self.homes.within(&caller)?.resolve(&id, &resolution, step, compensation).await?;
        Ok(Response::new(pb::ResolveCommandResponse {
            command: Some(receipt(&resolved.command, Detail::Full)),
            compensation: resolved.compensation.map(|command| receipt(&command, Detail::Full)),
            duplicate: resolved.duplicate,
        }))
    }

    async fn resolve_commands(
        &self,
        request: Request<pb::ResolveCommandsRequest>,
    ) -> Reply<pb::ResolveCommandsResponse> {
        let (caller, request) = open(request, Permission::Operate)?;
        let resolution = (!request.dry_run)
            .then(|| resolution(request.ruling(), request.note.clone(), &caller))
            .transpose()?;
        let (filter, before) = (request::filter(request.filter)?, request::page_token(&request.page_token)?);
        let listing = Listing { filter, before, limit: RULINGS, ..Listing::default() };
        let page = self.homes.within(&caller)?.resolve_page(listing, resolution.as_ref()).await?;
        let detail = Detail::fitting(page.commands.iter());
        Ok(Response::new(pb::ResolveCommandsResponse {
            commands: page.commands.iter().map(|command| receipt(command, detail)).collect(),
            changed_command_ids: page.changed.iter().map(ToString::to_string).collect(),
            next_page_token: request::page_token_to_wire(page.next),
        }))
    }
}
