//! Sets one server's wall clock, and leaves the machine's alone. Needs the `cc` that Rust links with.

use std::fs;
use std::process::Command;

use crate::{Scratch, Server};

pub struct WrongClock(Scratch);

impl WrongClock {
    /// Takes effect at the server's next start. It shows the right time until it is set.
    pub fn of(server: &mut Server) -> Self {
        let clock = Self(Scratch::new("clock"));
        let (source, library) = (clock.0.write("clock.c", include_str!("wrong_clock.c")), clock.0.join("clock.so"));
        let built = Command::new("cc").args(["-shared", "-fPIC", "-o"]).args([&library, &source]).status();
        assert!(built.expect("cannot run cc").success());
        clock.set_ahead(0);
        server.environment.extend([("LD_PRELOAD", library), ("WRONG_CLOCK", clock.0.join("seconds"))]);
        clock
    }

    /// Of the right time. A negative number sets it back.
    pub fn set_ahead(&self, seconds: i64) {
        fs::rename(self.0.write("next", &seconds.to_string()), self.0.join("seconds")).unwrap();
    }
}
