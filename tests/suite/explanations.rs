//! What a trace explains: a large fit's rounds, a split fit's devices, a scan's traits, and a failure.

use std::{collections::HashMap, num::NonZero};

use fitgraph::{
    Inputs,
    engine::Builder,
    fit::{Options, fit, fit_traits},
    graph::{Graph, Step},
    model::{Cohort, Model},
    table::Table,
    trace::{Kind, Recorder, Span, Trace},
};
use ndarray::{Array1, array};

use crate::{
    recording::{assert_sound, recording, samples, spans},
    support::*,
};

/// Binary traits `y0`, `y1` and so on, each a curve in `x`.
fn table(rows: usize, traits: usize) -> Table {
    let rng = &mut fastrand::Rng::with_seed(1);
    let x = random(rng, rows).to_vec();
    (0..traits).fold(Table::new().with_numbers("x", x.clone()).unwrap(), |table, j| {
        let y = Vec::from_iter(x.iter().map(|x| response(rng, "binomial", (3.0 * x + j as f64).sin())));
        table.with_numbers(&format!("y{j}"), y).unwrap()
    })
}

fn model(rows: usize) -> Model {
    let formula = "y0 ~ s(x, bs='cr')".parse().unwrap();
    Model::from_formula(&table(rows, 1), &formula, "binomial".parse().unwrap(), None).unwrap()
}

fn band_around(trace: &Trace, span: &Span, name: &str) -> Option<u32> {
    std::iter::successors(span.within, |&band| trace.spans[band as usize].within)
        .find(|&band| trace.label(&trace.spans[band as usize]).name == name)
}

/// Why the first run of a node was on its device.
fn placed(trace: &Trace, node: &str) -> String {
    let details = &trace.label(spans(trace, Kind::Node, node)[0]).details;
    details.iter().find(|(term, _)| term == "Placed").unwrap().1.clone()
}

async fn each_round_of_a_large_fit_holds_its_pass(builder: Builder) {
    let engine = recording(builder);
    let mut options = Options::default();
    options.progress = Some(std::sync::Arc::new(|_| ()));
    let fit = fit(&engine, &model(60_000), &options).await.unwrap();
    let trace = engine.trace().await;
    assert_sound(&trace);
    let passes = spans(&trace, Kind::Node, "pirls-pass");
    let rounds = Vec::from_iter(passes.iter().filter_map(|pass| band_around(&trace, pass, "REML")));
    assert!(rounds.len() as u64 >= fit.execution.ops["round-judge"] && rounds.len() > 1, "{rounds:?}");
    let steps = spans(&trace, Kind::Band, "λ step");
    assert!(!steps.is_empty() && steps.iter().all(|step| band_around(&trace, step, "REML").is_some()));
    assert!(spans(&trace, Kind::Band, "REML").iter().any(|round| round.number == Some(2)));
}

async fn a_split_fit_has_whole_curves_and_says_what_crossed_and_why(builder: Builder) {
    let mut curves = Vec::new();
    let splits = [builder.clone(), builder.clone().memory_limit(3_000_000), builder.devices([0, 0])];
    let mut trace = Trace::default();
    for builder in splits {
        let engine = recording(builder);
        fit(&engine, &model(140_000), &Options::default()).await.unwrap();
        trace = engine.trace().await;
        let deviances = samples(&trace, "deviance");
        curves.push([f64::min, f64::max].map(|pick| deviances.iter().copied().reduce(pick).unwrap()));
    }
    // A sum over some of the rows would be far below the least.
    curves.iter().for_each(|curve| assert_near("the least deviance", curve[0] / curves[0][0], 1.0, 1e-3));

    assert_sound(&trace);
    let analysis = trace.analyse();
    let [first, second] = &analysis.idle[..] else { panic!("{:?}", analysis.idle) };
    assert!(second.peer > 0 && second.waited_for.as_ref() == Some(&first.device), "{second:?}");
    let sums = analysis.crossings.iter().find(|own| (&own.from, &own.to) == (&second.device, &first.device));
    assert!(sums.unwrap().copies.iter().any(|name| name.contains("gram")), "{sums:?}");
    assert!(placed(&trace, "pirls-pass").ends_with(" of the 140000."));
    assert!(placed(&trace, "cholesky").contains("not predicted to pay"));
}

async fn a_node_says_that_it_was_pinned(builder: Builder) {
    let copy = |name: &str| {
        Step::op("copy").named(name).reads(["from = a"]).writes([format!("to = {name}").as_str()])
    };
    let graph = Graph::new("g").input("a", "f64[k]").output("b", "f64[k]").output("c", "f64[k]");
    let engine = recording(builder.devices([0, 0]));
    let inputs = Inputs::new().with("a", Array1::<f64>::ones(9));
    engine.run(&graph.step(copy("b").on(1)).step(copy("c")), inputs).await.unwrap();
    let trace = engine.trace().await;
    assert_eq!(placed(&trace, "b"), "It is pinned there.");
    assert!(placed(&trace, "c").contains("predicted"));
}

