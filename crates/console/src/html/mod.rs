//! The parts that pages are made of. maud escapes every value, and nothing here turns that off.

pub mod chart;
pub mod form;
pub mod format;
pub mod layout;
pub mod list;
pub mod url;
pub mod widgets;
