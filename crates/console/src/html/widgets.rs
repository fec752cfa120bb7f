//! Cards, tables, badges and the other small parts of pages.

use gantry_admin::time::age_text;
use maud::{Markup, Render, html};

use super::format::{number, rate};
use super::url::Url;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tone {
    Plain,
    Good,
    Info,
    Warning,
    Bad,
}

impl Tone {
    pub fn class(self) -> &'static str {
        match self {
            Self::Plain => "plain",
            Self::Good => "good",
            Self::Info => "info",
            Self::Warning => "warning",
            Self::Bad => "bad",
        }
    }
}

pub fn badge(tone: Tone, text: &str) -> Markup {
    html! { span.badge.(tone.class()) { (text) } }
}

pub fn card(title: &str, content: Markup) -> Markup {
    card_with(title, html! {}, content)
}

/// `aside` goes opposite the title.
pub fn card_with(title: &str, aside: Markup, content: Markup) -> Markup {
    html! { section.card { header { h2 { (title) } (aside) } (content) } }
}

/// A row of headline figures.
pub fn figures(figures: &[(&str, Markup)]) -> Markup {
    html! { dl.figures { @for (label, value) in figures { div { dt { (label) } dd { (value) } } } } }
}

/// Names and their values, one pair a line.
pub fn facts<'a>(facts: impl IntoIterator<Item = (&'a str, Markup)>) -> Markup {
    html! { dl.facts { @for (label, value) in facts { dt { (label) } dd { (value) } } } }
}

/// Says that there is nothing, and what would change that.
pub fn empty(title: &str, advice: impl Render) -> Markup {
    html! { div.empty { p.title { (title) } p { (advice) } } }
}

pub fn dash() -> Markup {
    html! { span.muted { "–" } }
}

pub fn or_dash(value: Option<impl Render>) -> Markup {
    value.map_or_else(dash, |value| value.render())
}

/// A zero recedes, so that the other figures stand out.
pub fn count(value: u64) -> Markup {
    html! { span.muted[value == 0] { (number(value)) } }
}

/// A count that leads to what it counts, and asks for attention unless it is zero.
pub fn count_link(value: u64, tone: Tone, url: Url) -> Markup {
    html! { @if value == 0 { (count(0)) } @else { a.alert.(tone.class()) href=(url) { (number(value)) } } }
}

pub fn per_second(value: f64) -> Markup {
    html! { span.muted[value <= 0.0] { (rate(value)) } }
}

pub fn age(since: Option<i64>) -> Markup {
    or_dash(since.map(|since| age_text(Some(since))))
}

pub fn link(url: Url, text: &str) -> Markup {
    html! { a href=(url) { (text) } }
}

pub fn button_link(url: Url, text: &str) -> Markup {
    html! { a.button href=(url) { (text) } }
}

pub fn topic_link(name: &str) -> Markup {
    link(Url::topic(name), name)
}

pub fn group_link(name: &str) -> Markup {
    link(Url::group(name), name)
}

/// The first few of a list, and how many more there are.
pub fn some_of<'a>(names: impl ExactSizeIterator<Item = &'a String>, show: fn(&str) -> Markup) -> Markup {
    const SHOWN: usize = 3;
    let total = names.len();
    html! {
        @if total == 0 { (dash()) }
        @for (index, name) in names.take(SHOWN).enumerate() { @if index > 0 { ", " } (show(name)) }
        @if total > SHOWN { span.muted { " and " (number((total - SHOWN) as u64)) " more" } }
    }
}

/// A table's column, with how to draw its cell for a row.
pub struct Column<'a, T> {
    title: Markup,
    class: String,
    /// `ascending` or `descending`, if the rows are in this column's order.
    order: Option<&'static str>,
    cell: Box<dyn Fn(&T) -> Markup + 'a>,
}

pub fn column<'a, T, R: Render>(title: &str, cell: impl Fn(&T) -> R + 'a) -> Column<'a, T> {
    Column { title: title.render(), class: String::new(), order: None, cell: Box::new(move |row| cell(row).render()) }
}

impl<T> Column<'_, T> {
    pub fn class(self, class: &str) -> Self {
        Self { class: format!("{} {class}", self.class).trim().into(), ..self }
    }

    pub fn numeric(self) -> Self {
        self.class("numeric")
    }

    /// Left out on a narrow screen.
    pub fn minor(self) -> Self {
        self.class("minor")
    }

    /// Makes the title a link that sorts by this column.
    pub fn sorted_at(self, url: Url, order: Option<&'static str>) -> Self {
        Self { title: html! { a href=(url) { (self.title) } }, order, ..self }
    }
}

/// Shows `if_empty` in place of a table without rows.
pub fn table<T>(rows: &[T], columns: &[Column<'_, T>], if_empty: Markup) -> Markup {
    if rows.is_empty() {
        return if_empty;
    }
    let class = |column: &Column<'_, T>| Some(column.class.clone()).filter(|class| !class.is_empty());
    html! {
        div.scroll {
            table {
                thead {
                    tr { @for it in columns { th scope="col" class=[class(it)] aria-sort=[it.order] { (it.title) } } }
                }
                tbody { @for row in rows { tr { @for it in columns { td class=[class(it)] { ((it.cell)(row)) } } } } }
            }
        }
    }
}

/// The line below a list.
pub fn pager(summary: &str, links: [(&str, Option<Url>); 2]) -> Markup {
    html! {
        nav.pager aria-label="Pages" {
            span.muted { (summary) }
            @if links.iter().any(|(_, url)| url.is_some()) {
                @for (text, url) in links {
                    @if let Some(url) = url { (button_link(url, text)) } @else { span.button.disabled { (text) } }
                }
            }
        }
    }
}

pub fn declared_badge(resource: Option<&str>) -> Markup {
    html! { @if let Some(resource) = resource { span.badge.info title=(resource) { "declared" } } }
}

/// Stands in for the buttons that would change a topic or a consumer group.
pub fn declared_banner(resource: Option<&str>) -> Markup {
    html! {
        @if let Some(resource) = resource {
            p.banner.info {
                "Declared by " b { (resource) } ". Its settings are read-only here, so change that resource."
            }
        }
    }
}

/// One producer's ids differ only towards their end.
pub fn short_id(id: &str) -> Markup {
    let cut = id.char_indices().rev().nth(19).map_or(0, |(index, _)| index);
    html! { code title=(id) { @if cut > 0 { "…" } (id[cut..]) } }
}

pub fn queue_name(broker: &str, queue_id: u32) -> String {
    format!("{broker}\u{a0}/\u{a0}{queue_id}")
}
