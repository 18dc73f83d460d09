//! For each parser, a function that gives it any bytes and then uses what it made of them.
//!
//! Each returns whether the bytes were accepted, and panics only on a bug. This is also the library of
//! `.ci/fuzz`, so it uses nothing else from the suite.

mod damage;

use std::{
    fmt::Display,
    fs,
    path::PathBuf,
    str::FromStr,
    sync::{Arc, LazyLock},
};

pub use damage::{damage_json, damage_toml};
use fitgraph::{
    DType, Engine, Error, Family, GpuMode, Inputs, Precision, Result, Value, block_on,
    design::Design,
    device::GpuSpec,
    fit::Reported,
    fit::{Predictor, Results, Wanted},
    graph::{Graph, Step},
    model::{Cohort, Formula, Matrices, Model, Template},
    plan::Target,
    table::{Case, Missing, Options, Table},
    trace::Trace,
};
use ndarray::{Array1, Array2, ArrayD, Dimension};
use tempfile::TempDir;

static ENGINE: LazyLock<Engine> =
    LazyLock::new(|| Engine::builder(GpuMode::Off).threads(1).cache(None).build().unwrap());

/// The columns of the models in `tests/fixtures/v1`, and of the formulas among the seeds.
static TABLE: LazyLock<Arc<Table>> = LazyLock::new(|| {
    let wave = |rate: f64| (0..24).map(move |i| 1.5 + (rate * f64::from(i)).sin());
    let table = [("y", 0.3), ("x", 0.7), ("z", 1.1), ("w", 1.9), ("c", 2.3)]
        .into_iter()
        .try_fold(Table::new(), |table, (name, rate)| table.with_numbers(name, wave(rate)))
        .and_then(|table| table.with_numbers("id", (0..24).map(|i| f64::from(i / 2))))
        .and_then(|table| table.with_labels("g", (0..24).map(|i| ["a", "b"][i % 2])))
        .and_then(|table| table.with_labels("h", (0..24).map(|i| [Some("u"), Some("v"), None][i % 5 % 3])));
    Arc::new(table.unwrap())
});

/// A model's formula, and a template for many traits.
pub fn formula(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    if let Some(template) = accepted(text.parse::<Template>())
        && let Ok(again) = template.to_string().parse::<Template>()
    {
        assert_eq!(again.to_string(), template.to_string());
    }
    let Some(formula) = accepted(text.parse::<Formula>()) else { return false };
    assert!(formula.columns().next().is_some());
    // A large `k` is valid, but slow.
    let is_small =
        !bytes.windows(2).any(|pair| pair[0].is_ascii_digit() && b"0123456789eE".contains(&pair[1]));
    if is_small && bytes.len() < 200 {
        accepted(Model::from_formula(&TABLE, &formula, "gaussian".parse().unwrap(), None));
    }
    true
}

/// A `map`'s formula and then, on a line of their own, any indices.
pub fn map(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    let (formula, indices) = text.split_once('\n').unwrap_or((&text, ""));
    let step = Step::op("map").with("formula", formula).reads(["a", "b"]).writes(["out"]);
    let (step, of) =
        if indices.is_empty() { (step, "f64[3, 3]") } else { (step.with("indices", indices), "f64[3]") };
    let graph = Graph::new("map").input("a", "f64[3, 3]").input("b", of).output("out", of).step(step);
    let b = ArrayD::from_elem(&[3, 3][..if indices.is_empty() { 2 } else { 1 }], 0.5);
    let inputs = Inputs::new().with("a", Array2::<f64>::eye(3)).with("b", b);
    accepted(ENGINE.plan(&graph, &inputs, Target::Gpu(GpuSpec::new(90, 132))))
        .map(|_| block_on(ENGINE.run(&graph, inputs)).unwrap())
        .is_some()
}

/// A likelihood file, through its derivatives at one row.
pub fn likelihood(bytes: &[u8]) -> bool {
    let Some(family) = accepted(Family::from_toml(&String::from_utf8_lossy(bytes))) else { return false };
    let starts = Vec::from_iter(family.description().parameters.iter().flat_map(|parameter| parameter.start));
    let family = if starts.is_empty() { family } else { family.with_parameters(&starts).unwrap() };
    let [data, predictors] = [family.description().data.len(), family.predictors()]
        .map(|count| if count > 1 { vec![1, count, 1] } else { vec![1, 1] });
    let of = format!("f64{predictors:?}");
    let step = Step::op("row-terms").with("family", "$family").reads(["y", "eta"]).writes(["score"]);
    let graph = Graph::new("row").with_family(&family).input("y", &format!("f64{data:?}")).input("eta", &of);
    let graph = graph.output("score", &of).step(step);
    let inputs =
        Inputs::new().with("y", ArrayD::from_elem(data, 0.5)).with("eta", ArrayD::from_elem(predictors, 0.5));
    ENGINE.plan(&graph, &inputs, Target::Gpu(GpuSpec::new(90, 132))).unwrap();
    accepted(block_on(ENGINE.run(&graph, inputs))).is_some()
}

