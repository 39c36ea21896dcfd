//! The pauses that a token sees, and those that it may set and lift.

use super::Within;
use crate::model::{Code, Pause, Refusal, Scope, outside_limits};

impl Within {
    /// The pauses that can hold up a command within reach. A limited token is not told of workers.
    pub async fn pauses(&self) -> Result<Vec<Pause>, Refusal> {
        let mut pauses = self.engine.settings(&self.fleet).await?.pauses;
        let device =
            |pause: &Pause| if let Scope::Device(id) = &pause.scope { Some(id.clone()) } else { None };
        let admitted = self.admitted(pauses.iter().filter_map(device).collect()).await?;
        pauses.retain(|pause| match &pause.scope {
            Scope::Fleet => true,
            Scope::Worker(_) => !self.reach.is_limited(),
            Scope::Type(name) => self.reach.admits_type(name),
            Scope::Device(id) => admitted.contains(id),
        });
        Ok(pauses)
    }

    /// False if it was paused already.
    pub async fn pause(&self, pause: &Pause) -> Result<bool, Refusal> {
        self.check_scope(&pause.scope).await?;
        self.engine.pause(&self.fleet, pause).await.map_err(|refusal| match refusal.code {
            // The hint at the nearest name may be out of reach.
            Code::NotFound if self.reach.is_limited() => {
                Refusal { message: format!("There is no {}, so nothing was paused.", pause.scope), ..refusal }
            }
            _ => refusal,
        })
    }

    /// False if it was not paused.
    pub async fn resume(&self, scope: &Scope) -> Result<bool, Refusal> {
        self.check_scope(scope).await?;
        self.engine.resume(&self.fleet, scope).await
    }

    /// Every command that the pause would stop must be within reach.
    async fn check_scope(&self, scope: &Scope) -> Result<(), Refusal> {
        match scope {
            _ if !self.reach.is_limited() => Ok(()),
            Scope::Device(id) if self.reach.has_every_type() => self.check_device(id).await,
            Scope::Type(name) if self.reach.has_every_device() && self.reach.admits_type(name) => Ok(()),
            Scope::Fleet | Scope::Worker(_) | Scope::Type(_) | Scope::Device(_) => {
                Err(outside_limits(format_args!("Some of what a pause of {scope} stops")))
            }
        }
    }
}
