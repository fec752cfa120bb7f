//! The console in Chromium, against `gantry up` with Apache's Java client.

mod chromium;
mod daily_work;
mod signing_in;

use gantry_harness::Gantry;

const GANTRY: Gantry = Gantry(env!("CARGO_BIN_EXE_gantry"));
