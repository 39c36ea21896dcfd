//! A device that answers HTTP as a test tells it to, however badly.

use std::sync::{Arc, Mutex};

use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    task::JoinSet,
};
use tokio_util::task::AbortOnDropHandle;

#[derive(Clone, Debug)]
pub struct Request {
    /// Like `POST /path`.
    pub target: String,
    pub head: String,
    pub body: String,
}

pub enum Answer {
    /// The status, perhaps with header lines after it, and the body.
    With(&'static str, String),
    HangUp,
    Stall,
}

impl Answer {
    pub fn ok(body: impl ToString) -> Self {
        Self::With("200 OK", body.to_string())
    }
}

pub struct Device {
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
    _task: AbortOnDropHandle<()>,
}

impl Device {
    pub async fn start(answer: impl Fn(&Request) -> Answer + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (url, requests) =
            (format!("http://{}", listener.local_addr().unwrap()), Arc::new(Mutex::new(Vec::new())));
        let (log, answer) = (requests.clone(), Arc::new(answer));
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                let (mut socket, log, answer) =
                    (BufReader::new(listener.accept().await.unwrap().0), log.clone(), answer.clone());
                connections.spawn(async move {
                    while let Some(request) = read(&mut socket).await {
                        log.lock().unwrap().push(request.clone());
                        let response = match answer(&request) {
                            Answer::With(head, body) => {
                                format!("HTTP/1.1 {head}\r\nContent-Length: {}\r\n\r\n{body}", body.len())
                            }
                            Answer::HangUp => return,
                            Answer::Stall => continue,
                        };
                        let _ = socket.write_all(response.as_bytes()).await;
                    }
                });
            }
        });
        Self { url, requests, _task: AbortOnDropHandle::new(task) }
    }

    /// Those whose target or body has this text.
    pub fn received(&self, text: &str) -> Vec<Request> {
        let all = self.requests.lock().unwrap();
        all.iter().filter(|it| it.target.contains(text) || it.body.contains(text)).cloned().collect()
    }

    pub fn targets(&self, text: &str) -> Vec<String> {
        self.received(text).into_iter().map(|request| request.target).collect()
    }
}

async fn read(socket: &mut BufReader<TcpStream>) -> Option<Request> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        socket.read_line(&mut head).await.ok().filter(|read| *read > 0)?;
    }
    let length = head.lines().find_map(|line| line.strip_prefix("Content-Length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    socket.read_exact(&mut body).await.ok()?;
    Some(Request {
        target: head.split_once(" HTTP/1.1")?.0.into(),
        head,
        body: String::from_utf8(body).ok()?,
    })
}
