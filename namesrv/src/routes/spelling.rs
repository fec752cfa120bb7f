//! Makes Go clients leave a silent connection to a lost master.
//!
//! Go keeps such a connection for 120 s, whatever times out on it. But it finds its connections by the text of their
//! addresses, and reads `:010911` as port 10911. So after each election it is given the group's address with another
//! number of zeros before the port, and connects again as soon as it refreshes its routes.

use std::time::Duration;

/// A client that connects before the group's address has moved reaches a frozen master again. So the spelling changes
/// once more, this long after the new master has registered.
const SETTLED_AFTER: Duration = Duration::from_secs(10);
/// The elections after which a spelling returns. It divides none of the jumps that an epoch can make.
const CYCLE: u64 = 6;

/// `age` is the time since the epoch began, or got its master.
pub fn respell(address: &str, epoch: u64, age: Duration) -> String {
    let Some((host, port)) = address.rsplit_once(':').filter(|_| epoch > 1) else { return address.to_owned() };
    let zeros = 1 + 2 * ((epoch - 2) % CYCLE) as usize + usize::from(age >= SETTLED_AFTER);
    format!("{host}:{}{port}", "0".repeat(zeros))
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;
    use std::net::SocketAddr;

    use super::*;

    #[test]
    fn six_elections_give_new_spellings_of_one_address() {
        for address in ["10.0.0.1:10911", "[fd00::1]:10911"] {
            assert_eq!(respell(address, 1, SETTLED_AFTER), address);
            let spellings = (1..=7).flat_map(|epoch| [Duration::ZERO, SETTLED_AFTER].map(|age| (epoch, age)));
            let spellings: HashSet<_> = spellings.map(|(epoch, age)| respell(address, epoch, age)).collect();
            assert_eq!(spellings.len(), 13);
            assert!(spellings.iter().all(|spelt| spelt.parse::<SocketAddr>() == address.parse()));
        }
    }
}
