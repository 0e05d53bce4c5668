//! Throughput against working set, as a table and as a plot.

use std::io::{self, Write};
use std::path::Path;

use indicatif::HumanBytes;
use plotters::prelude::*;

const CACHED: RGBColor = RGBColor(42, 111, 151);
const ONCE: RGBColor = RGBColor(214, 110, 30);

/// Gigabytes a second, through the cache and with a pin for every operation.
pub struct Rates {
    pub cached: f64,
    pub once: f64,
    /// The median of the rounds' ratios.
    pub ratio: f64,
    pub hit_percent: f64,
}

pub struct Point {
    /// The working set over the budget.
    pub multiple: f64,
    pub random: Rates,
    pub looping: Rates,
}

pub fn table(out: &mut impl Write, points: &[Point]) -> io::Result<()> {
    writeln!(out, "order    working set  hits %  cached GB/s  uncached GB/s   ratio")?;
    let random = points.iter().map(|point| ("random", point.multiple, &point.random));
    let looping = points.iter().map(|point| ("looping", point.multiple, &point.looping));
    for (order, multiple, Rates { cached, once, ratio, hit_percent }) in random.chain(looping) {
        writeln!(
            out,
            "{order:<9}{multiple:>10}x{hit_percent:>8.1}{cached:>13.2}{once:>15.2}{ratio:>8.2}"
        )?;
    }
    Ok(())
}

/// A panel for each order, with the same axes.
pub fn plot(path: &Path, points: &[Point], budget: usize, block: usize) -> anyhow::Result<()> {
    let random = Vec::from_iter(points.iter().map(|point| (point.multiple, &point.random)));
    let looping = Vec::from_iter(points.iter().map(|point| (point.multiple, &point.looping)));
    let rates = random.iter().chain(&looping).map(|(_, rates)| rates.cached.max(rates.once));
    let most = rates.fold(0.0, f64::max) * 1.1;
    let (budget, block) = (HumanBytes(budget as u64), HumanBytes(block as u64));
    let title = format!("Pin, copy {block} and release, with mlock and a budget of {budget}");

    let mut svg = String::new();
    {
        let area = SVGBackend::with_string(&mut svg, (1000, 460)).into_drawing_area();
        area.fill(&WHITE)?;
        let (left, right) = area.titled(&title, ("sans-serif", 22))?.split_horizontally(500);
        panel(&left, "Random access", &random, most)?;
        panel(&right, "Looping access", &looping, most)?;
        area.present()?;
    }
    Ok(std::fs::write(path, svg)?)
}

fn panel(
    area: &DrawingArea<SVGBackend<'_>, plotters::coord::Shift>,
    caption: &str,
    points: &[(f64, &Rates)],
    most: f64,
) -> anyhow::Result<()> {
    // The axis is linear in doublings, which gives a tick at each power of two.
    let mut chart = ChartBuilder::on(area)
        .caption(caption, ("sans-serif", 18))
        .margin(14)
        .x_label_area_size(45)
        .y_label_area_size(55)
        .build_cartesian_2d(-1.1..3.1, 0.0..most)?;
    chart
        .configure_mesh()
        .light_line_style(TRANSPARENT)
        .label_style(("sans-serif", 15))
        .x_desc("working set, as a multiple of the budget")
        .x_labels(5)
        .x_label_formatter(&|doublings: &f64| format!("{}", doublings.exp2()))
        .y_desc("GB/s (more is better)")
        .y_label_formatter(&|rate| format!("{rate}"))
        .draw()?;
    let mut curve = |label: &str, colour: RGBColor, rate: fn(&Rates) -> f64| {
        let line = Vec::from_iter(points.iter().map(|(size, rates)| (size.log2(), rate(rates))));
        let style = colour.stroke_width(2);
        chart.draw_series(line.iter().map(|&at| Circle::new(at, 3, colour.filled())))?;
        let series = chart.draw_series([PathElement::new(line, style)])?;
        series.label(label).legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
        anyhow::Ok(())
    };
    curve("cached pins", CACHED, |rates| rates.cached)?;
    curve("a pin for every operation", ONCE, |rates| rates.once)?;
    chart
        .configure_series_labels()
        .position(SeriesLabelPosition::UpperRight)
        .label_font(("sans-serif", 15))
        .background_style(WHITE)
        .border_style(BLACK)
        .draw()?;
    Ok(())
}
