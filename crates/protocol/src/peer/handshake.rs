//! Both sides of the handshake, free of I/O.

use std::fmt;
use std::ops::RangeInclusive;

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use tokio::net::ToSocketAddrs;
use tokio::sync::mpsc;

use super::{Credentials, Peer, Purpose, Secret, random_hex};
use crate::code::{request, response};
use crate::header::header;
use crate::tls::Accepted;
use crate::{AccessKey, ClientError, Dialer, Frame, Refusal, RemotingClient};

/// The versions of the peer protocol that this build speaks.
const VERSIONS: RangeInclusive<u32> = 1..=1;

header! {
    Hello {
        oldest_version: u32 = "oldestVersion",
        newest_version: u32 = "newestVersion",
        cluster: String = "cluster",
        purpose: String = "purpose",
        nonce: String = "nonce",
    }
}

header! {
    Challenge {
        version: u32 = "version",
        nonce: String = "nonce",
    }
}

header! {
    Proof {
        proof: String = "proof",
    }
}

/// All that was said before the proofs, and the binding of the TLS session in which it was.
struct Transcript(Hello, Challenge, Option<[u8; 32]>);

impl Transcript {
    fn mac(&self, side: &str, secret: &Secret) -> Hmac<Sha256> {
        let Self(hello, challenge, binding) = self;
        let versions = format!("{} {} {}", hello.oldest_version, hello.newest_version, challenge.version);
        let mut mac = Hmac::new_from_slice(secret.0.as_bytes()).expect("HMAC takes a key of any length");
        for part in [side, &versions, &hello.cluster, &hello.purpose, &hello.nonce, &challenge.nonce] {
            mac.update(&(part.len() as u64).to_be_bytes());
            mac.update(part.as_bytes());
        }
        binding.iter().for_each(|binding| mac.update(binding));
        mac
    }

    fn prove(&self, side: &str, secret: &Secret) -> Proof {
        Proof { proof: hex::encode(self.mac(side, secret).finalize().into_bytes()) }
    }

    fn check(&self, side: &str, secret: &Secret, frame: &Frame) -> Result<(), Refusal> {
        let proof = hex::decode(frame.header::<Proof>()?.proof).unwrap_or_default();
        let mismatch = |_| denied("the two sides have different cluster secrets, or a proxy between them ends TLS");
        self.mac(side, secret).verify_slice(&proof).map_err(mismatch)
    }
}

fn denied(remark: impl Into<String>) -> Refusal {
    Refusal::new(response::NO_PERMISSION, remark)
}

/// The listening side of one connection's handshake.
pub struct Gatekeeper {
    cluster: Option<String>,
    secret: Secret,
    binding: Option<[u8; 32]>,
    /// Until the caller begins the handshake, and so shows that it is no client.
    is_for_peers: bool,
    flaw: Option<&'static str>,
    awaited: Option<(Transcript, Peer)>,
    peer: Option<Peer>,
}

impl Gatekeeper {
    /// Admits those who know `secret` and, if `cluster` is given, belong to it.
    pub fn new(cluster: Option<String>, secret: Secret) -> Self {
        Self { cluster, secret, binding: None, is_for_peers: false, flaw: None, awaited: None, peer: None }
    }

    /// The same, for one connection.
    pub fn on(self, connection: &Accepted) -> Self {
        let Accepted { stream, is_for_peers, flaw, .. } = connection;
        Self { binding: stream.binding(), is_for_peers: *is_for_peers, flaw: *flaw, ..self }
    }

    /// Whether a request with this code is for [`Self::answer`].
    pub fn handles(code: i32) -> bool {
        matches!(code, request::PEER_HELLO | request::PEER_PROOF)
    }

    /// Who is on the other side, once that is proved.
    pub fn peer(&self) -> Option<&Peer> {
        self.peer.as_ref()
    }

    /// The same, unless the secret is empty, and so proves nothing.
    pub fn trusted_peer(&self) -> Option<&Peer> {
        self.peer().filter(|_| !self.secret.is_empty())
    }

    /// Refuses a client whose connection is not as the server's TLS settings demand.
    pub fn check_connection(&self) -> Result<(), Refusal> {
        if self.is_for_peers {
            return Err(denied("this server has no certificate, so its clients must connect without TLS"));
        }
        self.flaw.filter(|_| self.trusted_peer().is_none()).map_or(Ok(()), |flaw| Err(denied(flaw)))
    }

