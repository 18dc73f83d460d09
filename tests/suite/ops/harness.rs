//! Runs one op on given values, and compares all that it writes with what a reference expects.

use fastrand::Rng;
use fitgraph::{
    Element, Engine, Inputs, Outputs, Status, Value,
    design::Design,
    graph::{Graph, Step},
};
use ndarray::{Array, Array1, Array3, ArrayD, Dimension, IxDyn, ShapeBuilder, Slice};

use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Size {
    Zero,
    One,
    Odd,
    Large,
    /// Odd, but for this dimension, which is zero.
    Hollow(usize),
}

/// Draws a case's sizes and values.
pub struct Draw {
    pub size: Size,
    pub rng: Rng,
    /// The dimensions that have been drawn.
    pub dims: usize,
}

impl Draw {
    pub fn new(size: Size) -> Self {
        Self { size, rng: Rng::with_seed(1), dims: 0 }
    }

    /// Each is given as its odd size and its large one.
    pub fn dims<const N: usize>(&mut self, sizes: [(usize, usize); N]) -> [usize; N] {
        sizes.map(|(odd, large)| {
            self.dims += 1;
            match self.size {
                Size::Zero => 0,
                Size::One => 1,
                Size::Hollow(empty) if empty == self.dims - 1 => 0,
                Size::Odd | Size::Hollow(_) => odd,
                Size::Large => large,
            }
        })
    }

    pub fn values<D: Dimension>(&mut self, shape: impl ShapeBuilder<Dim = D>) -> Array<f64, D> {
        random(&mut self.rng, shape)
    }

    /// A definite matrix for each fit.
    pub fn definite(&mut self, fits: usize, p: usize) -> Array3<f64> {
        let mut all = Array3::zeros((fits, p, p));
        all.outer_iter_mut().for_each(|mut own| own.assign(&definite(&mut self.rng, p)));
        all
    }

    /// With curves, a factor and a spline among its columns, and then products, if there are enough.
    pub fn design(&mut self, n: usize, q: usize) -> Design {
        if q > 100 || q == 37 {
            let (design, products): (_, &[&[_]]) = (
                self.design(n, q - 26),
                &[&[Part::Factor(2), Part::Spline(4), Part::Dense(1)], &[Part::Dense(3), Part::Dense(6)]],
            );
            products.iter().fold(design, |design, parts| with_product(&mut self.rng, design, parts).0)
        } else if q > 10 && q % 2 == 1 {
            let blocks = [Part::Curves(2), Part::Factor(3), Part::Spline(5)];
            let dense = design(&mut self.rng, n, q - 10, &[], &[]);
            blocks.into_iter().fold(dense, |design, part| with_product(&mut self.rng, design, &[part]).0)
        } else if q > 10 {
            design(&mut self.rng, n, q - 8, &[3], &[5])
        } else {
            design(&mut self.rng, n, q, &[], &[])
        }
    }
}

/// An input in C order, in Fortran order, and as a view with gaps and a reversed axis.
pub trait Input {
    fn layouts(self) -> (String, [Value; 3]);
}

fn declaration(element: &str, shape: &[usize]) -> String {
    format!("{}{shape:?}", element.rsplit(':').next().unwrap().to_lowercase())
}

fn rearranged<T: Element>(array: &ArrayD<T>) -> [ArrayD<T>; 2] {
    let mut fortran = Array::from_elem(IxDyn(array.shape()).f(), T::zeroed());
    let mut gaps = Array::from_elem(Vec::from_iter(array.shape().iter().map(|size| 2 * size)), T::zeroed());
    gaps.slice_each_axis_inplace(|axis| Slice::new(0, None, if axis.axis.0 == 0 { -2 } else { 2 }));
    fortran.assign(array);
    gaps.assign(array);
    [fortran, gaps]
}

/// Rearranging is tried at the odd sizes, so a large array is spared it.
const MOST_REARRANGED: usize = 100_000;

impl<T: Element, D: Dimension> Input for Array<T, D> {
    fn layouts(self) -> (String, [Value; 3]) {
        let (of, array) = (declaration(std::any::type_name::<T>(), self.shape()), self.into_dyn());
        let others = (array.len() <= MOST_REARRANGED).then(|| rearranged(&array));
        let plain = Value::from(array);
        let [fortran, gaps] = others
            .map_or([plain.clone(), plain.clone()], |[fortran, gaps]| [fortran.into(), gaps.view().into()]);
        (of, [plain, fortran, gaps])
    }
}

