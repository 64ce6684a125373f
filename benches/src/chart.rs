//! Bar charts of `speed`, a panel for each workload.

use std::path::Path;

use anyhow::Result;
use plotters::{
    coord::Shift,
    prelude::*,
    style::text_anchor::{HPos, Pos, VPos},
};
use rollkeep_workloads::Workload;

use crate::{
    report::rounded,
    speed::{BASELINE, Row},
};

const HEADLINE: [&str; 3] = ["Rollkeep on postgres", "Rollkeep on mariadb", BASELINE];
const PANEL_WIDTH: u32 = 460;
const BAR_HEIGHT: i32 = 20;
const TITLE_HEIGHT: i32 = 34;
const LABEL_WIDTH: i32 = 205;
const LONGEST_BAR: f64 = 200.0;
const OURS: RGBColor = RGBColor(0x1f, 0x6f, 0xb2);
const THEIRS: RGBColor = RGBColor(0xa8, 0xa8, 0xa8);

/// Draws `speed.svg` with every subject, and `headline.svg` with a few.
pub fn draw_all(rows: &[Row], folder: &Path) -> Result<()> {
    draw(&rows.iter().collect::<Vec<_>>(), &folder.join("speed.svg"))?;
    let few: Vec<_> = rows.iter().filter(|row| HEADLINE.contains(&&*row.subject)).collect();
    draw(&few, &folder.join("headline.svg"))
}

fn draw(rows: &[&Row], file: &Path) -> Result<()> {
    let panels: Vec<_> = rows.chunk_by(|a, b| a.workload == b.workload).collect();
    let Some(most_bars) = panels.iter().map(|rows| rows.len()).max() else { return Ok(()) };
    let lines = panels.len().div_ceil(2);
    let height = lines as i32 * (TITLE_HEIGHT + (most_bars as i32 + 1) * BAR_HEIGHT);
    let page = SVGBackend::new(file, (2 * PANEL_WIDTH, height as u32)).into_drawing_area();
    page.fill(&WHITE)?;
    for (area, rows) in page.split_evenly((lines, 2)).iter().zip(panels) {
        draw_panel(area, rows)?;
    }
    Ok(page.present()?)
}

fn draw_panel(area: &DrawingArea<SVGBackend<'_>, Shift>, rows: &[&Row]) -> Result<()> {
    let Row { workload, unit, .. } = rows[0];
    let better =
        if workload.parse::<Workload>()?.measures_throughput() { "higher" } else { "lower" };
    let font = |size, side| {
        TextStyle::from(("sans-serif", size).into_font()).pos(Pos::new(side, VPos::Center))
    };
    let title = format!("{workload} ({unit}, {better} is better)");
    area.draw_text(&title, &font(18, HPos::Left), (10, TITLE_HEIGHT / 2))?;
    let largest = rows.iter().map(|row| row.median).fold(f64::MIN_POSITIVE, f64::max);
    for (line, row) in (0..).zip(rows) {
        let middle = TITLE_HEIGHT + line * BAR_HEIGHT + BAR_HEIGHT / 2;
        let end = LABEL_WIDTH + (LONGEST_BAR * row.median / largest) as i32;
        let colour = if row.subject.starts_with("Rollkeep") { OURS } else { THEIRS };
        area.draw_text(&row.subject, &font(15, HPos::Right), (LABEL_WIDTH - 6, middle))?;
        area.draw(&Rectangle::new(
            [(LABEL_WIDTH, middle - 7), (end, middle + 7)],
            colour.filled(),
        ))?;
        area.draw_text(&rounded(row.median), &font(15, HPos::Left), (end + 5, middle))?;
    }
    Ok(())
}
