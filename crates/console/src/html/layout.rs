//! What surrounds every page: the navigation, the heading, and the banners.

use maud::{DOCTYPE, Markup, html};
use serde::de::IgnoredAny;

use super::format::sentence;
use super::url::Url;
use super::widgets::{button_link, link};
use crate::failure::Failure;
use crate::http::assets::{ICON_URL, STYLE_URL};
use crate::http::call::Call;
use crate::http::cookies::Cookie;
use crate::visit::Visit;

const REFRESH_SECONDS: u32 = 10;

/// An entry of the navigation.
#[derive(Clone, Copy, PartialEq)]
pub struct Section {
    title: &'static str,
    path: &'static str,
    /// An SVG path, on a square of 24.
    icon: &'static str,
}

impl Section {
    pub const OVERVIEW: Self = Self::new("Overview", "", "M3 12h4l3-8 4 16 3-8h4");
    pub const BROKERS: Self = Self::new("Brokers", "brokers", "M4 4h16v6H4zM4 14h16v6H4zM8 7h.1M8 17h.1");
    pub const TOPICS: Self = Self::new("Topics", "topics", "M12 3l9 5-9 5-9-5zM3 12l9 5 9-5M3 16l9 5 9-5");
    pub const GROUPS: Self =
        Self::new("Consumer groups", "groups", "M3 12h7M10 6v12M10 6h6M10 18h6M16 4h5v4h-5zM16 16h5v4h-5z");
    pub const MESSAGES: Self =
        Self::new("Find a message", "messages", "M4 10.5a6.5 6.5 0 1 0 13 0 6.5 6.5 0 1 0-13 0M15.5 15.5L21 21");
    pub const DEAD_LETTERS: Self =
        Self::new("Dead letters", "dead-letters", "M13 19H3V5h18v8M3 6l9 7 9-7M17 17l4 4M21 17l-4 4");
    pub const WAITING: Self = Self::new("Waiting", "waiting", "M3 12a9 9 0 1 0 18 0 9 9 0 1 0-18 0M12 7v5l3 3");
    pub const CLIENTS: Self = Self::new("Clients", "clients", "M9 3v5M15 3v5M6 8h12v4a6 6 0 0 1-12 0zM12 18v3");
    pub const USERS: Self = Self::new("Users", "users", "M8 8a4 4 0 1 0 8 0 4 4 0 1 0-8 0M4 21a8 6 0 0 1 16 0");
    pub const ARCHIVE: Self = Self::new("Archive", "archive", "M3 4h18v5H3zM5 9v11h14V9M10 13h4");
    const ALL: [Self; 10] = [
        Self::OVERVIEW,
        Self::BROKERS,
        Self::TOPICS,
        Self::GROUPS,
        Self::MESSAGES,
        Self::DEAD_LETTERS,
        Self::WAITING,
        Self::CLIENTS,
        Self::USERS,
        Self::ARCHIVE,
    ];

    const fn new(title: &'static str, path: &'static str, icon: &'static str) -> Self {
        Self { title, path, icon }
    }

    pub fn url(self) -> Url {
        Url::new([self.path])
    }

    /// The section's own page.
    pub fn page(self, content: Markup) -> Page {
        Page { section: Some(self), ..Page::new(self.title, content) }
    }

    /// A page below the section's own.
    pub fn subpage(self, title: &str, content: Markup) -> Page {
        Page { section: Some(self), ..Page::new(title, content) }.under(self.title, self.url())
    }
}

pub struct Page {
    section: Option<Section>,
    title: String,
    parents: Vec<(String, Url)>,
    badges: Markup,
    buttons: Markup,
    content: Markup,
    /// It has no field that reloading would empty.
    can_refresh: bool,
}

impl Page {
    fn new(title: &str, content: Markup) -> Self {
        let (badges, buttons) = (html! {}, html! {});
        Self { section: None, title: title.into(), parents: Vec::new(), badges, buttons, content, can_refresh: false }
    }

    pub fn under(mut self, title: &str, url: Url) -> Self {
        self.parents.push((title.into(), url));
        self
    }

    pub fn badges(self, badges: Markup) -> Self {
        Self { badges, ..self }
    }

    pub fn buttons(self, buttons: Markup) -> Self {
        Self { buttons, ..self }
    }

    pub fn refreshable(self) -> Self {
        Self { can_refresh: true, ..self }
    }

    /// The same form, after it was refused.
    pub fn after(self, failure: &Failure) -> Self {
        Self { content: html! { p.banner.bad role="alert" { (sentence(&failure.error)) } (self.content) }, ..self }
    }
}

/// Links to the pages that belong together, one of which is `current`.
pub fn tabs<'a>(current: &str, tabs: impl IntoIterator<Item = (&'a str, Option<Markup>, Url)>) -> Markup {
    html! {
        nav.tabs aria-label="Views" {
            @for (title, count, url) in tabs {
                a href=(url) aria-current=[(title == current).then_some("page")] {
                    (title) @if let Some(count) = count { " " span.badge { (count) } }
                }
            }
        }
    }
}

