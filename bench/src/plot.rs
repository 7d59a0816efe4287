//! One bar chart for each kind of row, of its first figure.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use crate::report::{Column, Row, three_digits};

const LABEL_WIDTH: f64 = 230.0;
const BAR_WIDTH: f64 = 380.0;
const WIDTH: usize = 740;
const LINE_HEIGHT: usize = 22;

struct Bar<'a> {
    label: &'a str,
    column: Column,
    value: f64,
}

pub fn draw(rows: &[Row], dir: &Path) -> Result<()> {
    let mut kinds = BTreeMap::<_, Vec<_>>::new();
    for row in rows {
        if let (Some((kind, label)), Some(&(column, value))) = (row.name.split_once('/'), row.figures.first()) {
            kinds.entry(kind).or_default().push(Bar { label, column, value });
        }
    }
    for (kind, bars) in kinds {
        let (path, chart) = (dir.join(format!("{kind}.svg")), chart(kind, &bars)?);
        let written = fs::create_dir_all(dir).and_then(|()| fs::write(&path, chart));
        written.with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

/// Bars of one unit share a scale. The texts are our own, and need no escaping.
fn chart(title: &str, bars: &[Bar]) -> Result<String> {
    let (mut svg, height) = (String::new(), (bars.len() + 2) * LINE_HEIGHT);
    writeln!(
        svg,
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" style="font:13px sans-serif">"#
    )?;
    writeln!(
        svg,
        r#"<rect width="100%" height="100%" fill="white"/><text x="10" y="20" font-weight="bold">{title}</text>"#
    )?;
    for (line, Bar { label, column, value }) in (2..).zip(bars) {
        let longest = bars.iter().filter(|bar| bar.column == *column).map(|bar| bar.value).fold(f64::EPSILON, f64::max);
        let (y, width) = (line * LINE_HEIGHT, BAR_WIDTH * value / longest);
        let color = if label.ends_with("Replicated") { "#9ecae1" } else { "#3182bd" };
        write!(svg, r#"<text x="{}" y="{y}" text-anchor="end">{label}</text>"#, LABEL_WIDTH - 8.0)?;
        write!(svg, r#"<rect x="{LABEL_WIDTH}" y="{}" width="{width:.0}" height="16" fill="{color}"/>"#, y - 13)?;
        let (x, figure) = (LABEL_WIDTH + width + 6.0, three_digits(*value));
        writeln!(svg, r#"<text x="{x:.0}" y="{y}">{figure} {}</text>"#, column.1)?;
    }
    Ok(svg + "</svg>\n")
}