    pub fn answer(&mut self, request: &Frame) -> Result<Frame, Refusal> {
        let reply = request.reply_to().success();
        match (request.code, self.awaited.take()) {
            (request::PEER_HELLO, _) if self.binding.is_none() => {
                Err(Refusal::new(response::USE_TLS, "this server's peers must use TLS"))
            }
            (request::PEER_HELLO, _) => {
                self.is_for_peers = false;
                let hello = request.header()?;
                let peer = self.consider(&hello)?;
                let challenge = Challenge { version: peer.version, nonce: random_hex() };
                let reply = reply.with_header(&challenge);
                self.awaited = Some((Transcript(hello, challenge, self.binding), peer));
                Ok(reply)
            }
            // The caller proves itself first, so a stranger gets nothing to guess the secret against.
            (request::PEER_PROOF, Some((transcript, peer))) => {
                transcript.check("caller", &self.secret, request)?;
                self.peer = Some(peer);
                Ok(reply.with_header(&transcript.prove("listener", &self.secret)))
            }
            _ => Err(denied("this port is for Gantry's own servers, which begin with a handshake")),
        }
    }

    fn consider(&self, hello: &Hello) -> Result<Peer, Refusal> {
        let version = hello.newest_version.min(*VERSIONS.end());
        if version < hello.oldest_version.max(*VERSIONS.start()) {
            let offered = hello.oldest_version..=hello.newest_version;
            return Err(denied(format!("peer protocol versions {offered:?} and {VERSIONS:?} have none in common")));
        }
        if let Some(own) = self.cluster.as_ref().filter(|own| **own != hello.cluster) {
            return Err(denied(format!("a member of cluster {:.64?} has reached cluster {own:?}", hello.cluster)));
        }
        let purpose = Purpose::ALL.into_iter().find(|purpose| purpose.name() == hello.purpose);
        let purpose = purpose.ok_or_else(|| denied(format!("unknown purpose {:.64?}", hello.purpose)))?;
        Ok(Peer { cluster: hello.cluster.clone(), purpose, version })
    }
}

/// The calling side of a handshake, before the listener has answered.
pub(super) struct Initiator<'a> {
    secret: &'a Secret,
    transcript: Transcript,
}

impl<'a> Initiator<'a> {
    pub(super) fn hello(credentials: &'a Credentials, purpose: Purpose, binding: Option<[u8; 32]>) -> (Self, Frame) {
        let hello = Hello {
            oldest_version: *VERSIONS.start(),
            newest_version: *VERSIONS.end(),
            cluster: credentials.cluster.clone(),
            purpose: purpose.name().into(),
            nonce: random_hex(),
        };
        let request = Frame::request(request::PEER_HELLO).with_header(&hello);
        (Self { secret: &credentials.secret, transcript: Transcript(hello, Challenge::default(), binding) }, request)
    }

    pub(super) fn prove(&mut self, challenge: Frame) -> Result<Frame, Refusal> {
        self.transcript.1 = challenge.into_success()?.header()?;
        Ok(Frame::request(request::PEER_PROOF).with_header(&self.transcript.prove("caller", self.secret)))
    }

    pub(super) fn finish(self, verdict: Frame) -> Result<(), Refusal> {
        self.transcript.check("listener", self.secret, &verdict.into_success()?)
    }
}

impl RemotingClient {
    /// Runs the handshake on this connection. Apache's servers answer it with "not supported".
    async fn authenticate(&self, credentials: &Credentials, purpose: Purpose) -> Result<(), ClientError> {
        let (mut caller, hello) = Initiator::hello(credentials, purpose, self.binding);
        let proof = caller.prove(self.call(hello).await?)?;
        Ok(caller.finish(self.call(proof).await?)?)
    }

    /// Connects to another server's client port, over TLS if that asks for it, and proves the secret if there is one.
    pub async fn connect_peer(
        address: impl ToSocketAddrs + fmt::Display + Clone,
        credentials: &Credentials,
        purpose: Purpose,
    ) -> Result<Self, ClientError> {
        Ok(Self::connect_peer_listening(address, credentials, purpose).await?.0)
    }

    /// Connects over TLS and proves the secret, to make requests with no more rights than `key` gives.
    pub async fn connect_relay(
        address: &str,
        credentials: &Credentials,
        key: Option<AccessKey>,
    ) -> Result<Self, ClientError> {
        let (client, _) = Self::dial(&Dialer { key, ..Dialer::to_peer(true) }, address).await?;
        client.authenticate(credentials, Purpose::Relay).await?;
        Ok(client)
    }