pub fn failure_page(failure: &Failure) -> Page {
    let (title, advice) = match failure.status.as_u16() {
        403 => ("Not allowed", "An administrator can give your user that right."),
        404 => ("Not found", "It may have been deleted, or its name may be spelt otherwise."),
        400..500 => ("That did not work", "Nothing was changed."),
        _ => ("The cluster did not answer", "A failover takes a few seconds. The overview shows what is down."),
    };
    let content = html! {
        div.card { div.empty role="alert" {
            p.title { (sentence(&failure.error)) }
            p { (advice) }
            p { (button_link(Section::OVERVIEW.url(), "Go to the overview")) }
        } }
    };
    Page::new(title, content)
}

/// `visit` is `None` if the brokers have not been asked, or have not answered.
pub fn frame(call: &Call, visit: Option<&Visit>, page: Page) -> Markup {
    let refreshing = visit.filter(|_| page.can_refresh).map(|it| (it, it.fields.get("refresh").is_some()));
    let body = html! {
        a.skip href="#main" { "Skip to the content" }
        (navigation(call, visit, page.section))
        main #main {
            header.heading {
                div {
                    @if !page.parents.is_empty() {
                        nav.parents aria-label="Breadcrumb" {
                            @for (title, url) in page.parents { (link(url, &title)) }
                        }
                    }
                    div.title { h1 { (page.title) } (page.badges) }
                }
                div.buttons {
                    @if let Some((visit, is_on)) = refreshing {
                        @let toggled = Url::current(visit, &["refresh"]).with("refresh", (!is_on).then_some("on"));
                        a.button.live[is_on] href=(toggled) title={ "Reload every " (REFRESH_SECONDS) " seconds" } {
                            @if is_on { "Stop refreshing" } @else { "Auto-refresh" }
                        }
                    }
                    (page.buttons)
                }
            }
            @if let Some(notice) = visit.and(call.cookie::<String>(Cookie::NOTICE)) {
                p.banner.good role="status" { (notice) }
            }
            @for warning in visit.map(Visit::warnings).unwrap_or_default() {
                p.banner.warning role="status" { (warning) }
            }
            (page.content)
        }
    };
    document(call, &page.title, refreshing.is_some_and(|(_, is_on)| is_on), body)
}

/// A page without the navigation.
pub fn alone(call: &Call, title: &str, content: Markup) -> Markup {
    let body = html! { main.alone { img src=(ICON_URL) alt="Gantry" width="40" height="40"; (content) } };
    document(call, title, false, body)
}

fn document(call: &Call, title: &str, is_refreshing: bool, body: Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" data-theme=[call.cookie::<String>(Cookie::THEME)] {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                @if is_refreshing { meta http-equiv="refresh" content=(REFRESH_SECONDS); }
                title { (title) " · " (call.console.cluster_name) " · Gantry" }
                link rel="icon" href=(ICON_URL);
                link rel="stylesheet" href=(*STYLE_URL);
            }
            body { (body) }
        }
    }
}

fn navigation(call: &Call, visit: Option<&Visit>, current: Option<Section>) -> Markup {
    let is_offered = |section: &Section| *section != Section::CLIENTS || visit.is_some_and(|visit| visit.is_admin);
    let theme = call.cookie::<String>(Cookie::THEME);
    let menu = html! {
        nav aria-label="Main" {
            @for section in Section::ALL.into_iter().filter(is_offered) {
                a href=(section.url()) aria-current=[(Some(section) == current).then_some("page")] {
                    svg viewBox="0 0 24 24" aria-hidden="true" { path d=(section.icon) {} }
                    (section.title)
                }
            }
        }
        footer {
            @if let Some(user) = visit.and_then(|visit| visit.user.as_ref()) {
                form.user method="post" action="/sign-out" {
                    b { (user) }
                    // `kubectl gantry console` adds the key to each request, so there is no session to end.
                    @if call.cookie::<IgnoredAny>(Cookie::SESSION).is_some() { button { "Sign out" } }
                }
            }
            form.theme method="post" action="/theme" aria-label="Theme" {
                input type="hidden" name="next" value=(call.target());
                @for (value, text) in [("auto", "Auto"), ("light", "Light"), ("dark", "Dark")] {
                    button name="theme" value=(value) aria-pressed=(theme.as_deref().unwrap_or("auto") == value) {
                        (text)
                    }
                }
            }
            p { "Times are UTC · " a href="/api/openapi.json" { "API" } " · " (env!("CARGO_PKG_VERSION")) }
        }
    };
    html! {
        aside {
            a.brand href="/" {
                img src=(ICON_URL) alt="" width="28" height="28";
                span { b { "Gantry" } small { (call.console.cluster_name) } }
            }
            button.button.opener popovertarget="menu" { "Menu" }
            div #menu popover { (menu) }
        }
    }
}
