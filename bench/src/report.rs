//! The results: a table as they come, and JSON.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::{Map, Value, json};

use crate::workload::Budget;

const JSON_FORMAT: u32 = 1;
const NAME_WIDTH: usize = 38;
const FIGURE_WIDTH: usize = 15;

/// What a figure measures: its key in JSON, and its heading in the table.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Column(pub &'static str, pub &'static str);

pub const MB_PER_S: Column = Column("mb_per_s", "MB/s");
pub const CPU_S_PER_GB: Column = Column("cpu_s_per_gb", "CPU s/GB");
pub const RECORDS_PER_S: Column = Column("records_per_s", "records/s");
pub const RESIDENT_MIB: Column = Column("resident_mib", "resident MiB");
pub const P50_MS: Column = Column("p50_ms", "p50 ms");
pub const P99_MS: Column = Column("p99_ms", "p99 ms");

pub type Figures = Vec<(Column, f64)>;

pub struct Row {
    pub name: String,
    pub parameters: Value,
    pub figures: Figures,
}

pub struct Report {
    json_path: Option<PathBuf>,
    budget: Budget,
    pub rows: Vec<Row>,
}

impl Report {
    pub fn new(json_path: Option<PathBuf>, budget: Budget) -> Result<Self> {
        let report = Self { json_path, budget, rows: Vec::new() };
        report.save()?;
        if cfg!(debug_assertions) {
            println!("This is a debug build: its figures mean nothing.");
        }
        Ok(report)
    }

    /// Saves after each row, so that a later failure keeps the earlier figures.
    pub fn add(&mut self, row: Row) -> Result<()> {
        let columns = |row: &Row| row.figures.iter().map(|(column, _)| *column).collect::<Vec<_>>();
        if self.rows.last().map(columns) != Some(columns(&row)) {
            println!();
            print_line("", columns(&row).iter().map(|column| column.1.to_owned()));
        }
        print_line(&row.name, row.figures.iter().map(|(_, value)| three_digits(*value)));
        self.rows.push(row);
        self.save()
    }

    fn save(&self) -> Result<()> {
        let Some(path) = &self.json_path else { return Ok(()) };
        let row = |row: &Row| {
            let figures: Map<_, _> =
                row.figures.iter().map(|(column, value)| (column.0.into(), json!(value))).collect();
            json!({"name": row.name, "parameters": row.parameters, "figures": figures})
        };
        let document = json!({
            "format": JSON_FORMAT,
            "cores": std::thread::available_parallelism()?.get(),
            "debug_build": cfg!(debug_assertions),
            "max_seconds": self.budget.duration.as_secs_f64(),
            "max_bytes": self.budget.bytes,
            "rows": self.rows.iter().map(row).collect::<Vec<_>>(),
        });
        fs::write(path, format!("{document:#}\n")).with_context(|| format!("cannot write {}", path.display()))
    }
}

fn print_line(name: &str, cells: impl Iterator<Item = String>) {
    let cells: String = cells.map(|cell| format!("{cell:>FIGURE_WIDTH$}")).collect();
    println!("{name:NAME_WIDTH$}{cells}");
}

pub fn three_digits(value: f64) -> String {
    let decimals = [100.0, 10.0, 1.0].iter().filter(|bound| value < **bound).count();
    format!("{value:.decimals$}")
}
