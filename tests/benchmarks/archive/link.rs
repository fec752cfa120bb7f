//! A relay that makes a server on this machine as slow as one across a network.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{sleep, spawn};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// 1 Gbit/s, for all answers together.
const BYTES_PER_SECOND: f64 = 125e6;
const FIRST_BYTE_DELAY: Duration = Duration::from_millis(20);
/// What a thread that has overslept may make up for.
const SLACK: Duration = Duration::from_millis(2);

/// Returns the endpoint that stands in for `endpoint` until this program ends.
pub fn across_a_network(endpoint: &str) -> String {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let (own, server) = (listener.local_addr().unwrap(), endpoint.trim_start_matches("http://").to_owned());
    let free_at = Arc::new(Mutex::new(Instant::now()));
    spawn(move || {
        for client in listener.incoming().flatten() {
            let Ok(server) = TcpStream::connect(&server) else { return };
            let (has_asked, free_at) = (Arc::new(AtomicBool::new(false)), free_at.clone());
            let (asker, asked, asks) = (client.try_clone().unwrap(), server.try_clone().unwrap(), has_asked.clone());
            spawn(move || pass_on(asker, asked, |_| asks.store(true, Relaxed)));
            spawn(move || pass_on(server, client, |bytes| delay(bytes, has_asked.swap(false, Relaxed), &free_at)));
        }
    });
    format!("http://{own}")
}

fn delay(bytes: usize, is_first: bool, free_at: &Mutex<Instant>) {
    if is_first {
        sleep(FIRST_BYTE_DELAY);
    }
    let arrival = {
        let mut free_at = free_at.lock();
        *free_at = (*free_at).max(Instant::now() - SLACK) + Duration::from_secs_f64(bytes as f64 / BYTES_PER_SECOND);
        *free_at
    };
    sleep(arrival.saturating_duration_since(Instant::now()));
}

fn pass_on(mut from: TcpStream, mut to: TcpStream, before_each: impl Fn(usize)) -> io::Result<()> {
    to.set_nodelay(true)?;
    let mut buffer = vec![0; 128 << 10];
    while let Ok(bytes @ 1..) = from.read(&mut buffer) {
        before_each(bytes);
        to.write_all(&buffer[..bytes])?;
    }
    to.shutdown(Shutdown::Write)
}
