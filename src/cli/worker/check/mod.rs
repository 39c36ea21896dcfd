//! `actonce worker check`: plays the server to a worker, or the gateway to a native device, and says
//! which of its duties it neglects.

mod actions;
mod gateway;
mod launch;
mod peer;
mod rules;
mod server;
mod trial;
mod verdicts;

use std::{ffi::OsString, path::PathBuf, process::ExitCode, time::Duration};

use anyhow::{Context, bail};
use clap::builder::PossibleValuesParser;
use tokio::net::TcpListener;

use self::{
    actions::Actions,
    launch::Launched,
    peer::Peer,
    rules::{RULES, Rule, Scope},
    trial::{Stop, Trial},
    verdicts::Verdicts,
};
use crate::{
    adapters::mqtt::broker::Settings,
    cli::{json::Json, output, signals},
    model::{DeviceId, parse_duration},
};

#[derive(clap::Args)]
#[command(after_help = "\
The check sends commands of the types check.quick and check.slow. For each one, the action
appends the command ID as a line to the file $ACTONCE_CHECK_ACTIONS, and succeeds. check.slow waits
one second after it has written the line. That file is how the check knows what really ran.

PROGRAM also gets ACTONCE_JOURNAL and ACTONCE_DEVICES, and either ACTONCE_SERVER and
ACTONCE_WORKER_ID or, as a device, ACTONCE_BROKER.

Exit codes: 0 no rule is broken, 1 a rule is broken, 2 wrong usage, 3 the check could not be made.")]
pub struct Args {
    /// Where the worker attaches. By default, a free port on this machine.
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0", hide_default_value = true)]
    listen: String,
    /// Checks a device that speaks the native protocol through this broker, instead of a worker.
    #[arg(long, value_name = "URL", requires = "device", conflicts_with = "listen")]
    broker: Option<String>,
    /// That device's ID.
    #[arg(long, value_name = "ID", requires = "broker")]
    device: Option<DeviceId>,
    /// The file that gets a line with the command ID each time an action runs.
    #[arg(long, value_name = "FILE", required_unless_present = "program")]
    actions: Option<PathBuf>,
    /// Checks only these rules.
    #[arg(long, value_name = "RULE", value_delimiter = ',')]
    #[arg(value_parser = PossibleValuesParser::new(RULES.iter().map(|rule| rule.name)))]
    only: Vec<String>,
    /// How long to wait for each answer.
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, default_value = "15s")]
    timeout: Duration,
    #[command(flatten)]
    json: Json,
    /// Starts the worker or device. Without it, you start that, and crashes are not checked.
    #[arg(last = true, value_name = "PROGRAM")]
    program: Vec<OsString>,
}

impl Args {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let mut verdicts = Verdicts::new(self.json.wanted);
        let ended = tokio::select! {
            ended = self.check(&mut verdicts) => ended,
            () = signals::stop_requested()? => Err(anyhow::anyhow!("The check was interrupted.")),
        };
        Ok(verdicts.conclude(ended.err()))
    }

    async fn check(&self, verdicts: &mut Verdicts) -> anyhow::Result<()> {
        let rules = self.rules()?;
        let folder = tempfile::tempdir().context("Cannot make a temporary folder. Check TMPDIR")?;
        let actions = Actions::open(&self.actions.clone().unwrap_or_else(|| folder.path().join("actions")))?;
        let (peer, mut settings) = self.peer().await?;
        settings.push(("ACTONCE_CHECK_ACTIONS", actions.path().into()));
        let launched = match self.program.split_first() {
            Some((program, arguments)) => Some(Launched::start(program, arguments, settings, folder.path())?),
            None => None,
        };
        let mut trial = Trial::new(peer, actions, launched, self.timeout);
        trial.meet().await?;

        for rule in rules {
            let ended = trial.hold(rule.test).await;
            if let Err(Stop::Failed(error)) = ended {
                return Err(error);
            }
            let hopeless = rule.scope == Scope::Basic && ended.is_err();
            verdicts.add(rule, ended);
            if hopeless {
                output::note("The other rules build on this one, so they were not checked.");
                break;
            }
        }
        Ok(())
    }

    fn rules(&self) -> anyhow::Result<Vec<&'static Rule>> {
        let (other, whom) =
            if self.broker.is_some() { (Scope::Workers, "workers") } else { (Scope::Devices, "devices") };
        let is_named = |rule: &Rule| self.only.iter().any(|only| only == rule.name);
        if let Some(rule) = RULES.iter().find(|rule| rule.scope == other && is_named(rule)) {
            bail!("The rule {} is only for {whom}. Leave it out of --only.", rule.name);
        }
        let is_wanted = |rule: &&Rule| self.only.is_empty() || rule.scope == Scope::Basic || is_named(rule);
        Ok(RULES.iter().filter(|rule| rule.scope != other).filter(is_wanted).collect())
    }

    /// Our side of the link, and the variables that lead a launched program to it.
    async fn peer(&self) -> anyhow::Result<(Peer, Vec<(&'static str, OsString)>)> {
        if let (Some(url), Some(device)) = (&self.broker, &self.device) {
            let client_id = format!("actonce-check-{}", std::process::id());
            let peer =
                gateway::peer(Settings { url: url.clone(), client_id, ..Settings::default() }, device)?;
            if self.program.is_empty() {
                output::note(format_args!("Waiting for a hello from {device}"));
            }
            return Ok((
                peer,
                vec![("ACTONCE_BROKER", url.into()), ("ACTONCE_DEVICES", device.as_str().into())],
            ));
        }
        let listener = (TcpListener::bind(&self.listen).await).with_context(|| {
            format!("Cannot listen on {}. Choose another address with --listen", self.listen)
        })?;
        let url = format!("http://{}", listener.local_addr()?);
        if self.program.is_empty() {
            output::note(format_args!("Waiting for a worker on {url}"));
        }
        let settings = vec![
            ("ACTONCE_SERVER", url.into()),
            ("ACTONCE_WORKER_ID", "check".into()),
            ("ACTONCE_DEVICES", "check-1".into()),
        ];
        Ok((Peer::spawn(|side| server::play(listener, side)), settings))
    }
}
