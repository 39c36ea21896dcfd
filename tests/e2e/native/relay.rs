//! Stands between the topics of `door-1` and those of the real device, to lose, delay and bend messages.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use actonce::adapters::mqtt::broker::{Broker, Listener, Message, Publication, Settings, Subscriptions};
use serde_json::Value;
use tokio::sync::{SetOnce, mpsc};
use tokio_util::task::AbortOnDropHandle;

use crate::harness::{eventually, within};

pub const REAL: &str = "real";
type Filter = Box<dyn FnMut(&mut Value) -> bool + Send>;

pub struct Relay {
    shared: Arc<Shared>,
    _task: AbortOnDropHandle<()>,
}

struct Shared {
    filter: Mutex<Filter>,
    /// Each message, whether or not it passed.
    heard: Mutex<Vec<Value>>,
    onward: mpsc::UnboundedSender<Publication>,
    connected: SetOnce<()>,
}

impl Relay {
    pub async fn start(url: String) -> Self {
        let settings = Settings { url, client_id: "relay".into(), ..Settings::default() };
        let (broker, connection) = Broker::new(settings).unwrap();
        let (onward, mut waiting) = mpsc::unbounded_channel();
        let filter = Mutex::new(Box::new(|_: &mut Value| true) as Filter);
        let shared = Arc::new(Shared { filter, heard: Mutex::default(), onward, connected: SetOnce::new() });
        let listener = shared.clone();
        let task = tokio::spawn(async move {
            let forwarding = async {
                while let Some(publication) = waiting.recv().await {
                    drop(broker.publish(publication, Duration::from_secs(60)).await);
                }
            };
            tokio::join!(connection.run(&*listener), forwarding);
        });
        within("the relay to connect", shared.connected.wait()).await;
        Self { shared, _task: AbortOnDropHandle::new(task) }
    }

    /// From now on a message passes, as the filter leaves it, only if the filter says so.
    pub fn filter(&self, filter: impl FnMut(&mut Value) -> bool + Send + 'static) {
        *self.shared.filter.lock().unwrap() = Box::new(filter);
    }

    /// Loses the next message of this kind, and all that follow it in either direction.
    pub fn cut_at(&self, op: &'static str) {
        let mut up = true;
        self.filter(move |message| {
            up &= message["op"] != op;
            up
        });
    }

    pub fn mend(&self) {
        self.filter(|_| true);
    }

    pub fn heard(&self, op: &str, id: &str) -> Vec<Value> {
        let heard = self.shared.heard.lock().unwrap();
        heard.iter().filter(|message| message["op"] == op && message["id"] == id).cloned().collect()
    }

    pub fn ops(&self) -> Vec<Value> {
        self.shared.heard.lock().unwrap().iter().map(|message| message["op"].clone()).collect()
    }

    pub async fn wait_for(&self, op: &str, id: &str) -> Value {
        eventually(&format!("a {op} about {id}"), async || self.heard(op, id).pop()).await
    }

    pub fn send_to_device(&self, message: &Value) {
        self.shared.send(format!("actonce/{REAL}/down"), message.to_string());
    }
}

impl Shared {
    fn send(&self, topic: String, payload: impl Into<bytes::Bytes>) {
        drop(self.onward.send(Publication { topic, payload: payload.into(), ..Publication::default() }));
    }
}

impl Listener for Shared {
    fn subscriptions(&self) -> Subscriptions {
        let lasting = vec!["actonce/door-1/down".into(), format!("actonce/{REAL}/up")];
        Subscriptions { lasting, ..Subscriptions::default() }
    }

    fn connected(&self) {
        let _ = self.connected.set(());
    }

    fn message(&self, message: Message) {
        let mut value: Value = serde_json::from_slice(&message.payload).unwrap();
        // Under the filter's lock, so that a test which has seen a message cannot change its fate.
        let mut filter = self.filter.lock().unwrap();
        self.heard.lock().unwrap().push(value.clone());
        if filter(&mut value) {
            let is_up = message.topic.ends_with("/up");
            let topic = if is_up { "actonce/door-1/up".into() } else { format!("actonce/{REAL}/down") };
            self.send(topic, value.to_string());
        }
    }

    fn lost(&self) {}
}
