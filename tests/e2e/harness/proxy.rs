//! A TCP proxy that breaks on demand, for the link to a server, a database or a broker.

use std::{io, net::SocketAddr};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
};
use tokio_util::task::AbortOnDropHandle;

use super::within;

pub struct Proxy {
    pub address: SocketAddr,
    plan: watch::Sender<Plan>,
    _task: AbortOnDropHandle<()>,
}

struct Plan {
    target: SocketAddr,
    cuts: u32,
    refusing: bool,
    silent: bool,
    /// The next request with these bytes loses its reply.
    marker: Option<Vec<u8>>,
    reply_dropped: bool,
}

impl Proxy {
    pub async fn to(target: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let plan =
            Plan { target, cuts: 0, refusing: false, silent: false, marker: None, reply_dropped: false };
        let plan = watch::Sender::new(plan);
        let task = AbortOnDropHandle::new(tokio::spawn(accept(listener, plan.clone())));
        Self { address, plan, _task: task }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Closes the open connections. New ones work.
    pub fn cut(&self) {
        self.plan.send_modify(|plan| plan.cuts += 1);
    }

    /// Closes the open connections, and each new one until `resume`.
    pub fn refuse(&self) {
        self.plan.send_modify(|plan| (plan.cuts, plan.refusing) = (plan.cuts + 1, true));
    }

    /// Holds back all bytes and closes, in both directions, until `resume`.
    pub fn go_silent(&self) {
        self.plan.send_modify(|plan| plan.silent = true);
    }

    pub fn resume(&self) {
        self.plan.send_modify(|plan| (plan.silent, plan.refusing) = (false, false));
    }

    /// New connections go here. Open ones stay where they are.
    pub fn redirect(&self, target: SocketAddr) {
        self.plan.send_modify(|plan| plan.target = target);
    }

    /// The next request that contains `marker` gets through, and its connection hears nothing more.
    /// Follow with `reply_dropped` and `cut`, or leave the client to time out.
    pub fn drop_reply_to(&self, marker: impl AsRef<[u8]>) {
        self.plan
            .send_modify(|plan| (plan.marker, plan.reply_dropped) = (Some(marker.as_ref().into()), false));
    }

    /// Waits for the first dropped bytes. HTTP/2 may send some before it has the answer.
    pub async fn reply_dropped(&self) {
        within("a reply to drop", self.plan.subscribe().wait_for(|plan| plan.reply_dropped)).await.unwrap();
    }
}

async fn accept(listener: TcpListener, plan: watch::Sender<Plan>) {
    let mut connections = JoinSet::new();
    loop {
        let (client, _) = listener.accept().await.unwrap();
        let (plan, mut changes) = (plan.clone(), plan.subscribe());
        let Plan { target, cuts, refusing, .. } = *plan.borrow();
        if !refusing {
            connections.spawn(async move {
                tokio::select! {
                    biased;
                    _ = changes.wait_for(|plan| plan.cuts != cuts) => {}
                    _ = relay(client, target, &plan) => {}
                }
            });
        }
    }
}

async fn relay(mut client: TcpStream, target: SocketAddr, plan: &watch::Sender<Plan>) -> io::Result<()> {
    let mut server = TcpStream::connect(target).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    let deaf = watch::Sender::new(false);
    // A marker can straddle two reads.
    let mut recent = Vec::new();
    let requests = pump(from_client, to_server, plan, |bytes| {
        recent.drain(..recent.len().saturating_sub(1024));
        recent.extend_from_slice(bytes);
        plan.send_if_modified(|plan| {
            let seen = |marker: &mut Vec<u8>| {
                let unseen = &recent[recent.len().saturating_sub(bytes.len() + marker.len() - 1)..];
                unseen.windows(marker.len()).any(|window| window == marker)
            };
            plan.marker.take_if(seen).inspect(|_| _ = deaf.send_replace(true)).is_some()
        });
        true
    });
    let replies = pump(from_server, to_client, plan, |_| {
        let deaf = *deaf.borrow();
        if deaf {
            plan.send_modify(|plan| plan.reply_dropped = true);
        }
        !deaf
    });
    tokio::select! {
        ended = requests => ended,
        ended = replies => ended,
    }
}

async fn pump(
    mut from: impl AsyncReadExt + Unpin,
    mut to: impl AsyncWriteExt + Unpin,
    plan: &watch::Sender<Plan>,
    mut passes: impl FnMut(&[u8]) -> bool,
) -> io::Result<()> {
    let (mut buffer, mut changes) = (vec![0; 64 * 1024], plan.subscribe());
    loop {
        let read = from.read(&mut buffer).await;
        changes.wait_for(|plan| !plan.silent).await.map(drop).unwrap();
        match &buffer[..read?] {
            [] => return Ok(()),
            bytes if passes(bytes) => to.write_all(bytes).await?,
            _ => {}
        }
    }
}
