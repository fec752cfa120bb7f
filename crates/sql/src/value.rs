//! Values, and how two of different types compare.

use std::cmp::Ordering;

/// A property was compared with something it cannot be converted to. This fails the whole selector.
#[derive(Debug, PartialEq, Eq)]
pub struct Mismatch;

/// A numeric constant. Its type decides how a property is read, as on Apache's broker: against
/// `10`, a property must be a 32-bit integer, so `10.5` needs `10.0` to be compared at all.
#[derive(Debug, Clone, Copy)]
pub enum Number {
    Int(i32),
    Long(i64),
    Float(f64),
}

impl Number {
    pub fn negated(self) -> Self {
        match self {
            Self::Int(n) => Self::Int(n.wrapping_neg()),
            Self::Long(n) => Self::Long(n.wrapping_neg()),
            Self::Float(n) => Self::Float(-n),
        }
    }

    pub fn compare(self, other: Self) -> Ordering {
        match (self.whole(), other.whole()) {
            (Some(left), Some(right)) => left.cmp(&right),
            _ => self.float().total_cmp(&other.float()),
        }
    }

    fn whole(self) -> Option<i64> {
        match self {
            Self::Int(n) => Some(n.into()),
            Self::Long(n) => Some(n),
            Self::Float(_) => None,
        }
    }

    fn float(self) -> f64 {
        match self {
            Self::Int(n) => n.into(),
            Self::Long(n) => n as f64,
            Self::Float(n) => n,
        }
    }

    /// Reads `text` as a number of the same type.
    fn read_alike(self, text: &str) -> Result<Self, Mismatch> {
        match self {
            Self::Int(_) => text.parse().map(Self::Int).map_err(|_| Mismatch),
            Self::Long(_) => text.parse().map(Self::Long).map_err(|_| Mismatch),
            Self::Float(_) => read_float(text),
        }
    }
}

/// Reads a decimal number as Java's producers may write it.
fn read_float(text: &str) -> Result<Number, Mismatch> {
    let text = text.trim_matches(|c| c <= ' ');
    let number = match text.strip_prefix(['+', '-']).unwrap_or(text) {
        "NaN" => Ok(f64::NAN),
        "Infinity" => text.parse(),
        digits if digits.starts_with(|c: char| c.is_ascii_digit() || c == '.') => {
            text.strip_suffix(['d', 'D', 'f', 'F']).unwrap_or(text).parse()
        }
        _ => return Err(Mismatch),
    };
    number.map(Number::Float).map_err(|_| Mismatch)
}

/// A value that is not null.
#[derive(Debug, Clone, Copy)]
pub enum Value<'a> {
    Truth(bool),
    Number(Number),
    Text(&'a str),
}

impl Value<'_> {
    pub fn equals(self, other: Self) -> Result<bool, Mismatch> {
        match (self, other) {
            (Self::Text(left), Self::Text(right)) => Ok(left == right),
            (Self::Truth(left), Self::Truth(right)) => Ok(left == right),
            (Self::Text(text), Self::Truth(truth)) => Ok(text.eq_ignore_ascii_case("true") == truth),
            (Self::Truth(_), Self::Number(_)) | (Self::Number(_), Self::Truth(_)) => Ok(false),
            _ => self.order(other).map(Ordering::is_eq),
        }
    }

    /// Orders two values as numbers.
    pub fn order(self, other: Self) -> Result<Ordering, Mismatch> {
        let (left, right) = match (self, other) {
            (Self::Number(left), Self::Number(right)) => (left, right),
            (Self::Text(left), Self::Number(right)) => (right.read_alike(left)?, right),
            (Self::Number(left), Self::Text(right)) => (left, left.read_alike(right)?),
            (Self::Text(left), Self::Text(right)) => (read_float(left)?, read_float(right)?),
            (Self::Truth(_), _) | (_, Self::Truth(_)) => return Err(Mismatch),
        };
        Ok(left.compare(right))
    }
}
