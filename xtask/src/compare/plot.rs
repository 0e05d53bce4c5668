//! The results as a picture: how many times as fast as its reference each row is.

use std::path::Path;

use anyhow::{Context, Result};
use plotters::prelude::*;

use super::rows::Row;
use super::stats::{Goal, Pair};

const AHEAD: RGBColor = RGBColor(42, 111, 151);
const BEHIND: RGBColor = RGBColor(200, 85, 61);
const FONT: (&str, u32) = ("sans-serif", 15);
/// The ends of the axis. A longer bar stops at the edge, and its figure says the rest.
const LEAST: f64 = 0.25;
const MOST: f64 = 128.0;

pub fn draw(path: &Path, rows: &[Row], samples: &[Vec<Pair>]) -> Result<()> {
    let mut svg = String::new();
    let height = 110 + 19 * rows.len() as u32;
    draw_on(&SVGBackend::with_string(&mut svg, (860, height)).into_drawing_area(), rows, samples)?;
    std::fs::write(path, svg).with_context(|| format!("cannot write {}", path.display()))
}

fn draw_on(
    area: &DrawingArea<SVGBackend<'_>, plotters::coord::Shift>,
    rows: &[Row],
    samples: &[Vec<Pair>],
) -> Result<()> {
    area.fill(&WHITE)?;
    let doublings = |rate: f64| rate.clamp(LEAST, MOST).log2();
    let mut chart = ChartBuilder::on(area)
        .caption("Standpipe's rate over its reference's", ("sans-serif", 22))
        .margin(12)
        .margin_left(290)
        .margin_right(60)
        .x_label_area_size(45)
        .build_cartesian_2d(LEAST.log2()..MOST.log2(), rows.len() as f64 - 0.5..-0.5)?;
    chart
        .configure_mesh()
        .disable_y_mesh()
        .light_line_style(TRANSPARENT)
        .label_style(FONT)
        .x_desc("median and quartiles; the triangle must be reached, and the ring is the aim")
        .x_label_formatter(&|doublings| format!("{}", doublings.exp2()))
        .draw()?;
    for (place, (row, samples)) in rows.iter().zip(samples).enumerate() {
        let (y, rates) = (place as f64, Goal::RateAtLeast(1.0).ratios(samples));
        let at = |rate| (doublings(rate), y);
        let colour = if rates.median < 1.0 { BEHIND } else { AHEAD };
        let bar = [(0.0, y - 0.35), (doublings(rates.median), y + 0.35)];
        let name = format!("{} ({})", row.name, row.reference.label());
        let figure = format!("{:.*}", if rates.median < 10.0 { 2 } else { 0 }, rates.median);
        let canvas = chart.plotting_area();
        canvas.draw(&Rectangle::new(bar, colour.mix(0.55).filled()))?;
        canvas
            .draw(&PathElement::new([at(rates.lower), at(rates.upper)], colour.stroke_width(2)))?;
        if let Some(goal) = row.requirement() {
            canvas.draw(&TriangleMarker::new(at(goal.as_rate()), 4, BLACK.filled()))?;
        }
        if let Some(goal) = row.aim {
            canvas.draw(&Circle::new(at(goal.as_rate()), 5, BLACK))?;
        }
        for (text, edge, shift) in [(name, LEAST, -280), (figure, MOST, 10)] {
            let (x, y) = chart.backend_coord(&at(edge));
            area.draw(&Text::new(text, (x + shift, y - 6), FONT))?;
        }
    }
    Ok(area.present()?)
}
