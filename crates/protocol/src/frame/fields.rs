//! A header's named values, kept in one buffer so that a frame costs few allocations.

use std::fmt::{self, Display, Write};
use std::ops::Range;

/// The `extFields` of a frame, in the order in which they arrived.
#[derive(Clone, Default)]
pub struct Fields {
    text: String,
    /// Where each key begins and ends in `text`, and then its value. No frame comes near 4 GiB.
    spans: Vec<[u32; 4]>,
}

impl Fields {
    pub(crate) fn with_capacity(bytes: usize) -> Self {
        Self { text: String::with_capacity(bytes), spans: Vec::with_capacity(16) }
    }

    /// No fields yet, but a copy of `text` in which to [mark](Self::mark) them.
    #[inline]
    pub(super) fn over(text: &str) -> Self {
        let mut fields = Self::with_capacity(text.len() * 3 / 2);
        fields.text.push_str(text);
        fields
    }

    #[inline]
    pub(super) fn mark(&mut self, key: Range<usize>, value: Range<usize>) {
        self.spans.push([key.start as u32, key.end as u32, value.start as u32, value.end as u32]);
    }

    /// Lets `write` add to the text, and returns where that is.
    pub(super) fn extend(&mut self, write: impl FnOnce(&mut String) -> Option<()>) -> Option<Range<usize>> {
        let start = self.text.len();
        write(&mut self.text).map(|()| start..self.text.len())
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        let is_it = |[start, end, ..]: &&[u32; 4]| {
            self.text.as_bytes().get(*start as usize..*end as usize) == Some(key.as_bytes())
        };
        self.spans.iter().find(is_it).map(|&[.., start, end]| self.part(start, end))
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> + Clone {
        self.spans.iter().map(|&[key, key_end, value, end]| (self.part(key, key_end), self.part(value, end)))
    }

    /// As [`Self::iter`], for a reader that compares keys byte by byte and skips some values.
    #[inline]
    pub(crate) fn scan<'a>(&'a self) -> impl Iterator<Item = (&'a [u8], impl Fn() -> &'a str)> {
        self.spans.iter().map(move |&[key, key_end, value, end]| {
            (&self.text.as_bytes()[key as usize..key_end as usize], move || self.part(value, end))
        })
    }

    #[inline]
    fn part(&self, start: u32, end: u32) -> &str {
        &self.text[start as usize..end as usize]
    }

    pub fn push(&mut self, key: &str, value: impl Display) {
        let key = self.append(key);
        // Writing to a `String` cannot fail.
        let _ = write!(self.text, "{value}");
        self.mark(key.clone(), key.end..self.text.len());
    }

    pub(crate) fn push_str(&mut self, key: &str, value: &str) {
        let (key, value) = (self.append(key), self.append(value));
        self.mark(key, value);
    }

    fn append(&mut self, text: &str) -> Range<usize> {
        self.text.push_str(text);
        self.text.len() - text.len()..self.text.len()
    }
}

impl PartialEq for Fields {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl Eq for Fields {}

impl fmt::Debug for Fields {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_map().entries(self.iter()).finish()
    }
}
