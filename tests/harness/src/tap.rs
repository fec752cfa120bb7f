//! A proxy that records what passes through it.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};

pub struct Tap {
    pub address: SocketAddr,
    seen: Arc<Mutex<Vec<u8>>>,
}

impl Tap {
    /// Passes connections on to `target` for as long as the test runs.
    pub async fn before(target: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let tap = Self { address: listener.local_addr().unwrap(), seen: Arc::default() };
        let seen = tap.seen.clone();
        tokio::spawn(async move {
            while let Ok((near, _)) = listener.accept().await {
                let Ok(far) = TcpStream::connect(target).await else { continue };
                let ((from_near, to_near), (from_far, to_far)) = (near.into_split(), far.into_split());
                tokio::spawn(copy(from_near, to_far, seen.clone()));
                tokio::spawn(copy(from_far, to_near, seen.clone()));
            }
        });
        tap
    }

    /// Whether `text` has gone by, in either direction.
    pub fn saw(&self, text: &str) -> bool {
        self.seen.lock().unwrap().windows(text.len()).any(|window| window == text.as_bytes())
    }

    pub fn bytes(&self) -> usize {
        self.seen.lock().unwrap().len()
    }
}

async fn copy(mut from: OwnedReadHalf, mut to: OwnedWriteHalf, seen: Arc<Mutex<Vec<u8>>>) -> std::io::Result<()> {
    let mut buffer = vec![0; 1 << 16];
    while let read @ 1.. = from.read(&mut buffer).await? {
        seen.lock().unwrap().extend(&buffer[..read]);
        to.write_all(&buffer[..read]).await?;
    }
    Ok(())
}
