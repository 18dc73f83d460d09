//! Two analyses side by side.

use std::{
    cmp::Reverse,
    fmt::{self, Display, Formatter},
};

use indexmap::IndexMap;

use super::{
    Analysis, Kernel, Share,
    text::{ROWS, duration, plain, table},
};

/// A name, a count and a time.
type Item<'a> = (&'a str, u64, u64);

impl Analysis {
    /// Prints what changed from this one to `after`, the largest changes first. Parts are matched by name.
    pub fn compare<'a>(&'a self, after: &'a Self) -> impl Display + 'a {
        fmt::from_fn(move |f| {
            let both = [self, after];
            for (side, analysis) in ["A", "B"].into_iter().zip(both) {
                writeln!(f, "{side}: {}", plain(&analysis.title))?;
                analysis.warnings.iter().try_for_each(|warning| writeln!(f, "   {}", plain(warning)))?;
            }
            let a = duration(self.time);
            let b = duration(after.time);
            let ratio = ratio(self.time, after.time);
            write!(f, "A took {a}, and B {b}: {ratio}.")?;
            changes(f, "Critical path", both.map(|side| shares(&side.critical_path)))?;
            let causes = |side: &'a Self| {
                side.idle.iter().flat_map(|device| device.by_cause()).map(|(cause, time)| (cause, 0, time))
            };
            changes(f, "Busy and idle time", both.map(causes))?;
            changes(f, "Iterations and runs", both.map(|side| shares(&side.iterations)))?;
            changes(f, "Kernels", both.map(|side| kernels(&side.kernels)))?;
            changes(f, "Transfers", both.map(|side| kernels(&side.transfers)))
        })
    }
}

fn shares(shares: &[Share]) -> impl Iterator<Item = Item<'_>> {
    shares.iter().map(|share| (share.name.as_str(), share.count, share.time))
}

fn kernels(kernels: &[Kernel]) -> impl Iterator<Item = Item<'_>> {
    kernels.iter().map(|kernel| (kernel.name.as_str(), kernel.count, kernel.time))
}

fn ratio(a: u64, b: u64) -> String {
    if a > 0 && b > 0 { format!("{:.2}×", b as f64 / a as f64) } else { "-".into() }
}

fn changes<'a>(
    f: &mut Formatter<'_>,
    heading: &str,
    sides: [impl Iterator<Item = Item<'a>>; 2],
) -> fmt::Result {
    let mut totals = IndexMap::<&str, [(u64, u64); 2]>::new();
    for (side, items) in sides.into_iter().enumerate() {
        for (name, count, time) in items.filter(|item| item.1 > 0 || item.2 > 0) {
            let total = &mut totals.entry(name).or_default()[side];
            *total = (total.0 + count, total.1.saturating_add(time));
        }
    }
    totals.sort_by_cached_key(|_, [a, b]| Reverse(a.1.abs_diff(b.1)));
    // Marks take no time, and are worth a row whatever else changed.
    let shown = totals.iter().enumerate().filter(|(i, (_, [a, b]))| *i < ROWS || a.1.max(b.1) == 0);
    let rows = shown.map(|(_, (name, &[a, b]))| {
        let time = |time: u64| if time > 0 { duration(time) } else { "-".into() };
        let sign = ["-", "", "+"][(b.1.cmp(&a.1) as isize + 1) as usize];
        let counts = if a.0.max(b.0) > 0 { format!("{} → {}", a.0, b.0) } else { String::new() };
        let change = format!("{sign}{}", time(a.1.abs_diff(b.1)));
        [time(a.1), time(b.1), change, ratio(a.1, b.1), counts, name.to_string()]
    });
    table(f, heading, ["A", "B", "Change", "Ratio", "Count", ""], rows)
}
