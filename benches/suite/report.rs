//! The whole run against the project's targets: one table, and a chart of the rates.

use std::fmt::Write;
use std::path::Path;

#[derive(Default)]
pub(crate) struct Report {
    targets: Vec<String>,
    /// A workload, and how many times the peer's rows/s binwake and the bare producer reach.
    rates: Vec<(&'static str, f64, f64)>,
}

#[derive(Clone, Copy)]
pub(crate) enum Target {
    AtLeast(f64),
    AtMost(f64),
    Below(f64),
}

impl Report {
    pub(crate) fn hold(&mut self, what: &str, figure: f64, target: Target) {
        let (wanted, is_met) = match target {
            Target::AtLeast(least) => (format!("at least {least}"), figure >= least),
            Target::AtMost(most) => (format!("at most {most}"), figure <= most),
            Target::Below(limit) => (format!("below {limit}"), figure < limit),
        };
        let verdict = if is_met { "yes" } else { "**no**" };
        self.targets.push(format!("| {what} | {figure:.2} | {wanted} | {verdict} |"));
    }

    pub(crate) fn broke_off(&mut self, benchmark: &str) {
        self.targets.push(format!("| `{benchmark}` runs to its end | | | **no** |"));
    }

    pub(crate) fn rate(&mut self, workload: &'static str, ours: f64, bare: f64) {
        self.rates.push((workload, ours, bare));
    }

    pub(crate) fn print(&self) {
        if !self.targets.is_empty() {
            println!("\n### Targets\n\n| | Measured | Target | Met |\n|---|--:|---|---|");
            println!("{}", self.targets.join("\n"));
        }
    }

    pub(crate) fn draw(&self, file: &Path) {
        const LEFT: f64 = 200.0;
        const WIDTH: f64 = 440.0;
        const SERIES: [(&str, &str); 3] =
            [("Debezium", "#8a94a0"), ("binwake", "#1769aa"), ("bare producer", "#c5dcef")];
        let most =
            (self.rates.iter()).fold(1.0_f64, |most, (_, ours, bare)| most.max(*ours).max(*bare));
        let height = 70 + 64 * self.rates.len();
        let mut svg = format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="700" height="{height}" font-family="sans-serif" font-size="13">
<rect width="100%" height="100%" fill="white"/>
<text x="16" y="26" font-size="15" font-weight="bold">Rows a second, as a multiple of Debezium's</text>
"#
        );
        for (number, (name, colour)) in SERIES.iter().enumerate() {
            let x = LEFT + 110.0 * number as f64;
            let _ = writeln!(
                svg,
                r#"<rect x="{x}" y="38" width="12" height="12" fill="{colour}"/><text x="{}" y="49">{name}</text>"#,
                x + 17.0
            );
        }
        for (row, (workload, ours, bare)) in self.rates.iter().enumerate() {
            let top = 66 + 64 * row;
            let _ = writeln!(svg, r#"<text x="16" y="{}">{workload}</text>"#, top + 28);
            let bars = [1.0, *ours, *bare].into_iter().zip(SERIES);
            for (number, (times, (_, colour))) in bars.enumerate() {
                let (y, width) = (top + 16 * number, WIDTH * times / most);
                let _ = writeln!(
                    svg,
                    r#"<rect x="{LEFT}" y="{y}" width="{width:.0}" height="14" fill="{colour}"/><text x="{:.0}" y="{}">{times:.1}</text>"#,
                    LEFT + width + 5.0,
                    y + 12
                );
            }
        }
        std::fs::write(file, svg + "</svg>\n").unwrap();
    }
}
