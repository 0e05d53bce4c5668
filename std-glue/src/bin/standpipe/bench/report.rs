//! The figures as a table, and as a plot.

use std::io::{self, Write};
use std::path::Path;

use indicatif::{DecimalBytes, HumanBytes, HumanCount};
use plotters::prelude::*;

use super::Figure;

impl Figure {
    fn label(&self) -> String {
        match (self.regions, self.bytes) {
            (Some(regions), _) => format!("{}, {} regions", self.case, HumanCount(regions as u64)),
            (None, 0) => self.case.clone(),
            (None, bytes) => format!("{}, {}", self.case, HumanBytes(bytes as u64)),
        }
    }
}

pub fn table(out: &mut impl Write, figures: &[Figure]) -> io::Result<()> {
    writeln!(
        out,
        "case                                  bytes  regions         ns/op            op/s        data/s"
    )?;
    for Figure { case, bytes, regions, ns_per_op, path, .. } in figures {
        let rate = 1e9 / ns_per_op;
        let data = match bytes {
            0 => "-".into(),
            _ => DecimalBytes((rate * *bytes as f64) as u64).to_string(),
        };
        let rate = HumanCount(rate as u64).to_string();
        let regions = regions.map_or("-".into(), |regions| regions.to_string());
        let case = path.as_ref().map_or(case.clone(), |path| format!("{case} ({path})"));
        writeln!(out, "{case:<32}{bytes:>11}{regions:>9}{ns_per_op:>14.2}{rate:>16}{data:>14}")?;
    }
    Ok(())
}

/// One bar for each figure, on a logarithmic axis of time.
pub fn plot(path: &Path, figures: &[Figure]) -> anyhow::Result<()> {
    let rows = figures.len();
    let times = || figures.iter().map(|figure| figure.ns_per_op);
    let least = 10_f64.powf((times().fold(f64::MAX, f64::min) / 2.0).log10().floor());
    let most = times().fold(least, f64::max) * 8.0;

    let mut svg = String::new();
    {
        let area =
            SVGBackend::with_string(&mut svg, (800, 120 + 32 * rows as u32)).into_drawing_area();
        area.fill(&WHITE)?;
        let mut chart = ChartBuilder::on(&area)
            .caption("Standpipe on one host", ("sans-serif", 22))
            .margin(12)
            .x_label_area_size(45)
            .y_label_area_size(250)
            .build_cartesian_2d((least..most).log_scale(), (0..rows).into_segmented())?;
        // The first figure goes on top.
        let figure_in = |row: usize| figures.get(rows.checked_sub(row + 1)?);
        chart
            .configure_mesh()
            .disable_y_mesh()
            .light_line_style(TRANSPARENT)
            .label_style(("sans-serif", 15))
            .x_desc("nanoseconds per operation (less is better)")
            .x_label_formatter(&|time| format!("{time}"))
            .y_labels(rows + 1)
            .y_label_formatter(&|row| match row {
                SegmentValue::CenterOf(row) => {
                    figure_in(*row).map(Figure::label).unwrap_or_default()
                }
                _ => String::new(),
            })
            .draw()?;
        for (row, time) in times().rev().enumerate() {
            let corners = [(least, SegmentValue::Exact(row)), (time, SegmentValue::Exact(row + 1))];
            let mut bar = Rectangle::new(corners, RGBColor(42, 111, 151).filled());
            bar.set_margin(5, 5, 0, 0);
            let value = Text::new(format!("{time:.1}"), (6, -6), ("sans-serif", 15));
            chart.draw_series([bar])?;
            chart.draw_series([EmptyElement::at((time, SegmentValue::CenterOf(row))) + value])?;
        }
        area.present()?;
    }
    Ok(std::fs::write(path, svg)?)
}
