//! Graphs, programs and traces.

use std::path::PathBuf;

use fitgraph::{DType, Error, Inputs, graph::Library, trace::Format};
use fitgraph_bindings::{Failure, Guarded, wait};
use pyo3::{IntoPyObjectExt, prelude::*, types::PyDict};

use crate::{
    fits::Session,
    host::{detached, raise},
    tensors::{self, Resident},
};

#[pyclass(frozen)]
pub struct Graph(fitgraph::graph::Graph);

#[pyclass(frozen)]
pub struct Program(Guarded<fitgraph::Program>);

#[pyclass(frozen)]
pub struct Trace(fitgraph::trace::Trace);

#[pymethods]
impl Graph {
    /// From the text of a graph file.
    #[new]
    fn new(text: &str) -> PyResult<Self> {
        text.parse().map(Self).map_err(raise)
    }

    #[staticmethod]
    fn shipped(name: &str) -> PyResult<Self> {
        Library::standard().graph(name).map(Self).map_err(raise)
    }

    /// `value` is JSON.
    fn set(&self, name: &str, value: &str) -> PyResult<Self> {
        let value: toml::Value = serde_json::from_str(value)
            .map_err(|error| raise(Failure::Option(format!("`{name}` has an {error}"))))?;
        self.0.clone().set(name, value).map(Self).map_err(raise)
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    /// Each input's name, and the type of its elements.
    fn inputs(&self) -> Vec<(&str, Option<String>)> {
        self.0.inputs().map(|(name, dtype, _)| (name, dtype.as_ref().map(DType::to_string))).collect()
    }
}

fn inputs(given: &Bound<'_, PyDict>) -> PyResult<Inputs> {
    given.iter().try_fold(Inputs::new(), |inputs, (name, value)| {
        let name: String = name.extract()?;
        Ok(match value.cast::<Resident>() {
            Ok(resident) => inputs.with(&name, resident.get().inner()),
            Err(_) => inputs.with(&name, tensors::value(&value)?),
        })
    })
}

#[pymethods]
impl Program {
    #[new]
    fn new(
        session: &Session,
        graph: &Graph,
        given: Bound<'_, PyDict>,
        keep: Vec<String>,
        runs: usize,
        lender: Bound<'_, PyAny>,
    ) -> PyResult<Self> {
        let inputs = inputs(&given)?.keeping(keep.iter().map(String::as_str));
        let program =
            detached(lender, |host| wait(host, session.0.engine()?.prepare(&graph.0, inputs, runs)))?;
        Ok(Self(Guarded::new(program)))
    }

    /// The outputs by name, and the report as JSON, with that of the preparation if this is the only run.
    fn run<'py>(
        &self,
        given: Bound<'py, PyDict>,
        keep: Vec<String>,
        is_only: bool,
        lender: Bound<'py, PyAny>,
    ) -> PyResult<(Bound<'py, PyDict>, String)> {
        let (py, inputs) = (lender.py(), inputs(&given)?);
        let outputs = detached(lender, |host| wait(host, self.0.run(inputs)))?;
        let all = PyDict::new(py);
        for (name, value) in outputs.iter() {
            all.set_item(name, tensors::array(py, value))?;
        }
        for name in keep {
            all.set_item(
                &name,
                Resident::of(outputs.resident(&name).map_err(raise)?.clone()).into_bound_py_any(py)?,
            )?;
        }
        let mut report = outputs.report().clone();
        is_only.then(|| report.add(self.0.preparation()));
        Ok((all, serde_json::json!(report).to_string()))
    }

    fn plan(&self) -> String {
        self.0.plan().to_string()
    }
}

#[pymethods]
impl Trace {
    #[new]
    fn new(session: &Session, lender: Bound<'_, PyAny>) -> PyResult<Self> {
        detached(lender, |host| {
            let engine = session.0.engine()?;
            wait(host, async { Ok(Self(engine.trace().await)) })
        })
    }

    #[staticmethod]
    fn read(path: PathBuf) -> PyResult<Self> {
        fitgraph::trace::Trace::read(path).map(Self).map_err(raise)
    }

    fn write(&self, path: PathBuf) -> PyResult<()> {
        self.0.write(path).map_err(raise)
    }

    fn page(&self) -> PyResult<String> {
        let mut page = Vec::new();
        self.0.write_to(Format::Html, &mut page)?;
        String::from_utf8(page).map_err(|error| raise(Error::Internal(error.to_string())))
    }

    fn analysis(&self) -> String {
        self.0.analyse().to_string()
    }
}
