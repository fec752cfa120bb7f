//! A positive whole number that may be written with a unit, as in `10Mi`.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, de};

const EXPECTED: &str = "an amount: a whole number from 1, with k, M, G, T, Ki, Mi, Gi, Ti or nothing after it";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, schemars::JsonSchema)]
pub struct Amount(u64);

impl Amount {
    /// The texts that parse.
    pub const PATTERN: &str = "^[1-9][0-9]{0,18}([kMGT]|[KMGT]i)?$";

    /// `None` for 0. It stops at the largest number that JSON's and YAML's readers all take.
    pub fn new(number: u64) -> Option<Self> {
        (number > 0).then(|| Self(number.min(i64::MAX as u64)))
    }

    pub fn get(self) -> u64 {
        self.0
    }

    /// The lower of two limits, either of which may be absent.
    pub fn lower(one: Option<Self>, other: Option<Self>) -> Option<Self> {
        one.into_iter().chain(other).min()
    }
}

impl FromStr for Amount {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (digits, unit) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
        let decimal = ["", "k", "M", "G", "T"].iter().position(|it| *it == unit).map(|it| 1000_u64.pow(it as u32));
        let binary = ["", "Ki", "Mi", "Gi", "Ti"].iter().position(|it| *it == unit).map(|it| 1024_u64.pow(it as u32));
        let number = digits.parse::<u64>().ok().zip(decimal.or(binary));
        number.and_then(|(number, unit)| Self::new(number.saturating_mul(unit))).ok_or(format!("expected {EXPECTED}"))
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl<'de> Deserialize<'de> for Amount {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(NumberOrText)
    }
}

struct NumberOrText;

impl de::Visitor<'_> for NumberOrText {
    type Value = Amount;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(EXPECTED)
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Amount, E> {
        Amount::new(number).ok_or_else(|| E::invalid_value(de::Unexpected::Unsigned(number), &self))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Amount, E> {
        text.parse().map_err(|_| E::invalid_value(de::Unexpected::Str(text), &self))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_amount_is_positive_whole_and_may_have_a_unit() {
        let parse = |text: &str| text.parse().ok().map(Amount::get);
        assert_eq!(["1", "2k", "3Mi"].map(parse), [1, 2000, 3 << 20].map(Some));
        assert_eq!(parse("9999999999999999999Ti"), Some(i64::MAX as u64));
        assert_eq!(["", "0", "0Mi", "-1", "1.5Gi", "1MB", "Mi", " 1"].map(parse), [None; 8]);
    }
}
