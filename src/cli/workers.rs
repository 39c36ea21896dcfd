//! `actonce workers`: who has attached.

use std::process::ExitCode;

use super::{output, remote::Remote};
use crate::wire::pb::{self, fleet_service_client::FleetServiceClient};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    remote: Remote,
}

impl Args {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let mut fleet = FleetServiceClient::new(self.remote.server()?.connection());
        for worker in fleet.list_workers(pb::ListWorkersRequest::default()).await?.into_inner().workers {
            output::say(output::inert(&worker.worker_id))?;
        }
        Ok(ExitCode::SUCCESS)
    }
}
