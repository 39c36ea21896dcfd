//! Callers, operators and consumers, all on the real client. They write down what they are told.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use actonce::{
    client::{self, Client, Command, SendError, Start, Submitted},
    model::{Code, Disposition, Ruling, State, Stored, Timestamp},
};
use futures_util::future::BoxFuture;
use serde_json::json;
use tokio::time::{sleep, timeout};

use crate::{
    catalog::{DEVICES, TYPES},
    checker::{Answer, Call, Line, Stream},
    faults::Fault,
    transport::Balancer,
    world::{World, note},
};

#[derive(Clone)]
pub struct Caller {
    world: Arc<World>,
    client: Client<Balancer>,
}

impl Caller {
    pub fn new(world: &Arc<World>) -> Self {
        Self {
            world: world.clone(),
            client: Client::over(Balancer(world.clone())).patience(Duration::from_secs(2)),
        }
    }

    /// One intent, with the copies, cancellation and ruling that may follow it.
    pub async fn pursue(self, number: u64, devices: usize) {
        let (world, id) = (&self.world, format!("c{number}"));
        let device = world.pick(&DEVICES[DEVICES.len() - devices..]).unwrap();
        let command = self.invent(device);
        let later = |errand: BoxFuture<'static, ()>| {
            let delay = world.millis(0..=(1 << world.roll(0..=10)));
            world.errands.spawn(async move {
                sleep(delay).await;
                errand.await;
            });
        };
        match world.roll(1..=10) {
            1 | 2 => later(Box::pin(self.clone().send(command(&id)))),
            3 | 4 => later(Box::pin(self.clone().send(command(&format!("{id}-again"))))),
            5 | 6 => later(Box::pin(self.clone().cancel(id.clone()))),
            7 => later(Box::pin(self.clone().rule(id.clone()))),
            _ => {}
        }
        if world.percent(15) {
            let asked = world.clock.now();
            let batch = vec![command(&id), self.invent(device)(&format!("{id}-next"))];
            let ids: Vec<_> = batch.iter().map(|command| command.id().to_owned()).collect();
            for (id, sent) in ids.iter().zip(self.client.submit_batch(batch).await) {
                self.record(id, asked, answer(sent));
            }
        } else {
            self.clone().send(command(&id)).await;
        }
    }

    /// A command that is the same under any ID.
    fn invent(&self, device: &'static str) -> impl Fn(&str) -> Command + use<> {
        let world = &self.world;
        let kind = if world.percent(25) { "set" } else { world.pick(&TYPES[..TYPES.len() - 2]).unwrap().0 };
        let in_time = |millis| {
            SystemTime::UNIX_EPOCH + (world.clock.database() + world.millis(millis)).since(Timestamp(0))
        };
        let purpose =
            (kind != "set" && world.percent(50)).then(|| format!("intent-{}", world.roll(0..=u64::MAX)));
        let (level, priority) = (world.roll(0..=2), i32::from(world.percent(10)));
        let start_time = world.percent(10).then(|| in_time(0..=300));
        let expire_time = world.percent(50).then(|| in_time(100..=2500));
        move |id| {
            let mut command = Command::new(id, device, kind).priority(priority);
            if kind == "set" {
                command = command.params(json!({ "level": level }));
            } else if let Some(purpose) = &purpose {
                command = command.intent_key(purpose).params(json!({ "purpose": purpose }));
            }
            command = start_time.into_iter().fold(command, Command::start_time);
            expire_time.into_iter().fold(command, Command::expire_time)
        }
    }

    async fn send(self, command: Command) {
        let (world, id) = (&self.world, command.id().to_owned());
        let (asked, wait) =
            (world.clock.now(), world.pick(&[0, 100, 5000]).map(Duration::from_millis).unwrap());
        note!(world, "a caller sends {id}");
        let hangs_up =
            if world.strikes(Fault::CallerHangsUp, 30) { world.millis(0..=10) } else { Duration::MAX };
        let sent = timeout(hangs_up, self.client.send_within(command, wait)).await;
        self.record(&id, asked, sent.map_or(Answer::InDoubt, answer));
    }

    async fn cancel(self, id: String) {
        let asked = self.world.clock.now();
        match self.client.cancel(&id, "").await {
            Ok(cancelled) => self.record(&id, asked, Answer::Known((&*cancelled.receipt).into())),
            Err(error) if error.stored() == Stored::No => {}
            Err(_) => self.record(&id, asked, Answer::InDoubt),
        }
    }

    /// An operator looks at the device, and rules on an unknown command truthfully.
    async fn rule(self, id: String) {
        sleep(self.world.millis(300..=1200)).await;
        let asked = self.world.clock.now();
        let Ok(Some(receipt)) = self.client.get(&id).await else { return };
        self.record(&id, asked, Answer::Known((&*receipt).into()));
        if receipt.state().known() == Some(State::Unknown) {
            let has_acted =
                self.world.state().history.actions.iter().any(|it| it.command == receipt.command_id);
            let ruling = if has_acted { Ruling::Acted } else { Ruling::Dismissed };
            drop(
                self.client.resolve(&receipt.command_id, ruling, "I looked.", Some(receipt.step), None).await,
            );
        }
    }

    /// Whether a new command gets through to the device.
    pub async fn ping(&self, device: &str, round: u32) -> bool {
        let (id, asked) = (format!("ping-{device}-{round}"), self.world.clock.now());
        let sent = self.client.send(Command::new(&id, device, "ping")).await;
        let is_answered = sent
            .as_ref()
            .is_ok_and(|sent| sent.receipt.evidence() == actonce::wire::pb::Evidence::DeviceReply);
        self.record(&id, asked, answer(sent));
        is_answered
    }

    fn record(&self, id: &str, asked: Timestamp, answer: Answer) {
        note!(self.world, "the caller of {id} is told {answer:?}");
        self.world.state().history.calls.push(Call {
            id: id.into(),
            asked,
            answered: self.world.clock.now(),
            answer,
        });
    }

    /// Follows the stream for ever. It saves its cursor with the events, and begins again if that is refused.
    pub async fn consume(self) {
        let world = &self.world;
        loop {
            let place = {
                let streams = &mut world.state().history.streams;
                streams.push(Stream::default());
                streams.len() - 1
            };
            let mut start = Start::Beginning;
            'restarts: loop {
                let mut outcomes =
                    self.client.outcomes(Default::default(), start.clone()).all_transitions(true);
                loop {
                    match outcomes.next().await {
                        Ok(_) if world.strikes(Fault::ConsumerRestart, 15) => break,
                        Ok(response) => {
                            note!(
                                world,
                                "stream {place} has {} events, to {}",
                                response.events.len(),
                                response.cursor
                            );
                            world.state().history.streams[place]
                                .lines
                                .extend(response.events.iter().map(Line::from));
                            start = Start::After(response.cursor);
                        }
                        Err(client::Error::Refused(refusal)) if refusal.code == Code::OutOfRange => {
                            break 'restarts;
                        }
                        Err(_) => break,
                    }
                }
                sleep(world.millis(1..=300)).await;
            }
            world.state().history.streams[place].was_refused = true;
        }
    }
}

fn answer(sent: Result<Submitted, SendError>) -> Answer {
    let submitted = match sent {
        Ok(submitted) => submitted,
        Err(SendError::Unfinished { submitted, .. }) => *submitted,
        Err(SendError::NotStored(_)) => return Answer::NotStored,
        Err(SendError::InDoubt { .. }) => return Answer::InDoubt,
    };
    let receipt = (&*submitted.receipt).into();
    if submitted.disposition == Some(Disposition::New) {
        Answer::New(receipt)
    } else {
        Answer::Known(receipt)
    }
}
