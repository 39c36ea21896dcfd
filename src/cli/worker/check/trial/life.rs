//! Steps that connect, disconnect, kill and restart what is under check.

use anyhow::bail;
use tokio::time::timeout;

use super::{Step, Stop, Trial};
use crate::{
    cli::worker::check::{
        launch::Launched,
        peer::{Move, Reception, Seen},
    },
    model::format_duration,
};

impl Trial {
    /// Waits for its first word. A person who starts it by hand may take any time.
    pub async fn meet(&mut self) -> anyhow::Result<()> {
        self.first_word().await?;
        self.seen(|seen| seen.failure.clone()).map_or(Ok(()), |failure| bail!(failure))
    }

    async fn first_word(&mut self) -> anyhow::Result<()> {
        let mut changes = self.peer.seen.subscribe();
        let is_met = |seen: &Seen| seen.greetings > 0 || seen.fault.is_some() || seen.failure.is_some();
        let met = async { drop(changes.wait_for(is_met).await) };
        let Some(launched) = &mut self.launched else {
            met.await;
            return Ok(());
        };
        tokio::select! {
            biased;
            met = timeout(self.patience, met) => if met.is_err() {
                bail!(
                    "The program did not connect within {}. Have it take its settings from the variables \
                     that `actonce worker check --help` names, or raise --timeout.",
                    format_duration(self.patience)
                );
            },
            status = launched.exit() => bail!("The program ended ({}) before it connected.", status?),
        }
        Ok(())
    }

    /// Waits until it takes commands on a connection later than this one.
    pub async fn ready_after(&self, connection: u32) -> Step {
        self.wait("connect and name its device", |seen| (seen.ready > connection).then_some(())).await
    }

    pub async fn reconnect(&mut self, reception: Reception) -> Step {
        let connection = self.seen(|seen| seen.greetings);
        self.skip_reports();
        self.peer.make(Move::Reconnect(reception)).await;
        self.ready_after(connection).await
    }

    pub fn launched(&mut self) -> Step<&mut Launched> {
        self.launched.as_mut().ok_or(Stop::Skipped("The check did not start it. Give its command after --."))
    }

    /// `kill -9`, then whatever is to happen meanwhile, then a new start.
    pub async fn restart(&mut self, meanwhile: fn(&Launched) -> std::io::Result<()>) -> Step {
        self.launched()?.kill().await?;
        let connection = self.seen(|seen| seen.greetings);
        self.skip_reports();
        meanwhile(self.launched()?)?;
        self.launched()?.restart()?;
        self.ready_after(connection).await
    }

    pub async fn crash(&mut self) -> Step {
        self.restart(|_| Ok(())).await
    }

    /// Whether it ends by itself in time.
    pub async fn exits(&mut self) -> Step<bool> {
        Ok(timeout(self.patience, self.launched()?.exit()).await.is_ok())
    }
}
