//! Finds out what became of a submission whose answer was lost.
//!
//! The ID is looked up first. If it is not there, the lost request may still be on its way, so
//! only a write under the same ID can settle the matter: the same command again when that cannot
//! make it run later, and otherwise a cancellation. No refusal of such a write ends the doubt,
//! since it speaks of that request alone.

use std::time::Duration;

use super::{Client, Error, Patience, SendError, Submitted, Transport};
use crate::{
    model::{Cancellation, Disposition, Timestamp, TraceContext},
    wire::pb::{self, command_spec::Expiration},
};

/// A `ttl` and the type's default count from when the server stores the command, so with those a
/// later copy would also expire later.
pub(super) fn may_resubmit(spec: &pb::CommandSpec) -> bool {
    matches!(spec.expiration, Some(Expiration::ExpireTime(_)))
}

impl<T: Transport> Client<T> {
    pub(super) async fn settle(
        &self,
        spec: &pb::CommandSpec,
        trace: Option<&TraceContext>,
    ) -> Result<Submitted, SendError> {
        let mut patience = Patience::new(self.patience);
        loop {
            match self.try_to_settle(spec, trace).await {
                Ok(settled) => return settled,
                Err(error) => patience
                    .bear(error)
                    .await
                    .map_err(|cause| SendError::InDoubt { command_id: spec.command_id.clone(), cause })?,
            }
        }
    }

    /// The outer error leaves the doubt as it was.
    async fn try_to_settle(
        &self,
        spec: &pb::CommandSpec,
        trace: Option<&TraceContext>,
    ) -> Result<Result<Submitted, SendError>, Error> {
        if self.get(&spec.command_id).await?.is_some() {
            return self.identify(spec, trace).await;
        }
        let mut note = "The submission was lost on its way to the server.".to_owned();
        if may_resubmit(spec) {
            match self.submit_once(spec.clone(), trace, Duration::ZERO).await {
                Ok(submitted) => return Ok(Ok(recovered(submitted))),
                Err(error) if error.is_transient() => return Err(error),
                Err(refusal) => note = format!("{note} Its copy was refused: {refusal}"),
            }
            // The refusal may mean that another command has just taken the ID. That one is not
            // ours to cancel.
            if self.get(&spec.command_id).await?.is_some() {
                return self.identify(spec, trace).await;
            }
        }
        let cancelled = self.cancel(&spec.command_id, &note).await?;
        if cancelled.cancellation == Cancellation::NeverSeen {
            return Ok(Ok(Submitted { disposition: None, receipt: cancelled.receipt }));
        }
        self.identify(spec, trace).await
    }

    /// Learns whether the command that holds the ID is ours. A receipt cannot show that, as its params
    /// may be redacted or pruned, so the server is given a copy to compare. The copy has long expired:
    /// it could not run even if the database had lost the ID since the lookup.
    async fn identify(
        &self,
        spec: &pb::CommandSpec,
        trace: Option<&TraceContext>,
    ) -> Result<Result<Submitted, SendError>, Error> {
        let expiration = Some(Expiration::ExpireTime(Timestamp(1).into()));
        match self.submit_once(pb::CommandSpec { expiration, ..spec.clone() }, trace, Duration::ZERO).await {
            Ok(submitted) if submitted.disposition == Some(Disposition::New) => {
                let cause = Error::lost("the database had the ID and then did not");
                Ok(Err(SendError::InDoubt { command_id: spec.command_id.clone(), cause }))
            }
            Ok(submitted) => Ok(Ok(recovered(submitted))),
            // Any other refusal means that a restore has taken the ID since the lookup.
            Err(Error::Refused(refusal)) if refusal.reason == "ID_REUSED" => {
                Ok(Err(SendError::NotStored(Error::Refused(refusal))))
            }
            Err(error) => Err(error),
        }
    }
}

/// "Duplicate" may only mean a copy of our own lost request.
fn recovered(submitted: Submitted) -> Submitted {
    let disposition = submitted.disposition.filter(|told| *told != Disposition::Duplicate);
    Submitted { disposition, ..submitted }
}
