//! Merges one run of rows' result into the total of the runs before it. The planner adds these nodes when it
//! splits the rows, so no graph names them.

use crate::{
    Status,
    device::GpuSpec,
    graph::{CpuCall, Kernels, Op, Shapes, Signature},
    ops::support::{THREADS, is_active, source},
};

/// `kernel.cu` numbers these in the same order.
#[derive(Clone, Copy, PartialEq)]
pub enum Rule {
    Sum,
    Max,
    Min,
    Same,
    FirstFailure,
    /// The first element to break a check, or −1.
    Verdict,
}

#[derive(Clone, Copy)]
pub struct GroupWindow {
    pub part_groups: usize,
    pub total_groups: usize,
    /// The elements in each group.
    pub width: usize,
}

pub struct Merge {
    pub rule: Rule,
    /// Set if the part has only some of the total's groups.
    pub groups: Option<GroupWindow>,
    /// For a verdict, the elements in a row of what was checked.
    pub stride: usize,
    /// Under a mask, the total's elements from one fit to the next.
    pub fit_stride: usize,
}

impl Merge {
    /// The elements of the part and of the total, and then `groups`.
    fn sizes(&self, shapes: &Shapes) -> [usize; 5] {
        let [part, total] = ["part", "total"].map(|port| shapes.elements(port));
        let window = self.groups.unwrap_or(GroupWindow { part_groups: 1, total_groups: 1, width: 1 });
        [part, total, window.part_groups, window.total_groups, window.width]
    }
}

impl Op for Merge {
    fn signature(&self) -> Signature {
        Signature::new()
            .reads("part", "any[..]")
            // The run's first row and first group, and whether it is the first run.
            .reads("place", "i64[3]")
            .reads("active", "u8[fits]?")
            .updates("total", "any[..]")
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        let [parts, totals, part_groups, total_groups, width] = self.sizes(&call);
        let mask = call.optional::<u8>("active");
        let [row, group, first] = std::array::from_fn(|i| call.read::<i64>("place")[i] as usize);
        let group = self.groups.map_or(0, |_| group);
        let first = first != 0;
        let live = |i: &usize| is_active(mask, mask.map_or(0, |mask| i / self.fit_stride % mask.len()));
        let places = (0..parts)
            .map(|i| (i / (part_groups * width) * total_groups + group) * width + i % (part_groups * width));
        let pairs = places.enumerate().filter(|(_, to)| live(to));
        match self.rule {
            Rule::Verdict => {
                let element = usize::try_from(call.read::<i64>("part")[0]).ok();
                call.refuse("total", element.map(|element| element + row * self.stride));
            }
            Rule::FirstFailure => {
                let part = call.read::<Status>("part");
                let total = call.write::<Status>("total");
                for (from, to) in pairs {
                    total[to] = if first { Status::FINE } else { total[to] }.then(part[from].behind(row));
                }
            }
            rule => {
                let part = call.read::<f64>("part");
                let total = call.write::<f64>("total");
                if first && parts < totals {
                    (0..totals).filter(live).for_each(|i| total[i] = 0.0);
                }
                for (from, to) in pairs {
                    let new = part[from];
                    let old = total[to];
                    total[to] = match rule {
                        _ if first => new,
                        Rule::Sum => old + new,
                        Rule::Max if new > old || new.is_nan() => new,
                        Rule::Min if new < old || new.is_nan() => new,
                        _ => old,
                    };
                }
            }
        }
    }

    fn cuda(&self, shapes: &Shapes, gpu: &GpuSpec) -> Option<Kernels> {
        let sizes = self.sizes(shapes);
        let fits = if shapes.has("active") { shapes.elements("active") } else { 1 };
        let blocks = sizes[1].div_ceil(THREADS).min(8 * gpu.multiprocessors);
        let launch = source("combine", include_str!("kernel.cu")).launch("merge", [blocks, 1, 1], THREADS);
        let launch = launch.args(["part", "place", "active", "total"]).args(sizes);
        let launch = launch.args([fits, self.fit_stride, self.groups.is_some().into()]);
        Some(launch.args([self.rule as usize, self.stride]).into())
    }
}
