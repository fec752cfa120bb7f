//! The figures, as Markdown tables and as a chart.

use std::collections::BTreeMap;
use std::fmt::{self, Write};

use crate::contestant::Product;
use crate::load::Sample;

#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    PerSecond,
    Micros,
    Millis,
    Seconds,
    Mebibytes,
}

impl Unit {
    fn show(self, value: f64) -> String {
        match self {
            Self::PerSecond if value < 1e4 => format!("{:.1}k/s", value / 1e3),
            Self::PerSecond => format!("{:.0}k/s", value / 1e3),
            Self::Micros if value < 2.0 => format!("{value:.2} µs"),
            Self::Micros => format!("{value:.1} µs"),
            Self::Millis => format!("{value:.2} ms"),
            Self::Seconds => format!("{value:.2} s"),
            Self::Mebibytes => format!("{value:.0} MiB"),
        }
    }
}

struct Row {
    title: String,
    unit: Unit,
    values: BTreeMap<Product, f64>,
    cpu_micros: BTreeMap<Product, f64>,
    ceiling: Option<f64>,
}

impl Row {
    /// How many times better Gantry is.
    fn advantage(&self) -> Option<f64> {
        let ratio = self.values.get(&Product::Gantry)? / self.values.get(&Product::Apache)?;
        Some(if self.unit == Unit::PerSecond { ratio } else { 1.0 / ratio })
    }
}

#[derive(Default)]
pub struct Results {
    rows: Vec<Row>,
    /// Of Gantry with itself, as table rows.
    comparisons: Vec<String>,
    remarks: Vec<String>,
}

impl Results {
    pub fn add(&mut self, title: &str, unit: Unit, product: Product, value: f64) {
        self.row(title, unit).values.insert(product, value);
    }

    pub fn add_rate(&mut self, title: &str, product: Product, sample: Sample) {
        self.add(title, Unit::PerSecond, product, sample.rate);
        self.row(title, Unit::PerSecond).cpu_micros.insert(product, sample.cpu_micros);
    }

    pub fn add_ceiling(&mut self, title: &str, rate: f64) {
        self.row(title, Unit::PerSecond).ceiling = Some(rate);
    }

    pub fn compare(&mut self, title: &str, unit: Unit, first: f64, second: f64) {
        let ratio = second / first;
        self.comparisons.push(format!("| {title} | {} | {} | {ratio:.2} |", unit.show(first), unit.show(second)));
    }

    pub fn remark(&mut self, remark: String) {
        self.remarks.push(remark);
    }

    fn row(&mut self, title: &str, unit: Unit) -> &mut Row {
        let index = self.rows.iter().position(|row| row.title == title).unwrap_or_else(|| {
            self.rows.push(Row {
                title: title.into(),
                unit,
                values: BTreeMap::new(),
                cpu_micros: BTreeMap::new(),
                ceiling: None,
            });
            self.rows.len() - 1
        });
        &mut self.rows[index]
    }

    /// A bar for each rate that both were measured at, as SVG.
    pub fn chart(&self) -> String {
        const LABELS: f64 = 340.0;
        let rates = self.rows.iter().filter(|row| row.unit == Unit::PerSecond);
        let bars: Vec<_> = rates.filter_map(|row| Some((&row.title, row.advantage()?))).collect();
        let scale = 340.0 / bars.iter().map(|(_, advantage)| *advantage).fold(1.0, f64::max);
        let (bottom, apache) = (40 + 26 * bars.len(), LABELS + scale);
        let mut svg = format!(
            r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 740 {}" font-family="sans-serif" font-size="13">
<rect width="100%" height="100%" fill="#fff"/>
<text x="{LABELS}" y="22" font-weight="bold">Gantry's rate as a multiple of Apache RocketMQ's</text>
"##,
            bottom + 24
        );
        for (y, (title, advantage)) in (40..).step_by(26).zip(bars) {
            let (width, line) = (advantage * scale, y + 14);
            let _ = writeln!(
                svg,
                r##"<text x="{}" y="{line}" text-anchor="end">{title}</text>
<rect x="{LABELS}" y="{y}" width="{width:.0}" height="18" fill="#2b6cb0"/>
<text x="{:.0}" y="{line}">{advantage:.1}×</text>"##,
                LABELS - 8.0,
                (LABELS + width).max(apache) + 6.0
            );
        }
        svg + &format!(
            r##"<path d="M{apache:.0} 34V{bottom}" stroke="#d69e2e" stroke-width="2"/>
<text x="{apache:.0}" y="{}" text-anchor="middle">Apache</text>
</svg>
"##,
            bottom + 14
        )
    }
}

impl fmt::Display for Results {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            out,
            "| Work | Gantry | Apache | Times better | CPU a message: Gantry | Apache | Ceiling |\n|---|--:|--:|--:|--:|--:|--:|"
        )?;
        for row in &self.rows {
            let both = |unit: Unit, values: &BTreeMap<Product, f64>| {
                let show = |product| values.get(&product).map(|value| unit.show(*value)).unwrap_or_default();
                [Product::Gantry, Product::Apache].map(show).join(" | ")
            };
            let advantage = row.advantage().map(|advantage| format!("{advantage:.1}")).unwrap_or_default();
            let (values, cpu) = (both(row.unit, &row.values), both(Unit::Micros, &row.cpu_micros));
            let ceiling = row.ceiling.map(|rate| row.unit.show(rate)).unwrap_or_default();
            writeln!(out, "| {} | {values} | {advantage} | {cpu} | {ceiling} |", row.title)?;
        }
        writeln!(out, "\n| Gantry against itself | First | Second | Ratio |\n|---|--:|--:|--:|")?;
        writeln!(out, "{}\n\n{}", self.comparisons.join("\n"), self.remarks.join("\n"))
    }
}
