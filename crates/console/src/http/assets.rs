//! The files that pages refer to, which are part of the binary.

use std::sync::LazyLock;

use axum::Router;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::routing::get;

const STYLE: &str = include_str!("../../assets/console.css");
const ICON: &str = include_str!("../../assets/icon.svg");

pub const ICON_URL: &str = "/assets/icon.svg";
/// It changes with the file, so browsers can keep that.
pub static STYLE_URL: LazyLock<String> =
    LazyLock::new(|| format!("/assets/console.css?{:08x}", crc32fast::hash(STYLE.as_bytes())));

pub fn router<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let file =
        |kind: &'static str, text: &'static str| get(([(CONTENT_TYPE, kind), (CACHE_CONTROL, "max-age=86400")], text));
    Router::new()
        .route("/assets/console.css", file("text/css; charset=utf-8", STYLE))
        .route(ICON_URL, file("image/svg+xml", ICON))
}