    /// Also yields the requests that the server sends.
    pub async fn connect_peer_listening(
        address: impl ToSocketAddrs + fmt::Display + Clone,
        credentials: &Credentials,
        purpose: Purpose,
    ) -> Result<(Self, mpsc::Receiver<Frame>), ClientError> {
        let mut uses_tls = false;
        loop {
            let mut connected = Self::dial(&Dialer::to_peer(uses_tls), address.clone()).await?;
            let outcome = connected.0.authenticate(credentials, purpose).await;
            connected.0.is_gantry = !outcome.as_ref().is_err_and(|error| error.code() == Some(response::NOT_SUPPORTED));
            let Err(error) = outcome else { return Ok(connected) };
            match error.code() {
                Some(response::USE_TLS) if !uses_tls => uses_tls = true,
                // Without a secret there is nothing to prove, and we get what any stranger would.
                Some(response::NOT_SUPPORTED | response::NO_PERMISSION) if credentials.secret.is_empty() => {
                    return Ok(connected);
                }
                _ => return Err(error),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SESSION: Option<[u8; 32]> = Some([1; 32]);

    fn gate() -> Gatekeeper {
        Gatekeeper { binding: SESSION, ..Gatekeeper::new(Some("orders".into()), Secret::new("s3cret\n")) }
    }

    /// Runs a handshake, and returns what the caller sent.
    fn meet(gate: &mut Gatekeeper, cluster: &str, secret: &str) -> Result<[Frame; 2], Refusal> {
        let credentials = Credentials { cluster: cluster.into(), secret: Secret::new(secret) };
        let (mut caller, hello) = Initiator::hello(&credentials, Purpose::Control, SESSION);
        let proof = caller.prove(gate.answer(&hello)?)?;
        caller.finish(gate.answer(&proof)?)?;
        Ok([hello, proof])
    }

    #[test]
    fn the_right_secret_is_admitted_without_being_sent() {
        let mut gate = gate();
        let sent = meet(&mut gate, "orders", "s3cret").unwrap();
        assert_eq!(gate.peer(), Some(&Peer { cluster: "orders".into(), purpose: Purpose::Control, version: 1 }));
        assert!(!format!("{sent:?}").contains("s3cret"));
    }

    #[test]
    fn another_secret_or_cluster_is_refused_by_name() {
        let mut gate = gate();
        assert!(meet(&mut gate, "orders", "guess").unwrap_err().remark.contains("different cluster secrets"));
        assert!(meet(&mut gate, "payments", "s3cret").unwrap_err().remark.contains("payments"));
        assert_eq!(gate.peer(), None);
    }

    #[test]
    fn a_recorded_handshake_is_no_good_a_second_time() {
        let [hello, proof] = meet(&mut gate(), "orders", "s3cret").unwrap();
        let mut gate = gate();
        gate.answer(&hello).unwrap();
        assert_eq!(gate.answer(&proof).unwrap_err().code, response::NO_PERMISSION);
    }

    #[test]
    fn a_listener_that_echoes_the_callers_proof_is_not_believed() {
        let credentials = Credentials { cluster: "orders".into(), secret: Secret::new("s3cret") };
        let (mut caller, hello) = Initiator::hello(&credentials, Purpose::Replication, SESSION);
        let proof = caller.prove(gate().answer(&hello).unwrap()).unwrap();
        assert!(caller.finish(Frame { code: response::SUCCESS, ..proof }).is_err());
    }

    #[test]
    fn a_proof_is_good_only_in_the_tls_session_that_it_was_made_for() {
        let credentials = Credentials { cluster: "orders".into(), secret: Secret::new("s3cret") };
        let passes = |callers| {
            let mut gate = gate();
            let (mut caller, hello) = Initiator::hello(&credentials, Purpose::Control, callers);
            let proof = caller.prove(gate.answer(&hello).unwrap()).unwrap();
            gate.answer(&proof).is_ok()
        };
        assert_eq!([SESSION, Some([2; 32]), None].map(passes), [true, false, false]);
    }

    #[test]
    fn nothing_is_proved_on_a_plain_connection() {
        let mut gate = Gatekeeper { binding: None, ..gate() };
        assert_eq!(meet(&mut gate, "orders", "s3cret").unwrap_err().code, response::USE_TLS);
        assert_eq!(gate.peer(), None);
    }

    #[test]
    fn an_empty_secret_excuses_no_flaw_of_the_connection() {
        for (secret, is_excused) in [("s3cret", true), ("", false)] {
            let mut gate = Gatekeeper { flaw: Some("no certificate"), secret: Secret::new(secret), ..gate() };
            assert!(gate.check_connection().is_err());
            meet(&mut gate, "orders", secret).unwrap();
            assert_eq!(gate.check_connection().is_ok(), is_excused);
        }
    }

    #[test]
    fn the_newest_common_version_is_chosen_if_there_is_one() {
        let offer = |oldest_version, newest_version| {
            let (cluster, purpose) = ("orders".into(), "control".into());
            gate().consider(&Hello { oldest_version, newest_version, cluster, purpose, nonce: String::new() })
        };
        assert_eq!(offer(1, 9).unwrap().version, 1);
        assert!(offer(2, 9).unwrap_err().remark.contains("none in common"));
    }
}
