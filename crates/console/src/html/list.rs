//! Long lists, which are searched, sorted and cut into pages on the server.

use maud::{Markup, html};
use schemars::JsonSchema;
use serde::Serialize;

use super::format::number;
use super::url::Url;
use super::widgets::{Column, pager};
use crate::failure::{Failure, Result};
use crate::visit::Visit;

const DEFAULT_LIMIT: usize = 100;
const MAX_LIMIT: usize = 10_000;

/// One page of a list.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "{T}List")]
pub struct Paged<T> {
    pub items: Vec<T>,
    /// How many match, on all pages.
    pub total: usize,
    /// The first is 1.
    pub page: usize,
    pub limit: usize,
}

/// `default` if it is absent.
pub fn limit(asked: Option<usize>, default: usize, most: usize) -> Result<usize> {
    let limit = asked.unwrap_or(default);
    if (1..=most).contains(&limit) { Ok(limit) } else { Err(Failure::invalid(format!("limit: choose 1 to {most}"))) }
}

impl<T> Paged<T> {
    pub fn cut(all: Vec<T>, page: Option<usize>, asked_limit: Option<usize>) -> Result<Self> {
        let (total, page) = (all.len(), page.unwrap_or(1).max(1));
        let limit = limit(asked_limit, DEFAULT_LIMIT, MAX_LIMIT)?;
        Ok(Self {
            items: all.into_iter().skip((page - 1).saturating_mul(limit)).take(limit).collect(),
            total,
            page,
            limit,
        })
    }

    pub fn pager(&self, visit: &Visit) -> Markup {
        let to = |page: usize| Url::current(visit, &["page"]).and("page", page);
        let skipped = (self.page - 1).saturating_mul(self.limit).min(self.total);
        let last = skipped + self.items.len();
        let [from, until, total] = [(skipped + 1).min(last), last, self.total].map(|it| number(it as u64));
        let before = (self.page > 1).then(|| to((self.page - 1).min(self.total.div_ceil(self.limit))));
        let after = (last < self.total).then(|| to(self.page + 1));
        html! {
            @if self.total > 0 {
                (pager(&format!("{from}–{until} of {total}"), [("Previous", before), ("Next", after)]))
            }
        }
    }
}

/// Whether `name` has every word of `search`, in any case.
pub fn matcher(search: Option<&str>) -> impl Fn(&str) -> bool + use<> {
    let words = Vec::from_iter(search.unwrap_or_default().split_whitespace().map(str::to_lowercase));
    move |name| {
        words.is_empty() || {
            let name = name.to_lowercase();
            words.iter().all(|word| name.contains(word))
        }
    }
}

/// Lists are sorted by lag unless the query says otherwise: names upwards, and figures downwards.
pub fn sortable<'a, T>(visit: &Visit, key: &str, column: Column<'a, T>) -> Column<'a, T> {
    let direction = if key == "name" { "ascending" } else { "descending" };
    let order = (visit.fields.get("sort").unwrap_or("lag") == key).then_some(direction);
    column.sorted_at(Url::current(visit, &["sort", "page"]).and("sort", key), order)
}

/// The search box above a list, with further controls.
pub fn search_bar(visit: &Visit, what: &str, controls: Markup) -> Markup {
    html! {
        form.toolbar role="search" {
            input.grow type="search" name="search" value=[visit.fields.get("search")] placeholder={ "Search " (what) }
                aria-label={ "Search " (what) } accesskey="/";
            @if let Some(sort) = visit.fields.get("sort") { input type="hidden" name="sort" value=(sort); }
            (controls)
            button.button { "Search" }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_past_the_end_is_empty() {
        let items = |page| Paged::cut(vec![1, 2, 3], Some(page), Some(2)).unwrap().items;
        assert_eq!([0, 1, 2, usize::MAX].map(items), [vec![1, 2], vec![1, 2], vec![3], vec![]]);
        assert!(Paged::cut(vec![1], None, Some(0)).is_err());
    }

    #[test]
    fn a_search_wants_every_word() {
        assert_eq!(["Shop-Orders", "shop", "orders"].map(matcher(Some(" ORDER shop"))), [true, false, false]);
    }
}
