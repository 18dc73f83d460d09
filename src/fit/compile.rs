//! Compiles a family's kernels ahead of need.
//!
//! A formula reaches a kernel only as data, but its sizes choose among a few kernels. So the kernels of any formula are
//! among those of the few models here, which are planned and never fitted.

use std::pin::pin;

use futures_util::future::{BoxFuture, Either, join, select};

use super::evaluate::Runner;
use crate::{
    Engine, Family, Inputs, Report, Result,
    device::GpuSpec,
    fitted::Method,
    graph::Graph,
    model::{Cohort, Integration, Model, Template},
    table::Table,
};

const DENSE: [&str; 7] = [
    "~ a + b",
    "~ s(a) + s(b)",
    "~ s(a) + s(b, bs='cr', k=40)",
    "~ s(a, bs='cr', k=20) + s(b, bs='cr', k=20)",
    "~ te(a, b, k=14)",
    "~ te(a, b, k=19)",
    "~ te(a, b, k=22)",
];
const MIXED: [&str; 2] = ["s(factor(g), bs='re')", "s(factor(g), bs='re') + s(factor(g), a, bs='re')"];
/// Those of a sparse arrow, which has the same kernels for any effects.
const SPARSE: [&str; 2] = ["(a | g) + (1 | h)", "(a + b + a:b | h)"];
const ROWS: usize = 1000;

/// A batch that is small, and one that is as wide as a GPU's.
const WIDTHS: [usize; 2] = [4, 64];

/// The kinds of fit that share their kernels.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Single,
    Traits,
}

/// Puts in the engine's cache all the kernels that a family's formulas need, and reports how many it had to compile.
///
/// They are for the engine's GPUs or, given one, for a GPU that need not be present. A fit that has had to compile does
/// as much for fits of its own kind, so this is only needed for a cache that fits cannot write, or to spare them the wait.
pub fn compile<'a>(
    engine: &'a Engine,
    family: &'a Family,
    gpu: Option<GpuSpec>,
) -> BoxFuture<'a, Result<Report>> {
    Box::pin(for_kinds(engine, family, &[Kind::Single, Kind::Traits], gpu))
}

/// Does some fitting. If that finds the cache wanting, the rest of its kind's kernels compile beside its own, and any failure
/// of theirs is left for a fit that it affects.
pub(super) async fn completing<T>(
    engine: &Engine,
    model: &Model,
    kind: &'static [Kind],
    fitting: impl Future<Output = T>,
) -> (T, Report) {
    let fitting = pin!(fitting);
    let fitting = match select(pin!(engine.next_compile()), fitting).await {
        Either::Left(((), fitting)) => fitting,
        Either::Right((done, _)) => return (done, Report::default()),
    };
    // The kernels of a plain matrix are compiled for its width, and serve no formula.
    if model.terms().design.structure().is_matrix() || !engine.can_cache() {
        return (fitting.await, Report::default());
    }
    let (done, report) = join(fitting, for_kinds(engine, model.family(), kind, None)).await;
    (done, report.unwrap_or_default())
}

async fn for_kinds(
    engine: &Engine,
    family: &Family,
    kinds: &'static [Kind],
    gpu: Option<GpuSpec>,
) -> Result<Report> {
    let planner = engine.clone();
    let family = family.clone();
    engine.compile(engine.compute_as("plan", move || jobs(&planner, &family, kinds)).await?, gpu).await
}

