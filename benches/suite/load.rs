//! Closed loops of calls, and single timed calls.

use std::{
    fmt,
    time::{Duration, Instant},
};

use actonce::client::{Client, Command, Submitted, Verdict};
use bytes::Bytes;
use futures_util::future::join_all;
use hdrhistogram::Histogram;
use uuid::Uuid;

use crate::stack::{DEVICES, TYPE, device};

const WARM_UP: Duration = Duration::from_secs(1);
const MEASURED: Duration = Duration::from_secs(4);

pub struct Measured {
    pub per_second: f64,
    pub micros: Histogram<u64>,
}

impl Measured {
    pub fn millis(&self, quantile: f64) -> f64 {
        self.micros.value_at_quantile(quantile) as f64 / 1000.0
    }

    pub fn beside(&self, baseline: &Self) -> String {
        format!("{self} ({:.0}%)", 100.0 * self.per_second / baseline.per_second)
    }
}

impl fmt::Display for Measured {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "{:.0}/s, p50 {:.1} ms, p99 {:.1} ms",
            self.per_second,
            self.millis(0.5),
            self.millis(0.99)
        )
    }
}

/// Each caller makes its next call when its last has ended. A call is given its caller and its round.
pub async fn closed_loop<F: Future<Output = ()> + Send>(
    (callers, each): (usize, usize),
    length: Duration,
    call: impl Fn(usize, usize) -> F + Clone + Send + 'static,
) -> Measured {
    let from = Instant::now() + WARM_UP;
    let callers = (0..callers).map(|caller| {
        let call = call.clone();
        tokio::spawn(async move {
            let mut latencies = Vec::new();
            for round in (0..).take_while(|_| Instant::now() < from + length) {
                let began = Instant::now();
                call(caller, round).await;
                latencies.extend((from..from + length).contains(&Instant::now()).then(|| began.elapsed()));
            }
            latencies
        })
    });
    let micros = histogram(join_all(callers).await.into_iter().flat_map(Result::unwrap));
    Measured { per_second: (micros.len() * each as u64) as f64 / length.as_secs_f64(), micros }
}

pub fn histogram(latencies: impl IntoIterator<Item = Duration>) -> Histogram<u64> {
    let mut micros = Histogram::new(3).unwrap();
    latencies.into_iter().for_each(|latency| micros.record(latency.as_micros() as u64).unwrap());
    micros
}

/// Callers that send commands and wait for their outcomes.
#[derive(Clone)]
pub struct Load {
    pub callers: usize,
    pub batch: usize,
    pub devices: usize,
    pub type_name: &'static str,
    pub payload: Bytes,
    pub length: Duration,
    /// Makes the ID of a caller's nth command.
    pub id: fn(usize, usize) -> String,
}

impl Load {
    pub fn singles() -> Self {
        let (payload, id) = (vec![b'x'; 100].into(), |_, _| Uuid::now_v7().to_string());
        Self { callers: 512, batch: 1, devices: DEVICES, type_name: TYPE, payload, length: MEASURED, id }
    }

    pub fn batches(batch: usize) -> Self {
        Self { callers: 4, batch, ..Self::singles() }
    }

    pub fn alone() -> Self {
        Self { callers: 1, ..Self::singles() }
    }

    /// Each caller has devices of its own, if there are enough.
    pub fn device(&self, caller: usize, nth: usize) -> String {
        let share = (self.devices / self.callers).max(1);
        device((caller * share + nth % share) % self.devices)
    }

    pub fn command(&self, caller: usize, nth: usize) -> Command {
        Command::new((self.id)(caller, nth), self.device(caller, nth), self.type_name)
            .payload(self.payload.clone())
    }

    /// The callers are shared out among the clients.
    pub async fn run(&self, clients: &[Client]) -> Measured {
        let shared = std::sync::Arc::new((self.clone(), clients.to_vec()));
        closed_loop((self.callers, self.batch), self.length, move |caller, round| {
            let shared = shared.clone();
            async move {
                let (load, client) = (&shared.0, &shared.1[caller % shared.1.len()]);
                let command = |index| load.command(caller, round * load.batch + index);
                match load.batch {
                    1 => succeeded(client.send(command(0)).await.unwrap()),
                    many => {
                        let results = client.send_batch((0..many).map(command).collect()).await;
                        results.into_iter().for_each(|result| succeeded(result.unwrap()));
                    }
                }
            }
        })
        .await
    }
}

pub fn succeeded(Submitted { receipt, .. }: Submitted) {
    assert_eq!(receipt.verdict(), Verdict::Succeeded, "{}: {}", receipt.reason, receipt.message);
}

/// The median time of some calls, each given its round.
pub async fn median<T>(rounds: usize, mut call: impl AsyncFnMut(usize) -> T) -> String {
    let mut times = Vec::new();
    for round in 0..rounds {
        let began = Instant::now();
        call(round).await;
        times.push(began.elapsed());
    }
    times.sort();
    span(times[rounds / 2])
}

pub fn span(time: Duration) -> String {
    match time.as_secs_f64() {
        seconds @ 1.0.. => format!("{seconds:.1} s"),
        seconds => format!("{:.1} ms", seconds * 1000.0),
    }
}
