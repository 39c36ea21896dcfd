//! Each fault, from its beginning until the part is whole again.

use std::{fs, time::Duration};

use actonce::model::Timestamp;
use rustix::process::{Pid, Resource, Rlimit, prlimit};
use tokio::{task::spawn_blocking, time::sleep};

use super::{
    devices, now,
    parts::{Parts, REPLICAS, end, revive},
    plan::{Fault, Kind},
    roll,
};
use crate::harness::*;

/// How far the standby falls behind.
const LAG: Duration = Duration::from_secs(1);

impl Parts {
    pub async fn inflict(&self, kind: Kind, target: usize, length: Duration) -> Fault {
        use Kind::*;
        let mut moved = Vec::new();
        let (from, until) = match kind {
            KillReplica | KillReplicaAlone => {
                let mut server = self.replica(target).await;
                moved = self.steer_away_from(target);
                timed(async {
                    end(&mut server, false).await;
                    sleep(length).await;
                    revive(&mut server).await;
                })
                .await
            }
            RollReplicas => timed(self.roll_replicas()).await,
            FreezeReplica => freeze(&mut *self.replica(target).await, length).await,
            CutDatabaseLink | SilenceDatabaseLink => {
                let _held = self.replica(target).await;
                break_link(&self.replicas[target].link, kind == SilenceDatabaseLink, length).await
            }
            KillWorker | RestartWorker => {
                let mut process = self.workers[target].process.lock().await;
                timed(async {
                    end(&mut process, kind == RestartWorker).await;
                    self.steer(target, roll(length, REPLICAS as u64) as usize);
                    process.respawn();
                    process.wait_for_line("Attached.").await;
                })
                .await
            }
            FreezeWorker => freeze(&mut *self.workers[target].process.lock().await, length).await,
            FillDisk => self.fill_disk(target, length).await,
            CutWorkerLink | SilenceWorkerLink => {
                let _held = self.workers[target].process.lock().await;
                self.steer(target, target % REPLICAS);
                break_link(&self.workers[target].link, kind == SilenceWorkerLink, length).await
            }
            RestartBroker => {
                let (broker, client) = &mut *self.broker.lock().await;
                timed(async {
                    broker.restart().await;
                    *client = devices::connect(broker, self.heard.clone()).await;
                })
                .await
            }
            CrashPostgres => {
                let mut postgres = self.postgres.clone().lock_owned().await;
                timed(blocking(move || {
                    postgres.crash();
                    postgres.restart();
                }))
                .await
            }
            PromoteLaggingStandby => self.promote_lagging_standby().await,
        };
        Fault { kind, target, from, until, moved }
    }

    async fn roll_replicas(&self) {
        for index in 0..REPLICAS {
            let mut server = self.replica(index).await;
            self.steer_away_from(index);
            end(&mut server, true).await;
            revive(&mut server).await;
        }
        self.spread_workers();
    }

    /// Either the journal's file cannot grow, or no write to it works at all.
    async fn fill_disk(&self, target: usize, length: Duration) -> Span {
        let (worker, process) = (&self.workers[target], self.workers[target].process.lock().await);
        let size = fs::metadata(worker.folder.path().join("journal")).unwrap().len();
        let limit = |current| {
            let pid = Pid::from_raw(process.id().try_into().unwrap());
            prlimit(pid, Resource::Fsize, Rlimit { current, maximum: None }).unwrap();
        };
        timed(async {
            limit(Some([0, size][roll(length, 2) as usize]));
            sleep(length).await;
            limit(None);
        })
        .await
    }

    /// Its span is the stretch of history that is lost.
    async fn promote_lagging_standby(&self) -> Span {
        let primary = self.postgres.clone().lock_owned().await;
        let (standby, mut primary) = blocking(move || (primary.standby(), primary)).await;
        let (fork, copy) = (now(), standby.database());
        let written: String = primary.database().value("SELECT pg_current_wal_flush_lsn()::text").await;
        let has_it = format!("SELECT pg_last_wal_replay_lsn() >= '{written}'");
        until("the standby to catch up", async || copy.value(&has_it).await).await;
        copy.execute("ALTER SYSTEM SET primary_conninfo = ''").await;
        copy.execute("SELECT pg_reload_conf()").await;
        sleep(LAG).await;

        let mut primary = blocking(move || {
            primary.crash();
            primary
        })
        .await;
        let crashed = now();
        standby.promote().await;
        for replica in &self.replicas {
            replica.link.redirect(standby.address());
        }
        blocking(move || *primary = standby).await;
        (fork, crashed)
    }
}

type Span = (Timestamp, Timestamp);

async fn timed(fault: impl Future<Output = ()>) -> Span {
    let from = now();
    fault.await;
    (from, now())
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    spawn_blocking(work).await.unwrap()
}

async fn freeze(process: &mut Process, length: Duration) -> Span {
    timed(async {
        process.freeze();
        sleep(length).await;
        process.thaw();
    })
    .await
}

/// What a silent link held back is either lost or delivered late.
async fn break_link(link: &Proxy, silently: bool, length: Duration) -> Span {
    timed(async {
        if silently {
            link.go_silent();
            sleep(length).await;
        }
        if !silently || roll(length, 2) == 0 {
            link.cut();
        }
        link.resume();
    })
    .await
}
