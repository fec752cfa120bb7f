//! Decides whose requests the proxy passes on. It lends a key, and anybody on this machine can reach its port.
//!
//! The printed link holds a token, which a cookie then carries. Other sites must not use that cookie either.

use axum::http::header::{ACCEPT, COOKIE, HOST, ORIGIN};
use axum::http::{HeaderName, Request};
use gantry_protocol::peer::Secret;
use parking_lot::Mutex;

const PARAMETER: &str = "token=";

pub struct Guard {
    port: u16,
    /// `None` if the proxy lends nothing.
    token: Option<String>,
    /// Good for one use, since other users can see the arguments with which a browser is started.
    launch_token: Mutex<Option<String>>,
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Pass,
    /// The link was used. A browser is sent on to `target`, which lacks the token, and a script gets its answer.
    Admit {
        cookie: String,
        target: String,
        is_browser: bool,
    },
    Refuse(&'static str),
}

impl Guard {
    pub fn new(port: u16, needs_token: bool) -> Self {
        let token = || needs_token.then(Secret::generate_text);
        Self { port, token: token(), launch_token: token().into() }
    }

    /// The one to print, and the one to start a browser with.
    pub fn links(&self) -> (String, String) {
        let link = |token: &Option<String>| {
            let query = token.as_ref().map(|token| format!("?{PARAMETER}{token}")).unwrap_or_default();
            format!("http://127.0.0.1:{}/{query}", self.port)
        };
        (link(&self.token), link(&self.launch_token.lock()))
    }

    pub fn judge<B>(&self, request: &Request<B>) -> Verdict {
        let header = |name: HeaderName| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
        let host = header(HOST).unwrap_or_default();
        if !matches!(host.split(':').next(), Some("127.0.0.1" | "localhost")) {
            return Verdict::Refuse("This console answers only as 127.0.0.1 or localhost.");
        }
        if !request.method().is_safe() && header(ORIGIN).is_some_and(|it| it.strip_prefix("http://") != Some(host)) {
            return Verdict::Refuse("This request comes from another site.");
        }
        let Some(token) = &self.token else { return Verdict::Pass };
        // Cookies do not tell ports apart, and several consoles may be open.
        let cookie = format!("gantry-forward-{}={token}", self.port);

        let parameters = request.uri().query().unwrap_or_default().split('&').filter(|it| !it.is_empty());
        let (given, others): (Vec<_>, Vec<_>) = parameters.partition(|it| it.starts_with(PARAMETER));
        let is_good = |given: &str| {
            is_same(given, token) || self.launch_token.lock().take_if(|once| is_same(given, once)).is_some()
        };
        if given.first().is_some_and(|given| is_good(&given[PARAMETER.len()..])) {
            // More slashes would make it another host's address.
            let (path, mark) =
                (request.uri().path().trim_start_matches(['/', '\\']), ["?", ""][others.is_empty() as usize]);
            return Verdict::Admit {
                cookie: format!("{cookie}; Path=/; HttpOnly; SameSite=Lax"),
                target: format!("/{path}{mark}{}", others.join("&")),
                is_browser: request.method().is_safe() && header(ACCEPT).is_some_and(|it| it.contains("text/html")),
            };
        }
        let sent = request.headers().get_all(COOKIE).into_iter().filter_map(|value| value.to_str().ok());
        match sent.flat_map(|line| line.split(';')).any(|sent| is_same(sent.trim(), &cookie)) {
            true => Verdict::Pass,
            false => Verdict::Refuse("Open the link that `kubectl gantry console` has printed, with its token."),
        }
    }
}

/// It takes as long wherever the two differ.
fn is_same(one: &str, other: &str) -> bool {
    one.len() == other.len() && one.bytes().zip(other.bytes()).fold(0, |differs, (a, b)| differs | (a ^ b)) == 0
}

#[cfg(test)]
mod tests {
    use super::*;

    fn judge(guard: &Guard, method: &str, target: &str, headers: &[(&str, &str)]) -> Verdict {
        let mut request = Request::builder().method(method).uri(target).header(HOST, "127.0.0.1:80").body(()).unwrap();
        for (name, value) in headers {
            request.headers_mut().insert(name.parse::<HeaderName>().unwrap(), value.parse().unwrap());
        }
        guard.judge(&request)
    }

    #[test]
    fn only_the_link_gives_the_cookie_and_only_this_site_may_use_it() {
        let guard = Guard::new(80, true);
        let [printed, once] = <[_; 2]>::from(guard.links()).map(|link| link.rsplit('?').next().unwrap().to_owned());
        let Verdict::Admit { cookie, target, is_browser: true } =
            judge(&guard, "GET", &format!("//topics?q=a&{printed}"), &[("accept", "text/html")])
        else {
            panic!("the link is not taken")
        };
        assert_eq!(target, "/topics?q=a");
        let is_refused = |method, target: &str, headers: &[(&str, &str)]| {
            matches!(judge(&guard, method, target, headers), Verdict::Refuse(_))
        };
        assert_eq!([(); 2].map(|()| is_refused("GET", &format!("/?{once}"), &[])), [false, true]);
        assert!(is_refused("GET", "/", &[]) && is_refused("GET", "/?token=", &[]));

        let cookie = ("cookie", &*format!("other=1; {}", cookie.split(';').next().unwrap()));
        assert!(!is_refused("POST", "/", &[cookie, ("origin", "http://127.0.0.1:80")]));
        assert!(is_refused("POST", "/", &[cookie, ("origin", "http://127.0.0.1:81")]));
        assert!(is_refused("GET", "/", &[cookie, ("host", "rebound.example:80")]));
        assert_eq!(judge(&Guard::new(80, false), "GET", "/", &[]), Verdict::Pass);
    }
}
