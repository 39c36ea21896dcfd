//! The commands of a filter as CSV, a page at a time, so that any number of them take the same memory.

use axum::{
    body::Body,
    http::header,
    response::{IntoResponse, Response},
};
use futures_util::{StreamExt, stream};

use super::{Visit, render::Problem};
use crate::{
    engine::Listing,
    model::{Command, json},
};

const PAGE: usize = 1000;
/// The byte-order mark makes Excel read it as UTF-8.
const HEADING: &str = "\u{feff}command_id,device_id,type,state,effect,reason,message,error_code,evidence,attempts,\
                       late,needs_review,worker_id,correlation_id,intent_key,labels,create_time,update_time\r\n";

pub async fn commands(visit: Visit) -> Result<Response, Problem> {
    let listing = visit.query.listing(visit.console.engine.now(), PAGE)?;
    // An error breaks the download off, so that a part cannot pass for the whole.
    let pages = stream::try_unfold((visit, Some(listing)), async |(visit, listing)| {
        let Some(listing) = listing else { return Ok::<_, axum::BoxError>(None) };
        let page = tokio::select! {
            biased;
            refusal = visit.who.ended() => Err(refusal),
            page = visit.within.list(listing.clone()) => page,
        }?;
        let mut rows = csv::WriterBuilder::new()
            .quote_style(csv::QuoteStyle::Always)
            .terminator(csv::Terminator::CRLF)
            .from_writer(Vec::new());
        for command in &page.commands {
            rows.write_record(cells(command).map(|cell| inert(&cell)))?;
        }
        let rest = page.next.map(|before| Listing { before: Some(before), ..listing });
        Ok(Some((rows.into_inner().map_err(|error| error.into_error())?, (visit, rest))))
    });
    let headers = [
        (header::CONTENT_TYPE, "text/csv; charset=utf-8"),
        (header::CONTENT_DISPOSITION, "attachment; filename=\"commands.csv\""),
    ];
    Ok((headers, Body::from_stream(stream::iter([Ok(HEADING.into())]).chain(pages))).into_response())
}

fn cells(command: &Command) -> [String; 18] {
    let (spec, status) = (&command.spec, &command.status);
    [
        spec.id.to_string(),
        spec.device.to_string(),
        spec.type_name.to_string(),
        status.state.to_string(),
        status.effect.to_string(),
        status.cause.reason.to_string(),
        status.cause.text().to_owned(),
        status.cause.error_code.clone(),
        status.cause.evidence.to_string(),
        status.attempts.len().to_string(),
        status.late.to_string(),
        status.needs_review.to_string(),
        status.worker().map(ToString::to_string).unwrap_or_default(),
        spec.correlation_id.to_string(),
        spec.intent_key.clone().unwrap_or_default().to_string(),
        if spec.labels.is_empty() { String::new() } else { json::to_text(&spec.labels) },
        command.terms.create_time.to_string(),
        status.update_time.to_string(),
    ]
}

/// Puts an apostrophe wherever a spreadsheet could see a formula begin. One that is set to split at
/// semicolons or tabs begins a cell after those too.
fn inert(cell: &str) -> String {
    let (mut text, mut may_begin) = (String::with_capacity(cell.len()), true);
    for character in cell.chars() {
        if may_begin && "=+-@＝＋－＠".contains(character) {
            text.push('\'');
        }
        may_begin =
            ";\t\r\n".contains(character) || (may_begin && (character.is_whitespace() || character == '"'));
        text.push(character);
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_cell_can_begin_a_formula() {
        for (cell, written) in [
            ("door-1 = a+b", "door-1 = a+b"),
            ("=1+1", "'=1+1"),
            ("  @SUM(A1)", "  '@SUM(A1)"),
            ("\t-2", "\t'-2"),
            ("a;+1\n=2", "a;'+1\n'=2"),
            ("a;\"=1", "a;\"'=1"),
        ] {
            assert_eq!(inert(cell), written);
        }
    }
}
