//! Gantry's broker and Apache's, in turn under the same load. Prints Markdown tables of figures and ratios.

mod appends;
mod ceiling;
mod contestant;
mod defaults;
mod load;
mod results;
mod stages;

use std::path::PathBuf;

use clap::Parser;

use crate::contestant::Product;
use crate::results::Results;
use crate::stages::{Bench, Stage};

#[derive(Parser)]
pub struct Options {
    #[arg(long, value_delimiter = ',', default_value = "alone,pair,defaults,threads,grpc,backlog,limits")]
    stages: Vec<Stage>,
    #[arg(long, value_delimiter = ',', default_value = "gantry,apache")]
    products: Vec<Product>,
    /// Each figure is the median of this many runs
    #[arg(long, default_value_t = 3, value_parser = clap::builder::RangedU64ValueParser::<usize>::new().range(1..))]
    runs: usize,
    /// The length of one run
    #[arg(long, default_value_t = 5.0)]
    seconds: f64,
    /// Seconds of load that a JVM gets before it is measured
    #[arg(long, default_value_t = 70.0)]
    warm_up: f64,
    /// The size of the long log
    #[arg(long, default_value_t = 10)]
    backlog_gib: u64,
    /// Write a chart of the rates here, as SVG
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let options = Options::parse();
    let mut bench = Bench { options: &options, results: Results::default() };
    for &stage in &options.stages {
        bench.run(stage).await;
    }
    println!("{}", bench.results);
    if let Some(path) = &options.chart {
        std::fs::write(path, bench.results.chart()).expect("cannot write the chart");
    }
}