async fn each_batch_has_its_traits_its_runs_and_its_curves(builder: Builder) {
    let (engine, mut table) =
        (recording(builder), table(3000, 12).with_numbers("none", [0.0; 3000]).unwrap());
    let cohort =
        Cohort::new(&table, &"~ s(x, bs='cr')".parse().unwrap(), "binomial".parse().unwrap(), None).unwrap();
    let names = (0..12).map(|j| format!("y{j}")).chain(["none".into()]);
    let traits = Vec::from_iter(names.map(|name| table.take_trait(&name)));
    let mut options = Options::default();
    options.batch = NonZero::new(3);
    let mut steps = HashMap::new();
    let finished = |name: &str, fit: fitgraph::Result<fitgraph::fit::Fit>| {
        steps.insert(name.to_owned(), fit.ok().map(|fit| fit.iterations));
        Ok(())
    };
    fit_traits(&engine, &cohort, traits.into_iter(), &options, finished).await.unwrap();
    let trace = engine.trace().await;
    assert_sound(&trace);

    let (efforts, batches) = (trace.analyse().traits, spans(&trace, Kind::Band, "batch"));
    assert!(efforts.len() == 13 && batches.len() >= 4);
    for effort in efforts.iter().filter(|effort| effort.restarts == 0) {
        assert_eq!((!effort.has_failed).then_some(effort.steps as usize), steps[&effort.name], "{effort:?}");
    }
    let [charged, whole]: [u64; 2] =
        [efforts.iter().map(|effort| effort.time).sum(), batches.iter().map(|batch| batch.time()).sum()];
    assert!(0 < charged && charged <= whole);
    // The batches run at once, and each curve's points are those of its own nodes.
    for step in spans(&trace, Kind::Node, "reml-step") {
        let mut own =
            trace.samples.iter().filter(|sample| sample.time == step.end && sample.within.is_some());
        assert!(own.any(|sample| sample.within == band_around(&trace, step, "batch")), "{step:?}");
    }
}

async fn a_failure_has_its_node_its_bands_and_its_ridges(builder: Builder) {
    let engine = recording(builder);
    let factor = Step::op("cholesky").reads(["matrix", "ridge"]).writes(["factor", "status"]);
    let graph = Graph::new("g").input("matrix", "f64[fits, p, p]");
    let retry = Step::retry("status", "ridge", [factor]).named("mend").with("first", 0.001).with("tries", 3);
    let graph = graph.output("factor", "f64[fits, p, p]").output("ridge", "f64[fits]");
    let graph = graph.local("status", "status[fits]").step(retry);
    let _band = engine.recorder().band("fold", 2);
    let error =
        engine.run(&graph, Inputs::new().with("matrix", array![[[1.0, 2.0], [2.0, 1.0]]])).await.unwrap_err();
    assert!(matches!(error, fitgraph::Error::Numerical { .. }), "{error}");
    let mut trace = engine.trace().await;
    assert_eq!(trace.analyse().failure, None);
    trace.header.failure = Some(error.to_string());

    let analysis = trace.analyse();
    let failure = analysis.failure.as_ref().unwrap();
    assert_eq!(failure.node.as_deref(), Some("g/mend/cholesky"));
    assert!(failure.problem.as_ref().unwrap().contains("not positive definite"));
    assert_eq!(failure.bands, ["fold 2", "run g"]);
    assert_close(
        "the ridges",
        Array1::from(failure.ridges.clone()).view(),
        array![1e-3, 1e-2, 1e-1].view(),
        1e-12,
    );
    assert!(analysis.to_string().contains("The last ridges were 1.00e-3, 1.00e-2, 1.00e-1."));
}

on_every_executor!(
    each_round_of_a_large_fit_holds_its_pass,
    a_split_fit_has_whole_curves_and_says_what_crossed_and_why,
    a_node_says_that_it_was_pinned,
    each_batch_has_its_traits_its_runs_and_its_curves,
    a_failure_has_its_node_its_bands_and_its_ridges,
);

#[test]
fn a_strands_bands_hold_only_its_own_work() {
    let engine = cpu_builder().recorder(Recorder::new()).build().unwrap();
    let _study = engine.recorder().band("study", 1);
    let folds = [engine.strand(), engine.strand()];
    let _bands = [1, 2].map(|number| folds[number - 1].recorder().band("fold", number));
    folds[0].recorder().mark("first");
    engine.recorder().mark("neither");
    let trace = engine.recorder().trace();
    let around = |name| trace.spans[spans(&trace, Kind::Mark, name)[0].within.unwrap() as usize].clone();
    assert_eq!((trace.label(&around("first")).name.as_str(), around("first").number), ("fold", Some(1)));
    assert_eq!(trace.label(&around("neither")).name, "study");
}
