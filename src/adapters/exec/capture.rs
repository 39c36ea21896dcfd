//! Keeps the beginning of a program's output, and reads the rest so that the program never blocks.

use std::os::fd::AsFd;

use tokio::io::{AsyncRead, AsyncReadExt};

use crate::model::limits;

/// More than a result may have, so that output which was cut here is also marked as cut.
const KEPT_BYTES: usize = limits::RESULT_BYTES + CHUNK;
const CHUNK: usize = 4096;

pub struct Capture<P> {
    pipe: Option<P>,
    kept: Vec<u8>,
    cut: bool,
}

impl<P: AsyncRead + AsFd + Unpin> Capture<P> {
    pub fn new(pipe: Option<P>) -> Self {
        Self { pipe, kept: Vec::new(), cut: false }
    }

    /// Reads until the pipe closes. Safe to cancel.
    pub async fn fill(&mut self) {
        let mut chunk = vec![0; CHUNK];
        while let Some(pipe) = &mut self.pipe {
            match pipe.read(&mut chunk).await {
                Ok(0) | Err(_) => self.pipe = None,
                Ok(length) => self.keep(&chunk[..length]),
            }
        }
    }

    /// Adds what the pipe holds now, which is all that a program that has exited wrote.
    pub fn finish(mut self) -> String {
        if let Some(pipe) = self.pipe.take() {
            let mut rest = vec![0; rustix::io::ioctl_fionread(&pipe).unwrap_or_default() as usize];
            let length = rustix::io::read(&pipe, &mut rest[..]).unwrap_or_default();
            self.keep(&rest[..length]);
        }
        let text = String::from_utf8_lossy(&self.kept);
        if self.cut {
            format!("{text} [cut]")
        } else {
            text.trim_start_matches('\u{feff}').trim_end().to_owned()
        }
    }

    fn keep(&mut self, bytes: &[u8]) {
        let room = KEPT_BYTES - self.kept.len();
        self.cut |= bytes.len() > room;
        self.kept.extend_from_slice(&bytes[..bytes.len().min(room)]);
    }
}
