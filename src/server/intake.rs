//! Bounds the memory of requests from their first byte, which is before the engine can weigh them.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
};

use axum::{body::Body, extract::Request};
use futures_util::StreamExt;
use hyper::body::Body as _;

/// The bytes of all the requests that are being read or answered.
const ROOM: usize = 128 << 20;
/// This much of each request is not counted, so that large ones never keep small ones out.
const FREE: usize = 64 << 10;

#[derive(Default)]
pub struct Intake(Arc<AtomicUsize>);

/// What one request has taken. It is given back when this and the request's body are gone.
pub struct Share {
    all: Arc<AtomicUsize>,
    read: AtomicUsize,
    overflowed: AtomicBool,
}

impl Intake {
    /// The request's body fails once there is no room for it.
    pub fn meter(&self, request: Request) -> (Request, Option<Arc<Share>>) {
        if request.body().size_hint().upper().is_some_and(|bytes| bytes <= FREE as u64) {
            return (request, None);
        }
        let share = Arc::new(Share { all: self.0.clone(), read: 0.into(), overflowed: false.into() });
        let taking = share.clone();
        let metered = |body: Body| {
            Body::from_stream(body.into_data_stream().map(move |chunk| {
                chunk.and_then(|bytes| taking.take(bytes.len()).map(|()| bytes).map_err(axum::Error::new))
            }))
        };
        (request.map(metered), Some(share))
    }
}

impl Share {
    fn take(&self, bytes: usize) -> io::Result<()> {
        let before = self.read.fetch_add(bytes, Relaxed);
        let counted = (before + bytes).saturating_sub(FREE) - before.saturating_sub(FREE);
        if counted > 0 && self.all.fetch_add(counted, Relaxed) + counted > ROOM {
            self.overflowed.store(true, Relaxed);
            return Err(io::ErrorKind::OutOfMemory.into());
        }
        Ok(())
    }

    /// If so, no handler has seen the request.
    pub fn has_overflowed(&self) -> bool {
        self.overflowed.load(Relaxed)
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.all.fetch_sub(self.read.get_mut().saturating_sub(FREE), Relaxed);
    }
}
