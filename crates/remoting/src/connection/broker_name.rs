//! Tells a request that was meant for another broker group. A dead group's address can come to lead here.

use std::time::{Duration, Instant};

use gantry_protocol::code::{request, response};
use gantry_protocol::{Frame, Language, Refusal};

use crate::request::is_send;

/// How long a connection may name only other groups before it is closed, so that its client dials again.
const TIMEOUT: Duration = Duration::from_secs(1);

/// One connection's.
#[derive(Default)]
pub struct BrokerNameCheck {
    /// A request has named this group, so the client knows whom it has reached.
    is_known: bool,
    astray_since: Option<Instant>,
}

impl BrokerNameCheck {
    /// A member that relays has made this check already.
    pub fn trust(&mut self) {
        self.is_known = true;
    }

    pub fn check(&mut self, frame: &Frame, own: &str, now: Instant) -> Result<(), Refusal> {
        // Java repeats a failed asynchronous send at another group with its header unchanged, and retries no refusal.
        if self.is_known && frame.language == Language::JAVA && is_send(frame.code) {
            return Ok(());
        }
        let is_short = matches!(frame.code, request::SEND_V2 | request::SEND_BATCH | request::REPLY_V2);
        let short = if is_short { frame.fields.get("n") } else { None };
        match short.or_else(|| frame.fields.get("bname")) {
            None | Some("") => Ok(()),
            Some(name) if name == own => {
                self.is_known = true;
                Ok(())
            }
            Some(name) => {
                self.astray_since.get_or_insert(now);
                Err(Refusal::new(
                    response::SERVICE_NOT_AVAILABLE,
                    format!("the request is for {name:.127}, and this broker is of {own}"),
                ))
            }
        }
    }

    pub fn has_strayed(&self, now: Instant) -> bool {
        !self.is_known && self.astray_since.is_some_and(|since| now >= since + TIMEOUT)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn java_may_repeat_a_send_here_only_on_a_connection_that_it_made_for_this_group() {
        let (mut broker_name, now) = (BrokerNameCheck::default(), Instant::now());
        let named = |code, key, name| {
            let mut frame = Frame { language: Language::JAVA, ..Frame::request(code) };
            frame.fields.push(key, name);
            frame
        };
        assert!(broker_name.check(&named(request::SEND_V2, "n", "b"), "a", now).is_err());
        assert!(!broker_name.has_strayed(now) && broker_name.has_strayed(now + TIMEOUT));
        assert!(broker_name.check(&named(request::SEND_V2, "n", "a"), "a", now).is_ok());
        assert!(broker_name.check(&named(request::SEND_V2, "n", "b"), "a", now).is_ok());
        assert!(broker_name.check(&named(request::PULL, "bname", "b"), "a", now).is_err());
        assert!(!broker_name.has_strayed(now + TIMEOUT));
    }
}
