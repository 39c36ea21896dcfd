//! `actonce worker exec`.

use std::{ffi::OsString, path::PathBuf, process::ExitCode, time::Duration};

use super::options::{self, Options};
use crate::{
    adapters::exec::{Exec, Program},
    model::{DeviceId, parse_duration},
};

/// Each takes two processes and a few pipes, so this fits the usual limit of 1,024 open files.
const CAPACITY: u32 = 64;

#[derive(clap::Args)]
#[command(after_help = "\
The program gets the params as JSON on standard input, and ACTONCE_COMMAND_ID, ACTONCE_DEVICE_ID,
ACTONCE_TYPE, ACTONCE_CORRELATION_ID and TRACEPARENT. Its exit code is the outcome:
  0   succeeded, with standard output as the result
  64  rejected before acting
  65  failed
  75  not sent, so it may be tried again
Any other code, a signal or a timeout is unknown. By default 64 programs may run at once.")]
pub struct Args {
    #[command(flatten)]
    options: Options,
    /// The devices that the program speaks for.
    #[arg(long = "device", env = "ACTONCE_DEVICES", value_name = "ID", required = true)]
    #[arg(num_args = 1.., value_delimiter = ',')]
    devices: Vec<DeviceId>,
    /// A program that prints a device's presence and state as JSON.
    #[arg(long, env = "ACTONCE_PROBE", value_name = "PROGRAM")]
    probe: Option<PathBuf>,
    /// How often each device is probed.
    #[arg(long, env = "ACTONCE_PROBE_INTERVAL", value_name = "DURATION", value_parser = parse_duration)]
    #[arg(default_value = "10s")]
    probe_interval: Duration,
    /// The program and its arguments.
    #[arg(last = true, required = true, value_name = "PROGRAM")]
    program: Vec<OsString>,
}

impl Args {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let mut words = self.program.into_iter();
        let exec = Exec {
            program: Program::new(words.next().unwrap_or_default(), words.collect())?,
            probe: self.probe.map(|probe| Program::new(probe, Vec::new())).transpose()?,
        };
        let mut worker = self.options.worker(CAPACITY)?;
        if exec.probe.is_some() {
            worker = worker.probe_interval(self.probe_interval);
        }
        self.devices.iter().for_each(|device| worker.devices().serve(device));
        options::serve(worker, exec).await
    }
}
