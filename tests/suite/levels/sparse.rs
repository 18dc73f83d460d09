//! Sparse arrows, against dense arithmetic.

use fastrand::Rng;
use fitgraph::{Engine, Inputs, ops::Pattern};
use ndarray::{Array1, Array2, arr0, s};

use crate::support::*;

pub struct System {
    pub pattern: Pattern,
    pub matrix: Array2<f64>,
}

impl System {
    /// So many blocks, each of some nodes that meet its last, and each node meets up to three in the border. Nodes have 1 to 3 unknowns.
    pub fn new(rng: &mut Rng, [blocks, nested, border]: [usize; 3]) -> Self {
        let local = blocks * (nested + 1);
        let sizes = Vec::from_iter((0..local + border).map(|node| 1 + node % 3));
        let later = Vec::from_iter((0..sizes.len()).map(|node| {
            let met = (0..3.min(border)).map(|_| local + rng.usize(..border));
            let parent = (node < local).then(|| node / (nested + 1) * (nested + 1) + nested);
            Vec::from_iter(met.chain(parent).filter(|&other| other > node).map(|other| other as u32))
        }));
        let pattern = Pattern::new(&sizes, border, later.clone()).unwrap();
        let mut matrix = Array2::eye(pattern.unknowns());
        let unknowns = |node: usize| pattern.first(node)..pattern.first(node + 1);
        for (node, other) in later
            .iter()
            .enumerate()
            .flat_map(|(node, list)| list.iter().map(move |&other| (node, other as usize)))
        {
            let both = Vec::from_iter(
                unknowns(node).chain(unknowns(other)).map(|unknown| (unknown, rng.f64() - 0.5)),
            );
            both.iter().for_each(|(i, a)| both.iter().for_each(|(j, b)| matrix[[*i, *j]] += a * b));
        }
        Self { pattern, matrix }
    }

    /// A matrix's lower triangle at the pattern's entries.
    pub fn entries(&self, matrix: &Array2<f64>) -> Array1<f64> {
        entries(&self.pattern, matrix)
    }

    pub fn values(&self) -> Array1<f64> {
        self.entries(&self.matrix)
    }

    pub fn inputs(&self) -> Inputs {
        self.pattern
            .arrays()
            .into_iter()
            .fold(Inputs::new(), |inputs, (name, value)| inputs.with(name, value))
    }
}

pub fn entries(pattern: &Pattern, matrix: &Array2<f64>) -> Array1<f64> {
    let mut values = Array1::zeros(pattern.entries());
    for ((i, j), value) in matrix.indexed_iter().filter(|((i, j), _)| i >= j) {
        pattern.entry(i, j).into_iter().for_each(|entry| values[entry] = *value);
    }
    values
}

/// Rows in small groups, each with some unknowns, that also meet one of some items.
pub struct Crossed {
    pub pattern: Pattern,
    pub places: Array2<i32>,
    pub members: Array1<i32>,
    pub spans: Array2<i32>,
}

impl Crossed {
    pub const GROUP: usize = 7;

    pub fn new(rng: &mut Rng, [rows, items]: [usize; 2], each: usize) -> Self {
        let (groups, items) = (rows.div_ceil(Self::GROUP), items.max(1));
        let met = Vec::from_iter((0..rows).map(|_| rng.usize(..items)));
        let mut later = vec![Vec::new(); groups + items];
        met.iter().enumerate().for_each(|(row, item)| later[row / Self::GROUP].push((groups + item) as u32));
        let pattern = Pattern::new(&[vec![each; groups], vec![1; items]].concat(), items, later).unwrap();
        let place = |(row, a): (usize, usize)| {
            if a < each { row / Self::GROUP * each + a } else { groups * each + met[row] }
        };
        let places = Array2::from_shape_fn((rows, each + 1), |index| place(index) as i32);
        let mut lists = vec![Vec::new(); pattern.unknowns()];
        places.indexed_iter().for_each(|((row, _), &place)| lists[place as usize].push(row as i32));
        let spans = lists
            .iter()
            .scan(0, |next, list| Some([std::mem::replace(next, *next + list.len() as i32), *next]));
        Self { pattern, places, spans: Vec::from_iter(spans).into(), members: lists.concat().into() }
    }
}

async fn a_step_equals_the_dense_one_and_each_ridge_rises_alone(engine: Engine) {
    let rng = &mut Rng::with_seed(1);
    let graph = engine.library().graph("sparse-schur").unwrap();
    for spoilt in [None, Some(0), Some(1)] {
        let mut system = System::new(rng, [30, 2, 11]);
        let (size, local) = (system.pattern.unknowns(), system.pattern.unknowns() - system.pattern.border());
        // A block that only just passes would spoil the border too.
        spoilt
            .map(|part| [(4, -500.0), (size - 2, -3.0)][part])
            .into_iter()
            .for_each(|(j, value)| system.matrix[[j, j]] = value);
        let gradient = random(rng, size);
        let inputs = system.inputs().with("values", system.values()).with("gradient", gradient.clone());
        let outputs = engine.run(&graph, inputs.with("ridge_t", arr0(0.25))).await.unwrap();
        let ridges = ["ridge_t_used", "ridge_beta_used"].map(|name| outputs.slice::<f64>(name).unwrap()[0]);
        assert_eq!(
            [ridges[0] > 0.25, ridges[1] > 0.0],
            [0, 1].map(|part| spoilt == Some(part)),
            "{ridges:?}"
        );
        let mut diagonal = system.matrix.diag_mut();
        diagonal.slice_mut(s![..local]).map_inplace(|value| *value += ridges[0]);
        diagonal.slice_mut(s![local..]).map_inplace(|value| *value += ridges[1]);
        let (inverse, log_det) = invert(system.matrix.view());
        assert_close(
            "step",
            outputs.slice::<f64>("step").unwrap().into(),
            (-inverse.dot(&gradient)).view(),
            1e-11,
        );
        assert_near("log_det", outputs.slice::<f64>("log_det").unwrap()[0], log_det, 1e-9);
    }
}

async fn an_unsound_pattern_is_refused(engine: Engine) {
    let rng = &mut Rng::with_seed(1);
    let (system, graph) = (System::new(rng, [30, 2, 11]), engine.library().graph("sparse-schur").unwrap());
    let inputs = system
        .inputs()
        .with("values", system.values())
        .with("gradient", random(rng, system.pattern.unknowns()));
    for ((name, array), value) in
        system.pattern.arrays().iter().flat_map(|named| [(named, -1), (named, 1 << 30)])
    {
        let mut array = array.view::<i32>().unwrap().to_owned();
        array.as_slice_mut().unwrap()[3] = value;
        let refusal = engine.run(&graph, inputs.clone().with(name, array)).await.unwrap_err().to_string();
        assert!(refusal.contains("sound pattern"), "{name}: {refusal}");
    }
    assert!(Pattern::new(&[1, 1], 1, vec![vec![], vec![0]]).is_err());
}

on_cpu_and_gpu!(a_step_equals_the_dense_one_and_each_ridge_rises_alone, an_unsound_pattern_is_refused);
