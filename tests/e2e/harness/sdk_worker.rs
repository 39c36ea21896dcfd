//! A worker on the SDK, in the test's own process. A command's `do` param says how its device behaves.

use std::{
    io,
    sync::{Arc, Mutex},
};

use actonce::{
    client,
    model::{Effect, JournalId, Timestamp},
    worker::{
        Cause, Devices, Execution, FileJournal, Journal, Outcome, Setback, Succeeded, Worker,
        journal::{Key, LaneFence, Record},
    },
};
use serde_json::json;
use tempfile::TempDir;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::{Server, pb, scratch, spec_with, until};

/// Dropping it is a crash.
pub struct SdkWorker {
    pub devices: Devices,
    state: Arc<State>,
    _task: AbortOnDropHandle<()>,
    _folder: TempDir,
}

type Choice = fn(&Record) -> bool;

#[derive(Default)]
struct State {
    runs: Mutex<Vec<String>>,
    released: watch::Sender<bool>,
    unsavable: Mutex<Option<Choice>>,
}

/// A command whose device does this: `hang`, `beat`, `fail`, `nest`, `be unsure` or `miss once`.
pub fn doing(id: &str, device: &str, kind: &str, behaviour: &str) -> pb::CommandSpec {
    spec_with(id, device, kind, json!({ "do": behaviour }))
}

impl SdkWorker {
    pub async fn start(server: &Server, id: &str, devices: &[&str]) -> Self {
        let worker = Self::spawn(&server.url(), id, devices);
        server.wait_for_worker(id, devices).await;
        worker
    }

    pub fn spawn(url: &str, id: &str, served: &[&str]) -> Self {
        let (folder, state) = (scratch(), Arc::new(State::default()));
        let journal = Failing(FileJournal::open(folder.path().join("journal")).unwrap(), state.clone());
        let worker = Worker::new(id.parse().unwrap(), journal, client::Server::new(url).unwrap());
        let (devices, shared) = (worker.devices(), state.clone());
        for device in served {
            devices.serve(&device.parse().unwrap());
        }
        let running =
            worker.run(move |execution| act(shared.clone(), execution), std::future::pending::<()>());
        let task = AbortOnDropHandle::new(tokio::spawn(async { running.await.unwrap() }));
        Self { devices, state, _task: task, _folder: folder }
    }

    /// The command ID of each run so far, in order.
    pub fn runs(&self) -> Vec<String> {
        self.state.runs.lock().unwrap().clone()
    }

    pub async fn wait_for_runs(&self, count: usize) {
        until(&format!("{count} runs of the handler"), async || self.runs().len() >= count).await;
    }

    /// Lets the commands that hang or beat succeed.
    pub fn release(&self) {
        self.state.released.send_replace(true);
    }

    /// From now on, the journal fails each save that has such a record.
    pub fn fail_saves(&self, chosen: Choice) {
        *self.state.unsavable.lock().unwrap() = Some(chosen);
    }
}

async fn act(state: Arc<State>, execution: Execution) -> Outcome {
    let id = execution.attempt.command_id.to_string();
    let is_first = !state.runs.lock().unwrap().contains(&id);
    state.runs.lock().unwrap().push(id);
    let released = async { drop(state.released.subscribe().wait_for(|released| *released).await) };
    let cause = Cause::new("SCRIPTED", "As the test asked.");
    match execution.params.get("do").and_then(|word| word.as_str()).unwrap_or_default() {
        "hang" => released.await,
        "beat" => {
            execution.progress(0.5, "Half way");
            tokio::select! {
                () = released => {}
                _ = execution.keep_alive() => {}
            }
        }
        "fail" => {
            return Err(Setback::Failed { cause: cause.replied().error_code("E42"), effect: Effect::None });
        }
        "nest" => return Ok(Succeeded::replied().result((0..200).fold(json!(1), |inner, _| json!([inner])))),
        "be unsure" => return Err(Setback::Unknown(cause)),
        "miss once" if is_first => return Err(Setback::NotSent(cause)),
        _ => {}
    }
    Ok(Succeeded::replied().result(execution.params.clone()))
}

struct Failing(FileJournal, Arc<State>);

impl Journal for Failing {
    async fn save(&self, records: Vec<Arc<Record>>) -> io::Result<()> {
        let chosen = *self.1.unsavable.lock().unwrap();
        match chosen.filter(|chosen| records.iter().any(|record| chosen(record))) {
            Some(_) => Err(io::Error::other("the disk failed")),
            None => self.0.save(records).await,
        }
    }

    async fn renew(&self) -> io::Result<()> {
        self.0.renew().await
    }

    fn find(&self, key: &Key) -> io::Result<Option<Arc<Record>>> {
        self.0.find(key)
    }

    fn id(&self) -> JournalId {
        self.0.id()
    }

    fn lane_fences(&self) -> io::Result<Vec<LaneFence>> {
        self.0.lane_fences()
    }

    fn position(&self) -> u64 {
        self.0.position()
    }

    fn prune(&self, _: Timestamp) {}

    fn pruned_through(&self) -> Timestamp {
        self.0.pruned_through()
    }

    fn unsaved(&self) -> Vec<Arc<Record>> {
        self.0.unsaved()
    }
}
