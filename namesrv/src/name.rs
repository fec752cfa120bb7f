//! The rule for the names and addresses that brokers register.

use gantry_protocol::Refusal;

const MAX_NAME_BYTES: usize = 300;

/// These go into logs and into routes, which Go's client cuts apart at commas and quotes.
pub fn check_name(what: &str, name: &str) -> Result<(), Refusal> {
    if name.is_empty() || name.len() > MAX_NAME_BYTES || name.contains(|c: char| c.is_control() || ",\"".contains(c)) {
        let rule = format!("must have 1 to {MAX_NAME_BYTES} bytes, and no comma, quote or control character");
        return Err(Refusal::invalid(format!("{what} {rule}")));
    }
    Ok(())
}
