//! What a case measured, and the rows of the table that show it.

use std::time::Duration;

pub const HEADING: &str = "| Case | Cost | Smaller | Larger | Ratio |\n|---|---|--:|--:|--:|";

/// Of one case at one size. What was measured before a failure is kept.
#[derive(Default)]
pub struct Costs {
    measured: Vec<Cost>,
    pub failure: Option<anyhow::Error>,
}

struct Cost {
    name: &'static str,
    unit: &'static str,
    value: f64,
    /// The same measurement without the disturbance.
    undisturbed: Option<f64>,
}

impl Costs {
    pub fn add(&mut self, name: &'static str, value: f64, unit: &'static str) {
        self.measured.push(Cost { name, unit, value, undisturbed: None });
    }

    pub fn add_latency(&mut self, name: &'static str, value: Duration, undisturbed: Duration) {
        let millis = |time: Duration| time.as_secs_f64() * 1000.0;
        self.measured.push(Cost { name, unit: "ms", value: millis(value), undisturbed: Some(millis(undisturbed)) });
    }

    fn cell(&self, row: usize) -> String {
        match (self.measured.get(row), &self.failure) {
            (Some(Cost { value, unit, undisturbed: None, .. }), _) => format!("{value:.2} {unit}"),
            (Some(Cost { value, unit, undisturbed: Some(usual), .. }), _) => {
                format!("{value:.2} {unit} ({usual:.2} undisturbed)")
            }
            (None, Some(failure)) => format!("failed: {failure:#}"),
            (None, None) => String::new(),
        }
    }

    fn rows(&self) -> usize {
        self.measured.len() + usize::from(self.failure.is_some())
    }
}

pub fn print(case: &str, small: &Costs, large: &Costs) {
    for row in 0..small.rows().max(large.rows()) {
        let (first, second) = (small.measured.get(row), large.measured.get(row));
        let name = first.or(second).map_or("", |cost| cost.name);
        let ratio = first.zip(second).map(|(first, second)| second.value / first.value);
        let ratio = ratio.filter(|ratio| ratio.is_finite()).map(|ratio| format!("{ratio:.1}")).unwrap_or_default();
        println!("| {case} | {name} | {} | {} | {ratio} |", small.cell(row), large.cell(row));
    }
}
