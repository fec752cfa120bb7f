//! Relays that make a server on this machine more like one across a network.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{sleep, spawn};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::net::{RecvFlags, recv};

/// 1 Gbit/s, for all answers together.
const BYTES_PER_SECOND: f64 = 125e6;
const FIRST_BYTE_DELAY: Duration = Duration::from_millis(20);
/// What a thread that has overslept may make up for.
const SLACK: Duration = Duration::from_millis(2);

/// Answers come as slowly as over a network.
pub fn across_a_network(endpoint: &str) -> String {
    let free_at = Arc::new(Mutex::new(Instant::now()));
    relay(endpoint, move |client, server| {
        let (has_asked, free_at) = (Arc::new(AtomicBool::new(false)), free_at.clone());
        let (asker, asked, asks) = (client.try_clone().unwrap(), server.try_clone().unwrap(), has_asked.clone());
        spawn(move || pass_on(asker, asked, |_| asks.store(true, Relaxed)));
        spawn(move || pass_on(server, client, |bytes| delay(bytes, has_asked.swap(false, Relaxed), &free_at)));
    })
}

/// Segments are received and dropped, so that storing them takes none of this machine's cores or disk.
pub fn dropping_segments(endpoint: &str) -> String {
    relay(endpoint, |client, server| {
        let (asker, asked) = (client.try_clone().unwrap(), server.try_clone().unwrap());
        spawn(move || pass_on_all_but_segments(asker, asked));
        spawn(move || pass_on(server, client, |_| ()));
    })
}

/// Returns the endpoint that stands in for `endpoint` until this program ends.
fn relay(endpoint: &str, join: impl Fn(TcpStream, TcpStream) + Send + 'static) -> String {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let (own, server) = (listener.local_addr().unwrap(), endpoint.trim_start_matches("http://").to_owned());
    spawn(move || {
        for client in listener.incoming().flatten() {
            let Ok(server) = TcpStream::connect(&server) else { return };
            join(client, server);
        }
    });
    format!("http://{own}")
}

fn pass_on_all_but_segments(client: TcpStream, mut server: TcpStream) -> io::Result<()> {
    server.set_nodelay(true)?;
    let (mut requests, mut unused) = (BufReader::new(&client), vec![0; 1 << 20]);
    loop {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if requests.read_line(&mut head)? == 0 {
                return server.shutdown(Shutdown::Write);
            }
        }
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok()).unwrap_or(0);
        if head.starts_with("PUT ") && head.contains("/log/") {
            let buffered = requests.buffer().len();
            requests.consume(buffered);
            let mut left = length - buffered;
            while left > 0 {
                // With this flag the kernel drops the bytes without copying them.
                match recv(&client, &mut unused[..left.min(1 << 20)], RecvFlags::TRUNC)? {
                    (_, 0) => return Ok(()),
                    (_, bytes) => left -= bytes,
                }
            }
            (&client).write_all(b"HTTP/1.1 200 OK\r\netag: \"0\"\r\ncontent-length: 0\r\n\r\n")?;
        } else {
            server.write_all(head.as_bytes())?;
            io::copy(&mut requests.by_ref().take(length as u64), &mut server)?;
        }
    }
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
