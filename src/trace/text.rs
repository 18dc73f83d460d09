//! An analysis as text.

use std::fmt::{self, Display, Formatter};

use super::{Analysis, Crossing, Effort, Failure, Kernel, Kind, Share, short};

/// A table shows this many rows, and adds up the rest.
pub(super) const ROWS: usize = 12;

/// A time to three figures, as on the page.
pub(crate) fn duration(nanoseconds: u64) -> String {
    let units = [(1e9, "s"), (1e6, "ms"), (1e3, "µs")];
    match units.into_iter().find(|unit| nanoseconds as f64 >= 0.9995 * unit.0) {
        Some((size, unit)) => format!("{} {unit}", figures(nanoseconds as f64 / size)),
        None => format!("{nanoseconds} ns"),
    }
}

pub(super) fn percent(part: u64, total: u64) -> String {
    fraction(part as f64 / total.max(1) as f64)
}

fn fraction(part: f64) -> String {
    format!("{:.*}%", usize::from(part < 0.0995), 100.0 * part)
}

fn figures(value: f64) -> String {
    format!("{value:.*}", usize::from(value < 99.95) + usize::from(value < 9.995))
}

/// Replaces control characters: names come from files, and must not be able to drive a terminal.
pub(super) fn plain(text: &str) -> String {
    text.replace(char::is_control, "\u{FFFD}")
}

/// Figures are aligned on the right. The last column has names, which may be of any width.
pub(super) fn table<const N: usize>(
    f: &mut Formatter<'_>,
    heading: &str,
    columns: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> fmt::Result {
    let rows: Vec<_> = [columns.map(String::from)].into_iter().chain(rows).collect();
    let widths =
        Vec::from_iter((0..N - 1).map(|j| rows.iter().map(|row| row[j].chars().count()).fold(0, usize::max)));
    if rows.len() > 1 {
        write!(f, "\n\n{}", plain(heading))?;
        for row in &rows {
            let figures: String =
                row.iter().zip(&widths).map(|(cell, width)| format!("  {cell:>width$}")).collect();
            write!(f, "\n{}", format!("{figures}  {}", plain(&row[N - 1])).trim_end())?;
        }
    }
    Ok(())
}

impl Analysis {
    fn shares(&self, f: &mut Formatter<'_>, [heading, part]: [&str; 2], shares: &[Share]) -> fmt::Result {
        let row = |share: &Share| {
            let timed = |text: String| if share.kind == Kind::Mark { String::new() } else { text };
            let count = if share.count > 0 { share.count.to_string() } else { String::new() };
            [timed(duration(share.time)), timed(percent(share.own, self.time)), count, share.name.clone()]
        };
        table(f, heading, ["Time", part, "Count", ""], shares.iter().map(row))
    }

    fn rates(&self, f: &mut Formatter<'_>, heading: &str, kernels: &[Kernel]) -> fmt::Result {
        let row = |kernel: &Kernel| {
            let rate = |per_second: f64, j: usize| match kernel.of_ceiling {
                _ if per_second == 0.0 => "-".into(),
                Some(parts) => format!("{} ({:>4})", figures(per_second / 1e9), fraction(parts[j])),
                None => figures(per_second / 1e9),
            };
            let time = duration(kernel.time);
            let mean = duration(kernel.time / kernel.count);
            let bytes = rate(kernel.bytes_per_second, 0);
            let flops = rate(kernel.flops_per_second, 1);
            [time, kernel.count.to_string(), mean, bytes, flops, kernel.name.clone()]
        };
        let (shown, rest) = kernels.split_at(kernels.len().min(ROWS));
        let rest = (!rest.is_empty()).then(|| {
            let mut row: [String; 6] = Default::default();
            row[0] = duration(rest.iter().fold(0, |sum, kernel| kernel.time.saturating_add(sum)));
            row[5] = format!("{} more", rest.len());
            row
        });
        table(f, heading, ["Time", "Count", "Each", "GB/s", "GFLOP/s", ""], shown.iter().map(row).chain(rest))
    }
}

impl Failure {
    /// Adds a line on its node, and one on any ridges.
    fn locate(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Some(node) = &self.node else { return Ok(()) };
        let bands =
            if self.bands.is_empty() { String::new() } else { format!(", in {}", self.bands.join(" › ")) };
        let line = match &self.problem {
            Some(problem) => format!("The last node to break down was {node}{bands}: {problem}."),
            None => format!("The last work was {node}{bands}."),
        };
        write!(f, "\n{}", plain(&line))?;
        if !self.ridges.is_empty() {
            let ridges = Vec::from_iter(self.ridges.iter().map(|ridge| format!("{ridge:.2e}")));
            write!(f, "\nThe last ridges were {}.", ridges.join(", "))?;
        }
        Ok(())
    }
}

impl Effort {
    fn row(&self) -> [String; 5] {
        let [steps, restarts, refits] =
            [self.steps, self.restarts, self.refits].map(|count| count.to_string());
        let name = format!("{}: {}", self.name, self.outcome.as_deref().unwrap_or("unfinished"));
        [duration(self.time), steps, restarts, refits, name]
    }
}

impl Crossing {
    fn row(&self) -> [String; 4] {
        let route = format!("{} → {}", short(&self.from), short(&self.to));
        [duration(self.time), self.count.to_string(), figures(self.bytes as f64 / 1e6), route]
    }
}

impl Display for Analysis {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let lines =
            [&self.title, &self.verdict].into_iter().chain(&self.warnings).filter(|line| !line.is_empty());
        f.write_str(&Vec::from_iter(lines.map(|line| plain(line))).join("\n"))?;

        self.failure.iter().try_for_each(|failure| failure.locate(f))?;

        let mut path = self.critical_path.clone();
        let rest = path.split_off(path.len().min(ROWS));
        path.extend(rest.first().map(|first| Share {
            name: format!("{} more", rest.len()),
            count: 0,
            time: rest.iter().map(|share| share.time).sum(),
            own: rest.iter().map(|share| share.own).sum(),
            ..first.clone()
        }));
        self.shares(f, ["Critical path", "Share"], &path)?;
        for device in &self.idle {
            let row = |(cause, time): (&str, u64)| {
                let holder = device.waited_for.as_ref().filter(|_| cause == "peer");
                let cause =
                    holder.map_or(cause.into(), |holder| format!("{cause}, mostly {}", short(holder)));
                [duration(time), percent(time, self.time), cause]
            };
            let heading = format!("Busy and idle time of {}", device.device);
            table(f, &heading, ["Time", "Share", ""], device.by_cause().map(row))?;
        }
        self.shares(f, ["Iterations and runs", "Own share"], &self.iterations)?;
        let traits = self.traits.iter().take(ROWS).map(Effort::row);
        table(f, "The slowest traits", ["Time", "Steps", "Restarts", "Refits", ""], traits)?;
        for device in &self.idle {
            let kernels =
                Vec::from_iter(self.kernels.iter().filter(|kernel| kernel.device == device.device).cloned());
            let measured = kernels.iter().any(|kernel| kernel.of_ceiling.is_some());
            let note = if measured { ", with their parts of its ceiling" } else { "" };
            self.rates(f, &format!("Kernels on {}{note}", device.device), &kernels)?;
        }
        self.rates(f, "Transfers", &self.transfers)?;
        table(f, "Between devices", ["Time", "Count", "MB", ""], self.crossings.iter().map(Crossing::row))?;
        let peaks = self.peak_memory.iter().map(|(name, &bytes)| [figures(bytes as f64 / 1e6), name.clone()]);
        table(f, "Peak memory of arenas and resident data", ["MB", ""], peaks)
    }
}
