//! Charts of the recent past, as SVG that stretches to its card.

use gantry_admin::history::Point;
use maud::{Markup, html};

use super::format::{number, rate, utc};
use super::widgets::{card_with, empty};

const WIDTH: f64 = 1000.0;
const HEIGHT: f64 = 100.0;

struct Series {
    name: &'static str,
    /// Chooses its colour.
    class: &'static str,
    value: fn(&Point) -> Option<f64>,
}

/// The rates and the lag, side by side.
pub fn history(points: &[Point]) -> Markup {
    let rates = [
        Series { name: "In", class: "in", value: |point| Some(point.in_per_second) },
        Series { name: "Out", class: "out", value: |point| point.out_per_second },
    ];
    let lag = [Series { name: "Lag", class: "lag", value: |point| point.lag.map(|lag| lag as f64) }];
    html! {
        div.columns {
            (chart("Messages per second", points, &rates, rate))
            @if points.is_empty() || points.iter().any(|point| point.lag.is_some()) {
                (chart("Lag", points, &lag, |lag| number(lag as u64)))
            }
        }
    }
}

fn chart(title: &str, points: &[Point], series: &[Series], text: fn(f64) -> String) -> Markup {
    let [first, .., last] = points else {
        return card_with(title, html! {}, empty("No history yet", "Brokers add a point every 10 seconds."));
    };
    let highest = points.iter().flat_map(|point| series.iter().filter_map(|it| (it.value)(point))).fold(0.0, f64::max);
    let top = ceiling(highest);
    let x = |point: &Point| WIDTH * (point.at - first.at) as f64 / (last.at - first.at).max(1) as f64;
    let line = |series: &Series| {
        let known = points.iter().filter_map(|point| Some((x(point), HEIGHT * (1.0 - (series.value)(point)? / top))));
        Vec::from_iter(known)
    };
    let joined =
        |corners: &[(f64, f64)]| Vec::from_iter(corners.iter().map(|(x, y)| format!("{x:.1},{y:.1}"))).join(" ");
    let values_at = |point: &Point| {
        let values = series.iter().filter_map(|it| Some(format!("{} {}", it.name, text((it.value)(point)?))));
        format!("{} UTC: {}", utc(point.at, "%H:%M:%S"), Vec::from_iter(values).join(", "))
    };
    let step = WIDTH / (points.len() - 1) as f64;
    let legend = html! {
        ul.legend {
            @for it in series {
                li.(it.class) { (it.name) " " @if let Some(now) = (it.value)(last) { b { (text(now)) } } }
            }
        }
    };
    let plot = html! {
        div.chart {
            div.scale aria-hidden="true" { @for share in [1.0, 0.5, 0.0] { span { (short(top * share)) } } }
            svg viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } preserveAspectRatio="none" role="img"
                aria-label={ (title) ", at most " (text(highest)) ". " (values_at(last)) } {
                path.grid d={ "M0 0H" (WIDTH) "M0 " (HEIGHT / 2.0) "H" (WIDTH) "M0 " (HEIGHT) "H" (WIDTH) } {}
                @for it in series {
                    @let corners = line(it);
                    @if let [(left, _), .., (right, _)] = corners[..] {
                        @let base = [(right, HEIGHT), (left, HEIGHT)];
                        polygon.(it.class) points={ (joined(&corners)) " " (joined(&base)) } {}
                        polyline.(it.class) points=(joined(&corners)) {}
                    }
                }
                @for point in points {
                    @let (left, right) = ((x(point) - step / 2.0).max(0.0), (x(point) + step / 2.0).min(WIDTH));
                    rect x=(format!("{left:.1}")) width=(format!("{:.1}", (right - left).max(0.0))) height=(HEIGHT) {
                        title { (values_at(point)) }
                    }
                }
            }
            div.times aria-hidden="true" {
                span { (utc(first.at, "%H:%M:%S")) }
                span { (utc(last.at, "%H:%M:%S UTC")) }
            }
        }
    };
    card_with(title, legend, plot)
}

/// A round number that is at least `highest`, and whose half is round too.
fn ceiling(highest: f64) -> f64 {
    let unit = 10_f64.powf(highest.max(1.0).log10().floor());
    [2.0, 4.0, 6.0, 8.0].into_iter().find(|factor| factor * unit >= highest).unwrap_or(10.0) * unit
}

fn short(value: f64) -> String {
    let unit = [(1e9, "G"), (1e6, "M"), (1e3, "k")].into_iter().find(|(unit, _)| value >= *unit);
    unit.map_or_else(|| value.to_string(), |(unit, letter)| format!("{}{letter}", value / unit))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_scale_ends_at_a_round_number() {
        let top = |highest| short(ceiling(highest));
        assert_eq!([0.0, 2.0, 7.1, 81.0, 1200.0, 5.5e6].map(top), ["2", "2", "8", "100", "2k", "6M"]);
    }
}
