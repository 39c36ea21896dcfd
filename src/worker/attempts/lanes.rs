//! Lets one handler at a time run in each lane of a device, in the order of the fences.

use std::collections::VecDeque;

use super::Order;
use crate::{
    model::{DeviceId, Fence, Lane},
    worker::{Attempt, Map, journal::LaneFence},
};

/// The server sends a lane one attempt at a time, so more than one waits only behind a stuck handler.
const WAITING: usize = 16;

type LaneId = (DeviceId, Lane);

pub struct Lanes {
    fences: Map<LaneId, Fence>,
    /// The lanes that are taken, each with the deliveries that wait for it.
    taken: Map<LaneId, VecDeque<Box<Order>>>,
}

fn id(attempt: &Attempt) -> LaneId {
    (attempt.device_id.clone(), attempt.lane.clone())
}

impl Lanes {
    pub fn new(fences: Vec<LaneFence>) -> Self {
        let fences = fences.into_iter().map(|begun| ((begun.device, begun.lane), begun.fence)).collect();
        Self { fences, taken: Map::default() }
    }

    pub fn is_stale(&self, attempt: &Attempt) -> bool {
        self.fences.get(&id(attempt)).is_some_and(|newest| attempt.fence < *newest)
    }

    /// Takes the lane if it is free.
    pub fn take(&mut self, attempt: &Attempt) -> bool {
        let std::collections::hash_map::Entry::Vacant(free) = self.taken.entry(id(attempt)) else {
            return false;
        };
        free.insert(VecDeque::new());
        self.fences.insert(id(attempt), attempt.fence);
        true
    }

    /// Queues a delivery for its taken lane, or gives it back if there is no room.
    pub fn wait(&mut self, order: Box<Order>) -> Option<Box<Order>> {
        match self.taken.get_mut(&id(&order.attempt)).filter(|waiting| waiting.len() < WAITING) {
            Some(waiting) => waiting.push_back(order),
            None => return Some(order),
        }
        None
    }

    /// Frees the lane, and returns the deliveries that waited for it.
    pub fn free(&mut self, attempt: &Attempt) -> VecDeque<Box<Order>> {
        self.taken.remove(&id(attempt)).unwrap_or_default()
    }

    pub fn take_all_waiting(&mut self) -> VecDeque<Box<Order>> {
        self.taken.values_mut().flat_map(std::mem::take).collect()
    }
}