/// A graph's file, through validation and planning, and through a run if that is sure to be short.
pub fn graph(bytes: &[u8]) -> bool {
    let Some(graph) = accepted(String::from_utf8_lossy(bytes).parse::<Graph>()) else { return false };
    // Texts are compared, since a parameter may be NaN.
    let text = graph.to_toml();
    assert_eq!(text.parse::<Graph>().unwrap().to_toml(), text);
    if accepted(graph.validate(ENGINE.library())).is_none() {
        return false;
    }
    let Some(inputs) = small_inputs(&graph, &text) else { return true };
    let Some(plan) = accepted(ENGINE.plan(&graph, &inputs, Target::Cpu)) else { return true };
    assert!(plan.to_string().contains(graph.name()) && plan.to_dot().starts_with("digraph"));
    let on_gpu = ENGINE.plan(&graph, &inputs, Target::Gpu(GpuSpec::new(90, 132)));
    assert!(matches!(on_gpu, Ok(_) | Err(Error::Gpu(_))), "{:?}", on_gpu.err());
    let caps = text.lines().filter_map(|line| line.strip_prefix("cap = ")?.parse::<f64>().ok());
    if plan.arena_bytes() < 1 << 16 && caps.product::<f64>() < 1e4 {
        match block_on(ENGINE.run(&graph, inputs)) {
            Err(Error::Numerical { .. }) => {}
            other => _ = accepted(other),
        }
    }
    true
}

/// Every symbol is 2. There are none if a fixed size is large.
fn small_inputs(graph: &Graph, text: &str) -> Option<Inputs> {
    let declared: toml::Table = text.parse().unwrap();
    let size = |dim: &str| {
        dim.split('+').try_fold(0usize, |sum, term| sum.checked_add(term.trim().parse().unwrap_or(2)))
    };
    graph.inputs().try_fold(Inputs::new(), |inputs, (name, dtype, _)| {
        let dims = declared["inputs"][name].as_str()?.split(['[', ']']).nth(1).unwrap_or_default();
        let shape: Vec<_> = dims.split_terminator(',').map(size).collect::<Option<_>>()?;
        shape.iter().try_fold(1usize, |all, &size| all.checked_mul(size.max(1)).filter(|&all| all < 999))?;
        let values =
            ArrayD::from_shape_fn(shape, |index| 1.0 / (1 + index.slice().iter().sum::<usize>()) as f64);
        Some(match dtype? {
            DType::Design => inputs.with(name, Design::new(values.into_dimensionality().ok()?)),
            DType::I64 => inputs.with(name, values.mapv(|value| (1.0 / value) as i64 - 1)),
            DType::I32 => inputs.with(name, values.mapv(|value| value as i32)),
            DType::U8 => inputs.with(name, values.mapv(|value| value as u8)),
            _ => inputs.with(name, values),
        })
    })
}

/// Delimited text. After a form feed come any options, a line each, and after another any file to join.
pub fn table(bytes: &[u8]) -> bool {
    // Another crate reads Parquet, and its panics are caught.
    let parts = bytes.splitn(3, |&byte| byte == b'\x0c');
    let mut parts = parts.map(|part| if part.starts_with(b"PAR1") { &[] } else { part });
    let (folder, mut options) = (Folder::new(), Options::default());
    let path = folder.write("main", parts.next().unwrap());
    for line in String::from_utf8_lossy(parts.next().unwrap_or_default()).lines() {
        match line.split_once(' ').unwrap_or((line, "")) {
            ("na", value) => options.missing.extend(value.parse().ok()),
            ("case", value) => options.cases.extend(value.parse().ok()),
            ("decimal", value) => options.decimal = value.parse().ok(),
            ("text", value) => options.text.push(value.into()),
            ("id", value) => options.id.push(value.into()),
            ("loose", _) => options.loose_ids = true,
            _ => options.repeated_ids = true,
        }
    }
    options.join.extend(parts.map(|joined| folder.write("joined", joined)));
    if let Some((table, traits)) = accepted(Table::read_with_traits(&path, ["x"], &["y*".into()], &options)) {
        traits.for_each(|own| _ = accepted(own));
        check_column(&table, "x");
    }
    let Some(table) = accepted(Table::read(&path, ["y", "x"], &options)) else { return false };
    ["y", "x"].into_iter().for_each(|name| check_column(&table, name));
    accepted(Model::from_formula(&table, &"y ~ x".parse().unwrap(), "gaussian".parse().unwrap(), None));
    true
}

