//! Python as the host of a request, with its words for remedies and its exceptions.

use fitgraph::{Remedy, Setting};
use fitgraph_bindings::{Column, Failure, Host};
use numpy::PyReadonlyArray1;
use pyo3::prelude::*;

/// `lender` is a `fitgraph._data.Lender`.
pub struct Caller {
    lender: Py<PyAny>,
    raised: Option<PyErr>,
}

#[derive(FromPyObject)]
enum Lent<'py> {
    Numbers(PyReadonlyArray1<'py, f64>),
    Labels(Vec<String>, PyReadonlyArray1<'py, i32>, bool),
}

/// Does some work without the GIL, which is taken again only for the lender's calls and for signals.
pub fn detached<T: Send>(
    lender: Bound<'_, PyAny>,
    work: impl FnOnce(&mut Caller) -> fitgraph_bindings::Result<T> + Send,
) -> PyResult<T> {
    let py = lender.py();
    let mut caller = Caller { lender: lender.unbind(), raised: None };
    py.detach(|| work(&mut caller)).map_err(|failure| caller.raised.unwrap_or_else(|| raise(failure)))
}

/// The exception of the class that `fitgraph.errors` has for it.
pub fn raise(failure: impl Into<Failure>) -> PyErr {
    let described = failure.into().described(word);
    let make = |py: Python<'_>| {
        Ok(PyErr::from_value(py.import("fitgraph.errors")?.call_method1("_of_kind", described)?))
    };
    Python::attach(make).unwrap_or_else(|error: PyErr| error)
}

impl Caller {
    fn call<T>(
        &mut self,
        call: impl FnOnce(&Bound<'_, PyAny>) -> PyResult<T>,
    ) -> fitgraph_bindings::Result<T> {
        // An interpreter that is shutting down can only cancel.
        let result = Python::try_attach(|py| call(self.lender.bind(py))).ok_or(Failure::Host)?;
        result.map_err(|error| {
            self.raised = Some(error);
            Failure::Host
        })
    }
}

impl Host for Caller {
    fn headings(&mut self) -> fitgraph_bindings::Result<Vec<String>> {
        self.call(|lender| lender.call_method0("headings")?.extract())
    }

    fn rows(&mut self) -> fitgraph_bindings::Result<usize> {
        self.call(|lender| lender.call_method0("rows")?.extract())
    }

    fn column(&mut self, name: &str) -> fitgraph_bindings::Result<Column> {
        self.call(|lender| {
            Ok(match lender.call_method1("column", (name,))?.extract()? {
                Lent::Numbers(values) => Column::Numbers(values.as_array().to_vec()),
                Lent::Labels(levels, codes, is_factor) => {
                    Column::Labels { levels, codes: codes.as_array().to_vec(), is_factor }
                }
            })
        })
    }

    fn tick(&mut self, [done, total]: [usize; 2]) -> fitgraph_bindings::Result<()> {
        self.call(|lender| {
            lender.py().check_signals().and_then(|()| lender.call_method1("tick", (done, total)).map(drop))
        })
    }

    fn word(&self, remedy: &Remedy) -> String {
        word(remedy)
    }
}

/// Such as `na={"smoking": [7, 9]}`.
fn word(remedy: &Remedy) -> String {
    let name = fitgraph_bindings::option_name(&remedy.setting);
    let Some(value) = &remedy.value else { return format!("`{name}`") };
    let item = |text: &str| {
        if text.parse::<f64>().is_ok() { text.to_owned() } else { serde_json::json!(text).to_string() }
    };
    let value = match remedy.setting {
        Setting::Missing | Setting::Kept | Setting::Levels => {
            format!("[{}]", Vec::from_iter(value.split(',').map(item)).join(", "))
        }
        _ => item(value),
    };
    match &remedy.column {
        Some(column) => format!("`{name}={{{}: {value}}}`", serde_json::json!(column)),
        None => format!("`{name}={value}`"),
    }
}
