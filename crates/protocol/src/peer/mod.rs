//! How Gantry's own servers meet: a versioned handshake that proves both know the cluster's secret, then a [`Link`].
//!
//! The handshake is two ordinary requests, so it works on any port. Each side picks a random nonce, and each proof
//! is an HMAC over both nonces and all that was agreed: the secret never travels, and a proof is good only once.
//!
//! A listener takes the handshake only over TLS, with a self-signed certificate if it was given none, and tells a
//! caller that came without to call again. The proofs cover the TLS session too. So callers need no settings, nobody
//! can sit between the two, and neither a certificate's names nor its expiry can stop replication.
//!
//! Callers begin without TLS, because Apache's servers and earlier releases of Gantry may lack it. That allows no
//! downgrade: a caller stays only if the listener proves the secret on the plain connection, which today's never do.

mod handshake;
mod link;
mod management;

use std::path::Path;
use std::sync::Arc;
use std::{fmt, fs, io};

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

pub use handshake::Gatekeeper;
pub use link::{Link, LinkError, LinkReceiver, LinkSender};
pub use management::{Instruction, Manager, ManagerError};

/// What the servers of one cluster share. The default, which is empty, is that of servers that were given none.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Secret(Arc<str>);

impl Secret {
    /// White space around the text does not count, so that a file may end in a newline.
    pub fn new(text: &str) -> Self {
        Self(text.trim().into())
    }

    /// The text of a new secret of 256 random bits.
    pub fn generate_text() -> String {
        random_hex()
    }

    pub fn read(path: &Path) -> io::Result<Self> {
        let named = |cause: io::Error| io::Error::new(cause.kind(), format!("secret file {}: {cause}", path.display()));
        let secret = Self::new(&fs::read_to_string(path).map_err(named)?);
        if secret.is_empty() {
            Err(named(io::Error::new(io::ErrorKind::InvalidData, "it is empty")))
        } else {
            Ok(secret)
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// One side's proof of the secret, for a protocol that lacks the handshake. It is good only in one TLS session.
    pub fn prove(&self, side: &str, binding: &[u8; 32]) -> String {
        hex::encode(self.mac(side, binding).finalize().into_bytes())
    }

    pub fn is_proved_by(&self, proof: &str, side: &str, binding: &[u8; 32]) -> bool {
        hex::decode(proof).is_ok_and(|proof| self.mac(side, binding).verify_slice(&proof).is_ok())
    }

    /// A key for one `purpose`, which every server of the cluster arrives at, and which does not reveal the secret.
    pub fn derive_key(&self, purpose: &str) -> [u8; 32] {
        self.mac(purpose, &[0; 32]).finalize().into_bytes().into()
    }

    fn mac(&self, side: &str, binding: &[u8; 32]) -> Hmac<Sha256> {
        let mac = Hmac::<Sha256>::new_from_slice(self.0.as_bytes()).expect("HMAC takes a key of any length");
        mac.chain_update(side).chain_update(binding)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Secret(..)")
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Credentials {
    /// The `brokerClusterName`.
    pub cluster: String,
    pub secret: Secret,
}

/// What a connection is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// Assignments to a member, and its reports.
    Control,
    /// A slave copying its master's log.
    Replication,
    /// A member borrowing the bytes that damage has cost its log.
    Repair,
    /// A broker registering with a name server.
    Registration,
    /// Questions to a server, and changes to topics and consumer groups.
    Management,
    /// A broker or the console passing on its clients' requests, each of which still has its own signature.
    Relay,
}

impl Purpose {
    const ALL: [Self; 6] =
        [Self::Relay, Self::Repair, Self::Control, Self::Replication, Self::Registration, Self::Management];

    fn name(self) -> &'static str {
        match self {
            Self::Control => "control",
            Self::Replication => "replication",
            Self::Repair => "repair",
            Self::Relay => "relay",
            Self::Registration => "registration",
            Self::Management => "management",
        }
    }
}

/// Who has passed the handshake.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Peer {
    pub cluster: String,
    pub purpose: Purpose,
    /// The highest version of the peer protocol that both sides speak.
    pub version: u32,
}

fn random_hex() -> String {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).expect("the operating system supplies randomness");
    hex::encode(bytes)
}