fn check_column(table: &Table, name: &str) {
    let count = table.labels(name).map_or_else(|_| table.numbers(name).unwrap().len(), Iterator::count);
    assert_eq!(count, table.rows());
    assert!(table.place(name, count - 1).starts_with("line "));
}

/// A NumPy file, as each type of buffer and as a model's design.
pub fn npy(bytes: &[u8]) -> bool {
    let folder = Folder::new();
    let path = folder.write("X.npy", bytes);
    let read = [DType::F64, DType::I64, DType::U8, DType::Design]
        .map(|dtype| accepted(Value::read_npy(&path, dtype)));
    if read[3].is_some() {
        Value::from(Array1::from(vec![1.0, 2.0])).write_npy(&folder.0.path().join("y.npy")).unwrap();
        accepted(
            Matrices::read(folder.0.path()).and_then(|own| Model::from_matrices(own, "gaussian".parse()?)),
        );
    }
    read[0].is_some()
}

/// A saved model, through prediction and plotting.
pub fn model(bytes: &[u8]) -> bool {
    let folder = Folder::new();
    let Some(predictor) = accepted(Predictor::load(&folder.write("model.json", bytes))) else { return false };
    let mut wanted = Wanted::default();
    wanted.terms = true;
    if let Some(prediction) = accepted(block_on(predictor.predict(&ENGINE, TABLE.clone(), &wanted))) {
        assert_eq!(prediction.fitted.eta.len(), TABLE.rows());
    }
    _ = predictor.plot(&folder.0.path().join("plot.svg"));
    true
}

/// A trace, through analysis and both writers.
pub fn trace(bytes: &[u8]) -> bool {
    let folder = Folder::new();
    let Some(trace) = accepted(Trace::read(folder.write("trace", bytes))) else { return false };
    let analysis = trace.analyse();
    assert_eq!(analysis.critical_path.iter().map(|share| share.time).sum::<u64>(), analysis.time);
    _ = (analysis.to_string(), analysis.compare(&analysis).to_string());
    ["out.json", "out.html"].into_iter().for_each(|name| trace.write(folder.0.path().join(name)).unwrap());
    true
}

/// The table of results that a run of many traits resumes from.
pub fn results(bytes: &[u8]) -> bool {
    static COHORT: LazyLock<Cohort> = LazyLock::new(|| {
        Cohort::new(&TABLE, &"~ x".parse().unwrap(), "gaussian".parse().unwrap(), None).unwrap()
    });
    let folder = Folder::new();
    let path = folder.write("results.csv", bytes);
    let reported = Reported { level: 0.95, exponentiate: false, test_terms: false };
    let open = || Results::open(&path, &COHORT, reported, &[], []);
    let Some(mut results) = accepted(open()) else {
        assert_eq!(fs::read(&path).unwrap(), bytes);
        return false;
    };
    results
        .add("new", &Err(Error::Input { name: "new".into(), problem: "failed".into() }), ToString::to_string)
        .unwrap();
    results.finish(["new", "y"]).unwrap();
    assert!(open().unwrap().verdict("new").is_some());
    true
}

/// The name of an option whose value has a syntax of its own, a space, and that value.
pub fn options(bytes: &[u8]) -> bool {
    fn parses<T: FromStr<Err: Display>>(text: &str) -> bool {
        text.parse::<T>().inspect_err(|error| assert!(!error.to_string().is_empty())).is_ok()
    }
    match String::from_utf8_lossy(bytes).split_once(' ') {
        Some(("family", text)) => accepted(text.parse::<Family>())
            .inspect(|family| assert_eq!(family.to_string().parse::<Family>().unwrap(), *family))
            .is_some(),
        Some(("na", text)) => parses::<Missing>(text),
        Some(("case", text)) => parses::<Case>(text),
        Some(("gpu", text)) => parses::<GpuMode>(text),
        Some(("precision", text)) => parses::<Precision>(text),
        _ => false,
    }
}

/// A refusal must blame the input, as those that exit 2 do.
fn accepted<T>(result: Result<T>) -> Option<T> {
    match result {
        Ok(value) => Some(value),
        Err(Error::Graph { .. } | Error::Input { .. } | Error::Formula { .. } | Error::File { .. }) => None,
        Err(other) => panic!("bad input gave `{other}`"),
    }
}

struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn write(&self, name: &str, bytes: &[u8]) -> PathBuf {
        let path = self.0.path().join(name);
        fs::write(&path, bytes).map(|()| path).unwrap()
    }
}
