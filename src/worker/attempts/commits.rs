//! Groups journal writes with no timer: whatever gathers during one save goes into the next.

use std::{io, mem, sync::Arc};

use futures_util::{FutureExt, future::BoxFuture};

use crate::worker::{Journal, journal::Record};

/// `Then` is what to do once a record's save has ended.
pub struct Commits<J, Then> {
    pub journal: Arc<J>,
    records: Vec<Arc<Record>>,
    thens: Vec<Then>,
    saving: Option<(BoxFuture<'static, io::Result<()>>, Vec<Then>)>,
    failing: bool,
}

impl<J: Journal, Then> Commits<J, Then> {
    pub fn new(journal: J) -> Self {
        Self {
            journal: Arc::new(journal),
            records: Vec::new(),
            thens: Vec::new(),
            saving: None,
            failing: false,
        }
    }

    pub fn stage(&mut self, record: Arc<Record>, then: Then) {
        self.records.push(record);
        self.thens.push(then);
    }

    /// Adds a record that nothing waits for, so it starts no save of its own.
    pub fn stage_lazily(&mut self, record: Record) {
        self.records.push(Arc::new(record));
    }

    /// Starts the next save if there is a reason to and none is under way.
    pub fn start(&mut self, even_lazy: bool) {
        if self.saving.is_none() && (!self.thens.is_empty() || (even_lazy && !self.records.is_empty())) {
            let (journal, records) = (self.journal.clone(), mem::take(&mut self.records));
            let save = async move { journal.save(records).await };
            self.saving = Some((save.boxed(), mem::take(&mut self.thens)));
        }
    }

    pub fn is_saving(&self) -> bool {
        self.saving.is_some()
    }

    /// Waits for the save under way, and says whether it is durable. Safe to cancel.
    pub async fn ended(&mut self) -> (bool, Vec<Then>) {
        let Some((save, thens)) = &mut self.saving else { return std::future::pending().await };
        let result = save.await;
        let thens = mem::take(thens);
        self.saving = None;
        match (&result, mem::replace(&mut self.failing, result.is_err())) {
            (Err(error), false) => {
                tracing::error!(%error, "The journal cannot be written, so nothing is sent. Check its disk.");
            }
            (Ok(()), true) => tracing::info!("The journal can be written again."),
            (Err(_), true) | (Ok(()), false) => {}
        }
        (result.is_ok(), thens)
    }
}
