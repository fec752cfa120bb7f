//! The two kinds of offset, as types that cannot be mistaken for each other or for a size.

use std::fmt;
use std::num::ParseIntError;
use std::ops::{Add, AddAssign, Rem, Sub};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

macro_rules! offset {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        ///
        /// The distance between two is a plain number, which can be added to one. It is serialized as a number too.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub u64);

        impl $name {
            pub const ZERO: Self = Self(0);
            /// As a limit, it leaves nothing out.
            pub const MAX: Self = Self(u64::MAX);

            /// How far it lies past `earlier`, or 0 if it does not.
            #[inline]
            pub const fn since(self, earlier: Self) -> u64 {
                self.0.saturating_sub(earlier.0)
            }

            /// How far it lies past `earlier`, unless it lies before that.
            #[inline]
            pub const fn checked_since(self, earlier: Self) -> Option<u64> {
                self.0.checked_sub(earlier.0)
            }

            #[inline]
            pub const fn saturating_add(self, distance: u64) -> Self {
                Self(self.0.saturating_add(distance))
            }

            #[inline]
            pub const fn saturating_sub(self, distance: u64) -> Self {
                Self(self.0.saturating_sub(distance))
            }

            /// The start of its file, if each file spans `step`.
            #[inline]
            pub const fn align_down(self, step: u64) -> Self {
                Self(self.0 - self.0 % step)
            }

            /// The first start of a file at or after it, if each file spans `step`.
            #[inline]
            pub const fn align_up(self, step: u64) -> Self {
                Self(self.0.next_multiple_of(step))
            }

            /// This offset and those after it, `step` apart, that lie below `end`.
            pub fn steps_to(self, end: Self, step: u64) -> impl Iterator<Item = Self> {
                (self.0..end.0).step_by(step as usize).map(Self)
            }
        }

        impl Add<u64> for $name {
            type Output = Self;

            #[inline]
            fn add(self, distance: u64) -> Self {
                Self(self.0 + distance)
            }
        }

        impl AddAssign<u64> for $name {
            #[inline]
            fn add_assign(&mut self, distance: u64) {
                self.0 += distance;
            }
        }

        impl Sub<u64> for $name {
            type Output = Self;

            #[inline]
            fn sub(self, distance: u64) -> Self {
                Self(self.0 - distance)
            }
        }

        impl Sub for $name {
            type Output = u64;

            #[inline]
            fn sub(self, earlier: Self) -> u64 {
                self.0 - earlier.0
            }
        }

        /// Its place within its file, if each file spans `step`.
        impl Rem<u64> for $name {
            type Output = u64;

            #[inline]
            fn rem(self, step: u64) -> u64 {
                self.0 % step
            }
        }

        impl FromStr for $name {
            type Err = ParseIntError;

            fn from_str(text: &str) -> Result<Self, ParseIntError> {
                text.parse().map(Self)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(formatter)
            }
        }
    };
}

offset! {
    /// A place in the commit log, counted in bytes.
    LogOffset
}

offset! {
    /// A place in a queue, counted in messages.
    QueueOffset
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_offset_is_a_plain_number_in_json_and_in_text() {
        assert_eq!(serde_json::to_string(&(LogOffset(7), QueueOffset(8))).unwrap(), "[7,8]");
        assert_eq!(crate::fastjson::from_slice::<QueueOffset>(br#""9""#).unwrap(), QueueOffset(9));
        assert_eq!(format!("{:04}", LogOffset(12)), "0012");
    }
}
