//! Messages in a body. gRPC and Connect both put a flag and a length before each.

use std::{future::poll_fn, pin::Pin};

use axum::body::{Body, HttpBody};
use bytes::{Buf, BufMut, Bytes, BytesMut};
use futures_util::{Stream, stream};
use tonic::{Code, Status};

use crate::{
    api::undecodable::too_large,
    model::{Refusal, limits},
};

pub const MESSAGE: u8 = 0;
pub const END_OF_STREAM: u8 = 2;
const HEADER: usize = 5;

pub fn frame(flag: u8, message: &[u8]) -> Bytes {
    let mut frame = BytesMut::with_capacity(HEADER + message.len());
    frame.put_u8(flag);
    frame.put_u32(message.len() as u32);
    frame.put_slice(message);
    frame.freeze()
}

pub struct Frames {
    body: Body,
    unread: BytesMut,
}

impl Frames {
    pub fn new(body: Body) -> Self {
        Self { body, unread: BytesMut::new() }
    }

    /// The next message, or the error in gRPC's trailers.
    pub async fn next(&mut self) -> Result<Option<Bytes>, Status> {
        loop {
            if let Some(mut header) = self.unread.get(..HEADER) {
                let (flag, length) = (header.get_u8(), header.get_u32() as usize);
                if flag != MESSAGE {
                    return Err(cut_short());
                }
                if length > limits::REQUEST_BYTES {
                    return Err(too_large().into());
                }
                if self.unread.len() >= HEADER + length {
                    self.unread.advance(HEADER);
                    return Ok(Some(self.unread.split_to(length).freeze()));
                }
            }
            if !self.fill().await? {
                return if self.unread.is_empty() { Ok(None) } else { Err(cut_short()) };
            }
        }
    }

    pub fn stream(self) -> impl Stream<Item = Result<Bytes, Status>> {
        stream::try_unfold(self, async |mut frames| Ok(frames.next().await?.map(|message| (message, frames))))
    }

    /// False at the body's end.
    async fn fill(&mut self) -> Result<bool, Status> {
        let Some(piece) = poll_fn(|context| Pin::new(&mut self.body).poll_frame(context)).await else {
            return Ok(false);
        };
        let piece = piece.map_err(|_| Status::cancelled("The request broke off."))?;
        self.unread.extend_from_slice(piece.data_ref().map_or(&[], |data| data));
        match piece.trailers_ref().and_then(Status::from_header_map) {
            Some(status) if status.code() != Code::Ok => Err(status),
            Some(_) | None => Ok(true),
        }
    }
}

/// A body that is one message, with no frame.
pub async fn whole(body: Body) -> Result<Bytes, Status> {
    let mut reader = Frames::new(body);
    loop {
        if reader.unread.len() as u64 + reader.body.size_hint().lower() > limits::REQUEST_BYTES as u64 {
            return Err(too_large().into());
        }
        if !reader.fill().await? {
            return Ok(reader.unread.freeze());
        }
    }
}

pub fn cut_short() -> Status {
    let message = "The body is not in Connect's frames: a zero byte, a 4-byte length, then the message. \
                   Use a Connect client, or GET the stream as server-sent events.";
    Refusal::invalid("UNDECODABLE_REQUEST", message).into()
}