impl Input for Design {
    fn layouts(self) -> (String, [Value; 3]) {
        let (of, plain) = (declaration("design", &[self.rows(), self.columns()]), Value::from(self));
        (of, [plain.clone(), plain.clone(), plain])
    }
}

/// A matrix that is to be given as a design.
pub struct Dense(pub ndarray::Array2<f64>);

impl Input for Dense {
    fn layouts(self) -> (String, [Value; 3]) {
        let others = if self.0.len() <= MOST_REARRANGED {
            rearranged(&self.0.clone().into_dyn())
        } else {
            return Design::new(self.0).layouts();
        };
        let (of, [plain, ..]) = Design::new(self.0).layouts();
        let [fortran, gaps] = others.map(|matrix| Design::new(matrix.into_dimensionality().unwrap()).into());
        (of, [plain, fortran, gaps])
    }
}

#[derive(Clone)]
pub struct Case {
    graph: Graph,
    step: Step,
    inputs: [Inputs; 3],
    wanted: Vec<(&'static str, Value)>,
    /// What each updated port starts with.
    updated: Vec<(&'static str, Value)>,
    /// As a part of each output's largest element.
    tolerance: f64,
}

impl Case {
    pub fn new(op: &str) -> Self {
        Self {
            graph: Graph::new("case"),
            step: Step::op(op),
            inputs: Default::default(),
            wanted: Vec::new(),
            updated: Vec::new(),
            tolerance: 1e-12,
        }
    }

    pub fn with(self, param: &str, value: impl Into<toml::Value>) -> Self {
        Self { step: self.step.with(param, value), ..self }
    }

    pub fn within(self, tolerance: f64) -> Self {
        Self { tolerance, ..self }
    }

    fn input(mut self, name: &str, input: impl Input) -> Self {
        let (of, layouts) = input.layouts();
        self.inputs
            .iter_mut()
            .zip(layouts)
            .for_each(|(inputs, value)| *inputs = inputs.clone().with(name, value));
        Self { graph: self.graph.input(name, &of), ..self }
    }

    fn output<T: Element, D: Dimension>(mut self, port: &'static str, want: Array<T, D>) -> Self {
        let of = declaration(std::any::type_name::<T>(), want.shape());
        self.wanted.push((port, want.into()));
        Self { graph: self.graph.output(port, &of), ..self }
    }

    pub fn reads(self, port: &str, input: impl Input) -> Self {
        Self { step: self.step.clone().reads([port]), ..self.input(port, input) }
    }

    pub fn writes<T: Element, D: Dimension>(self, port: &'static str, want: Array<T, D>) -> Self {
        Self { step: self.step.clone().writes([port]), ..self.output(port, want) }
    }

    pub fn updates<T: Element, D: Dimension>(
        self,
        port: &'static str,
        before: Array<T, D>,
        after: Array<T, D>,
    ) -> Self {
        let (name, step) = (format!("{port}_before"), self.step.clone().updates([port]));
        let copy = Step::op("copy").reads([&*format!("from = {name}")]).writes([&*format!("to = {port}")]);
        let mut case = self.input(&name, before.clone()).output(port, after);
        case.updated.push((port, before.into()));
        Self { graph: case.graph.step(copy), step, ..case }
    }

    pub fn job(&self) -> (Graph, Inputs) {
        (self.graph.clone().step(self.step.clone()), self.inputs[0].clone())
    }

    /// The same with every other fit masked from the first, unless it takes no mask or names one already. Returns the
    /// ports that then differ from the unmasked results in an active fit, or from what they held in a masked one.
    pub async fn under_a_mask(&self, engine: &Engine) -> Option<Vec<String>> {
        let with_mask = |fits: usize| {
            let (graph, inputs) =
                self.clone().reads("active", Array1::from_shape_fn(fits, |fit| fit as u8 % 2)).job();
            graph.validate(engine.library()).ok().map(|()| (fits, graph, inputs))
        };
        // A case for one fit may leave out that dimension.
        let leading = shape(&self.wanted.first()?.1).first().copied();
        let (fits, graph, inputs) = leading.and_then(with_mask).or_else(|| with_mask(1))?;
        let masked = engine.run(&graph, inputs.clone()).await.unwrap();
        let whole = engine.run(&graph, inputs.with("active", Array1::<u8>::ones(fits))).await.unwrap();
        let mut problems = Vec::new();
        for (port, value) in masked.iter() {
            let before = self.updated.iter().find(|own| own.0 == port).map(|own| bytes(&own.1));
            let [got, unmasked] = [value, whole.value(port).unwrap()].map(bytes);
            let size = got.len() / fits;
            let is_right = |fit: usize| {
                let own = fit * size..(fit + 1) * size;
                match (fit % 2, &before) {
                    (0, Some(before)) => got[own.clone()] == before[own],
                    (0, None) => got[own].iter().all(|&byte| byte == 0xFF),
                    _ if value.view::<f64>().is_some() => {
                        let [got, want] = [&got, &unmasked]
                            .map(|all| bytemuck::pod_collect_to_vec::<u8, f64>(&all[own.clone()]));
                        let allowed = 1e-9 * want.iter().fold(0.0, |largest, value| value.abs().max(largest));
                        got.iter().zip(&want).all(|(got, want)| {
                            got.to_bits() == want.to_bits() || (got - want).abs() <= allowed
                        })
                    }
                    _ => got[own.clone()] == unmasked[own],
                }
            };
            problems.extend((!(0..fits).all(is_right)).then(|| port.to_owned()));
        }
        Some(problems)
    }

    /// A new program's arena is all ones, which is NaN, so an element that the op skips is a mismatch.
    pub async fn check(&self, engine: &Engine, op: &str, every_layout: bool) -> Result<(), String> {
        let (graph, inputs) = self.job();
        let program = engine.prepare(&graph, inputs, 1).await.map_err(|error| error.to_string())?;
        let outputs = program.run(Inputs::new()).await.map_err(|error| error.to_string())?;
        if !outputs.report().ops.contains_key(op) {
            return Err("the case is of another op".into());
        }
        self.wanted.iter().try_for_each(|(port, want)| compare(&outputs, port, want, self.tolerance))?;
        for (layout, inputs) in
            ["Fortran order", "a strided view"].iter().zip(&self.inputs[1..]).filter(|_| every_layout)
        {
            let again = program.run(inputs.clone()).await.map_err(|error| error.to_string())?;
            outputs
                .iter()
                .try_for_each(|(port, first)| compare(&again, port, first, 0.0))
                .map_err(|problem| format!("{layout}: {problem}"))?;
        }
        Ok(())
    }
}

/// An array's shape, and its bytes in C order.
fn contents(value: &Value) -> (Vec<usize>, Vec<u8>) {
    fn of<T: Element>(value: &Value) -> Option<(Vec<usize>, Vec<u8>)> {
        let array = value.view::<T>()?;
        Some((array.shape().into(), array.iter().flat_map(bytemuck::bytes_of).copied().collect()))
    }
    [of::<f64>, of::<i64>, of::<i32>, of::<u8>, of::<Status>].iter().find_map(|of| of(value)).unwrap()
}

fn shape(value: &Value) -> Vec<usize> {
    contents(value).0
}

fn bytes(value: &Value) -> Vec<u8> {
    contents(value).1
}

/// NaN matches only where it is wanted.
fn compare(outputs: &Outputs, port: &str, want: &Value, tolerance: f64) -> Result<(), String> {
    let got = outputs.value(port).unwrap();
    let (Some(got), Some(want)) = (got.view::<f64>(), want.view::<f64>()) else {
        let same = got.view::<i64>() == want.view()
            && got.view::<i32>() == want.view()
            && got.view::<u8>() == want.view();
        return (same && got.view::<Status>() == want.view())
            .then_some(())
            .ok_or_else(|| format!("`{port}` is {got:?}, not {want:?}"));
    };
    let allowed = tolerance
        * want.iter().filter(|value| value.is_finite()).fold(0.0, |most, value| value.abs().max(most));
    let matches =
        |got: f64, want: f64| got == want || (got - want).abs() <= allowed || (got.is_nan() && want.is_nan());
    match got.iter().zip(&want).enumerate().find(|(_, (got, want))| !matches(**got, **want)) {
        Some((i, (got, want))) => Err(format!("element {i} of `{port}` is {got}, not {want}")),
        None => Ok(()),
    }
}