fn jobs(engine: &Engine, family: &Family, kinds: &[Kind]) -> Result<Vec<(Graph, Inputs)>> {
    let column = |cycle: usize| (0..ROWS).map(move |row| (row % cycle) as f64);
    let table = Table::new().with_numbers("a", column(97))?.with_numbers("b", column(89))?;
    let table = table.with_numbers("g", column(ROWS / 4))?.with_numbers("h", column(211))?;
    let effects = MIXED.iter().chain(if family.predictors() == 1 { &SPARSE[..] } else { &[] });
    let mixed = effects.flat_map(|effects| DENSE.map(|dense| format!("{dense} + {effects}")));
    // The Cox model has neither blocks nor batches.
    let mixed = mixed.filter(|_| !family.has_risk_sets());
    let kinds = if family.has_risk_sets() { &[Kind::Single] } else { kinds };
    let widths = kinds.iter().flat_map(|kind| if *kind == Kind::Single { &[1][..] } else { &WIDTHS });
    let mut jobs = Vec::new();
    for formula in DENSE.map(String::from).into_iter().chain(mixed) {
        let left = if family.has_risk_sets() { "Surv(b, trait)" } else { "" };
        let template: Template = format!("{left} {formula}").parse()?;
        let template = template.with(|mut right| {
            if family.description().has_score {
                right = right.with_score("rank_normal(a)")?;
            }
            Ok(if formula.contains('|') { right } else { right.with_integration(Integration::Laplace) })
        })?;
        let cohort = Cohort::new(&table, &template, family.clone(), None)?;
        let runner = Runner::new(engine.clone(), cohort.model(), Method::Reml);
        for &width in widths.clone() {
            jobs.extend(runner.every_job(width)?);
        }
    }
    Ok(jobs)
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;
    use crate::{GpuMode, device::Source, plan::Target};

    #[test]
    fn no_formula_needs_another_kernel() {
        let engine = Engine::new(GpuMode::Off).unwrap();
        let rng = &mut fastrand::Rng::with_seed(1);
        let rows = 30_000;
        let mut table = Table::new();
        for (name, levels) in [("a", 1 << 20), ("b", 1 << 20), ("c", 1 << 20), ("f", 7), ("g", 3000)] {
            table = table.with_numbers(name, (0..rows).map(|_| f64::from(rng.u32(1..=levels)))).unwrap();
        }
        let formulas = [
            "~ 1",
            "~ a + b + factor(f)",
            "~ s(a) + s(b, bs='ps', k=30) + offset(log(c))",
            "~ s(a, b, k=40) + s(c, by=factor(f), bs='cr') + s(f, bs='re')",
            "~ te(a, b, c, k=7) + s(a, bs='cc', k=12)",
            "~ te(a, b, k=32)",
            "~ s(g, bs='re')",
            "~ s(a, k=40) + factor(f) + s(factor(g), bs='re') + s(factor(g), b, bs='re')",
            "~ s(a) + (b | g) + (1 | f)",
            "~ c + s(a, f, bs='fs', k=5)",
        ];
        let mut missed = Vec::new();
        for (family, capability) in [("binomial", 90), ("negbin", 75), ("gaussian", 86), ("gamma", 80)] {
            let family: Family = family.parse().unwrap();
            let sources = |jobs: Vec<(Graph, Inputs)>| -> HashSet<Source> {
                let target = Target::Gpu(GpuSpec::new(capability, 100));
                let plans = jobs.iter().map(|(graph, inputs)| engine.plan(graph, inputs, target).unwrap());
                plans.flat_map(|plan| Vec::from_iter(plan.sources().into_iter().cloned())).collect()
            };
            for (kind, widths) in [(Kind::Single, &[1][..]), (Kind::Traits, &[2, 9, 40, 200])] {
                let known = sources(jobs(&engine, &family, &[kind]).unwrap());
                for formula in formulas {
                    let cohort =
                        Cohort::new(&table, &formula.parse().unwrap(), family.clone(), None).unwrap();
                    let runner = Runner::new(engine.clone(), cohort.model(), Method::Reml);
                    for &width in widths {
                        let needed = sources(runner.every_job(width).unwrap());
                        let new =
                            Vec::from_iter(needed.difference(&known).map(|new| (new.name, &new.defines)));
                        missed.extend(
                            (!new.is_empty())
                                .then(|| format!("{width} {family} fits of {formula} need {new:?}")),
                        );
                    }
                }
            }
        }
        assert!(missed.is_empty(), "{}", missed.join("\n"));
    }
}
