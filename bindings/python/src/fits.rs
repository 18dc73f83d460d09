//! Requests for fits and about models.

use fitgraph::{fit::Predictor, model::Matrices};
use fitgraph_bindings::{Answer, Failure, Values};
use numpy::{IntoPyArray, PyReadonlyArray1, PyReadonlyArray2};
use pyo3::{IntoPyObjectExt, prelude::*, types::PyDict};

use crate::host::{detached, raise};

#[pyclass(frozen)]
pub struct Session(pub fitgraph_bindings::Session);

#[pyclass(frozen)]
pub struct Design(fitgraph_bindings::Design);

#[pyclass(frozen, from_py_object, module = "fitgraph._native")]
#[derive(Clone)]
pub struct Model(Predictor);

/// JSON, each frame as a list of headings and columns, and any model.
type Reply<'py> = (String, Bound<'py, PyDict>, Option<Model>);

fn reply(py: Python<'_>, answer: Answer) -> PyResult<Reply<'_>> {
    let frames = PyDict::new(py);
    for (name, frame) in answer.frames {
        let column = |(heading, values)| match values {
            Values::Numbers(values) => Ok((heading, values.into_pyarray(py).into_any())),
            Values::Text(values) => values.into_bound_py_any(py).map(|values| (heading, values)),
        };
        frames.set_item(name, frame.into_iter().map(column).collect::<PyResult<Vec<_>>>()?)?;
    }
    Ok((answer.json.to_string(), frames, answer.model.map(Model)))
}

#[pymethods]
impl Session {
    #[new]
    fn new(settings: &str) -> PyResult<Self> {
        fitgraph_bindings::Session::new(settings).map(Self).map_err(raise)
    }

    fn ask<'py>(
        &self,
        verb: &str,
        request: &str,
        models: Vec<Model>,
        lender: Bound<'py, PyAny>,
    ) -> PyResult<Reply<'py>> {
        let models = Vec::from_iter(models.into_iter().map(|model| model.0));
        reply(lender.py(), detached(lender, |host| self.0.ask(verb, request, &models, host))?)
    }

    fn design<'py>(&self, request: &str, lender: Bound<'py, PyAny>) -> PyResult<(Design, Reply<'py>)> {
        let py = lender.py();
        let (design, answer) =
            detached(lender, |host| fitgraph_bindings::Design::new(&self.0, request, host))?;
        Ok((Design(design), reply(py, answer)?))
    }

    /// `columns` are y, any weights and any offset.
    fn fit_matrices<'py>(
        &self,
        x: PyReadonlyArray2<'py, f64>,
        columns: (
            PyReadonlyArray1<'py, f64>,
            Option<PyReadonlyArray1<'py, f64>>,
            Option<PyReadonlyArray1<'py, f64>>,
        ),
        penalties: Vec<PyReadonlyArray2<'py, f64>>,
        request: &str,
        lender: Bound<'py, PyAny>,
    ) -> PyResult<Reply<'py>> {
        let (y, weights, offset) = columns;
        let mut matrices = Matrices::new(x.as_array().to_owned(), y.as_array().to_owned());
        [matrices.weights, matrices.offset] =
            [weights, offset].map(|column| column.map(|column| column.as_array().to_owned()));
        matrices.penalties = penalties.iter().map(|penalty| penalty.as_array().to_owned()).collect();
        reply(lender.py(), detached(lender, |host| self.0.fit_matrices(matrices, request, host))?)
    }
}

#[pymethods]
impl Design {
    fn ask<'py>(
        &self,
        verb: &str,
        request: &str,
        models: Vec<Model>,
        lender: Bound<'py, PyAny>,
    ) -> PyResult<Reply<'py>> {
        let start = models.first().map(|model| &model.0);
        reply(lender.py(), detached(lender, |host| self.0.ask(verb, request, start, host))?)
    }
}

#[pymethods]
impl Model {
    /// From the text of a model file.
    #[new]
    fn new(text: &str) -> PyResult<Self> {
        serde_json::from_str(text).map(Self).map_err(|error| raise(Failure::Option(error.to_string())))
    }

    fn __getnewargs__(&self) -> (String,) {
        (serde_json::to_string(&self.0).expect("a model's keys are all text"),)
    }
}
