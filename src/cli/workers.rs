//! `actonce workers`: who has attached.

use std::process::ExitCode;

use super::{
    json::{self, Json},
    output, pages,
    remote::Remote,
    wording::{age, flag},
};
use crate::wire::pb;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    json: Json,
    #[command(flatten)]
    remote: Remote,
}

impl Args {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let workers = all(&self.remote).await?;
        if self.json.wanted {
            json::say_each("Worker", &workers)?;
        } else if workers.is_empty() {
            output::note("No worker has attached. See `actonce worker --help` to start one.");
        } else {
            let header = ["ID", "STATUS", "SINCE", "DEVICES", "CAPACITY", "JOURNAL", "REPLICA"];
            output::table(header, workers.into_iter().map(row))?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

pub async fn all(remote: &Remote) -> anyhow::Result<Vec<pb::Worker>> {
    let mut fleet = remote.fleet()?;
    pages::collect(None, async |_, page_token| {
        let page = remote.ask(fleet.list_workers(pb::ListWorkersRequest { page_token })).await?;
        Ok((page.workers, page.next_page_token))
    })
    .await
}

fn row(worker: pb::Worker) -> [String; 7] {
    let (status, since) =
        if worker.attached { ("attached", worker.attach_time) } else { ("detached", worker.seen_time) };
    [
        worker.worker_id,
        status.to_owned(),
        age(since),
        worker.devices.to_string(),
        worker.capacity.to_string(),
        worker.journal_id,
        flag(worker.attached, &worker.replica).to_owned(),
    ]
}
