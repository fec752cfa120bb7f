//! What the name server counts for its metrics.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicUsize;

use gantry_protocol::code::{request, response};
use parking_lot::Mutex;

#[derive(Default)]
pub struct Counters {
    pub connections: AtomicUsize,
    /// By the names of their codes, so that a client cannot make up more.
    pub requests: Mutex<BTreeMap<(&'static str, &'static str), u64>>,
}

impl Counters {
    pub fn request(&self, request: i32, response: i32) {
        let names = (request::name(request).unwrap_or("other"), response::name(response).unwrap_or("other"));
        *self.requests.lock().entry(names).or_default() += 1;
    }
}
