//! Checks that the relative links in the Markdown files lead to files and headings that exist.

use std::fs;
use std::path::{Path, PathBuf};

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

#[test]
fn every_relative_link_leads_to_a_file_and_a_heading() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let mut pages: Vec<_> = ["README.md", "CHANGELOG.md"].map(|name| root.join(name)).into();
    pages.extend(["docs", "tests"].iter().flat_map(|folder| pages_under(&root.join(folder))));
    let broken: Vec<_> = pages
        .iter()
        .flat_map(|page| broken_links(page).into_iter().map(move |link| format!("{}: {link}", page.display())))
        .collect();
    assert!(broken.is_empty(), "broken links:\n{}", broken.join("\n"));
}

#[test]
fn a_missing_file_or_heading_is_reported() {
    let folder = tempfile::tempdir().unwrap();
    let page = folder.path().join("page.md");
    let text = "# 1. The `gantry` command's flags\n\n\
                [a](#1-the-gantry-commands-flags) [b](page.md) [c](https://example.com/x) `[d](code.md)`\n\n\
                | Table |\n|---|\n| [e](gone.md) |\n\n```sh\n# comment\n```\n\n[f](page.md#comment) ![g](gone.svg)";
    fs::write(&page, text).unwrap();
    assert_eq!(broken_links(&page), ["gone.md", "page.md#comment", "gone.svg"]);
}

fn pages_under(path: &Path) -> Vec<PathBuf> {
    if path.is_dir() {
        return fs::read_dir(path).unwrap().flat_map(|entry| pages_under(&entry.unwrap().path())).collect();
    }
    path.extension().filter(|extension| *extension == "md").map(|_| path.to_owned()).into_iter().collect()
}

fn broken_links(page: &Path) -> Vec<String> {
    let text = fs::read_to_string(page).unwrap();
    let links = Parser::new_ext(&text, Options::ENABLE_TABLES).filter_map(|event| match event {
        Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => Some(dest_url.to_string()),
        _ => None,
    });
    links.filter(|link| !link.contains("://") && !leads_somewhere(page, link)).collect()
}

fn leads_somewhere(page: &Path, link: &str) -> bool {
    let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
    let target = if file.is_empty() { page.to_owned() } else { page.parent().unwrap().join(file) };
    target.exists() && (anchor.is_empty() || anchors(&target).iter().any(|known| known == anchor))
}

/// The anchors that GitHub gives a page's headings.
fn anchors(page: &Path) -> Vec<String> {
    let (mut anchors, mut heading) = (Vec::new(), String::new());
    for event in Parser::new(&fs::read_to_string(page).unwrap()) {
        match event {
            Event::Start(Tag::Heading { .. }) => heading.clear(),
            Event::Text(text) | Event::Code(text) => heading.push_str(&text),
            Event::End(TagEnd::Heading(_)) => {
                let anchor = heading.to_lowercase().replace(' ', "-");
                anchors.push(anchor.replace(|c: char| !c.is_alphanumeric() && c != '-' && c != '_', ""));
            }
            _ => {}
        }
    }
    anchors
}
