//! Finds out whose a request is, from its connection's TLS and its signature. The engine then checks the rights.

use std::sync::Arc;

use gantry_access::{User, Users};
use gantry_engine::session::Principal;
use gantry_engine::stats::RefusalCause;
use gantry_engine::users::UserFile;
use gantry_protocol::code::{request, response};
use gantry_protocol::peer::{Gatekeeper, Purpose};
use gantry_protocol::{AccessKey, Frame, Refusal};

/// One connection's.
pub struct Authentication {
    pub gatekeeper: Gatekeeper,
    users: Option<Arc<Users>>,
    /// Everybody who has signed a request on it.
    signers: Vec<(Arc<User>, AccessKey)>,
}

impl Authentication {
    pub fn new(gatekeeper: Gatekeeper, file: &UserFile) -> Self {
        Self { gatekeeper, users: file.current(), signers: Vec::new() }
    }

    /// Neither the refusal nor its delay tells whether a name exists.
    pub fn check(&mut self, frame: &Frame) -> Result<Principal, (Refusal, RefusalCause)> {
        self.gatekeeper.check_connection().map_err(|refusal| (refusal, RefusalCause::Insecure))?;
        let Some(users) = &self.users else { return Ok(Principal::Unrestricted) };
        // Another broker group's master passes on a topic that a send has created there.
        let is_sibling = self.gatekeeper.trusted_peer().is_some_and(|peer| peer.purpose == Purpose::Management);
        if is_sibling && frame.code == request::PUT_TOPIC {
            return Ok(Principal::Unrestricted);
        }
        let refuse = |remark: String| (Refusal::new(response::NO_PERMISSION, remark), RefusalCause::Unauthenticated);
        let name = AccessKey::claimed_by(frame)
            .ok_or_else(|| refuse("this broker needs an AccessKey and a signature".into()))?;
        let signer = match self.signers.iter().find(|(user, _)| **user.name() == *name) {
            Some((user, key)) => key.has_signed(frame).then(|| user.clone()),
            None => {
                let user = users.get(name);
                let key = AccessKey::new(name, user.map_or("", |user| user.secret_key()));
                let is_signed = key.has_signed(frame);
                user.filter(|_| is_signed).cloned().inspect(|user| self.signers.push((user.clone(), key)))
            }
        };
        signer
            .map(Principal::User)
            .ok_or_else(|| refuse(format!("user {name:.255?} is unknown, or has another secret key")))
    }

    /// Takes up the latest users. False if a key that was used here is no longer good.
    pub fn renew(&mut self, file: &UserFile) -> bool {
        self.users = file.current();
        let Some(users) = &self.users else { return true };
        let before = self.signers.len();
        self.signers.retain_mut(|(user, _)| users.successor(user).map(|successor| *user = successor.clone()).is_some());
        self.signers.len() == before
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_known_name_with_its_own_key_is_authenticated_however_often_it_has_been() {
        let file = gantry_access::AclFile::parse("accounts: [{accessKey: shop, secretKey: hunter22}]").unwrap().0;
        let (gatekeeper, users) = (Gatekeeper::new(None, Default::default()), Some(Users::of(&file).unwrap().into()));
        let mut authentication = Authentication { gatekeeper, users, signers: Vec::new() };
        let mut outcome = |name, secret| {
            let mut request = Frame::request(request::SEND);
            AccessKey::new(name, secret).sign(&mut request);
            let principal = authentication.check(&request).map_err(|(_, cause)| cause)?;
            Ok(matches!(principal, Principal::User(user) if **user.name() == *"shop"))
        };
        for _ in 0..2 {
            for (name, secret) in [("shop", "hunter23"), ("other", "hunter22"), ("other", ""), ("", "")] {
                assert_eq!(outcome(name, secret), Err(RefusalCause::Unauthenticated));
            }
            assert_eq!(outcome("shop", "hunter22"), Ok(true));
        }
    }
}
