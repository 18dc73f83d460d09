//! Random effects in a sparse arrow: correlated, nested, crossed, and integrated out by quadrature.

#[cfg(feature = "cli")]
mod command;
#[cfg(feature = "cli")]
mod degrees;
mod fits;
pub mod sparse;

use fastrand::Rng;
use fitgraph::{
    Inputs,
    graph::{Graph, Library},
    table::Table,
};
use ndarray::{Array1, Array2, Array3, array};

use crate::{families::normal, support::*};

/// Simulated visits. Each `id` has `visits` rows and one `family`, and meets any `item` and `site`.
fn visits(people: usize, visits: usize) -> Table {
    let rng = &mut Rng::with_seed(11);
    let effects = Vec::from_iter((0..3 * people + 200).map(|_| normal(rng)));
    let row = |i: usize| {
        let [id, item] = [i / visits, rng.usize(..200)];
        let [x, time] = [rng.f64(), (i % visits) as f64 + rng.f64()];
        let own = effects[id] + 0.2 * time * (effects[people + id] - 0.5 * effects[id]);
        let eta =
            (4.0 * x).sin() + own + 0.6 * effects[2 * people + id / 2] + 0.5 * effects[3 * people + item];
        let latent = eta + (rng.f64().recip() - 1.0).ln();
        [
            ("id", id as f64),
            ("family", (id / 2) as f64),
            ("item", item as f64),
            ("site", (item % 5) as f64),
            ("x", x),
            ("time", time),
            ("y", eta + 0.7 * normal(rng)),
            ("case", f64::from(latent > 1.0)),
            ("grade", [-1.0, 0.5, 2.0].iter().filter(|&&cut| latent > cut).count() as f64),
            ("count", (-(0.5 * eta + 1.0).exp() * (1.0 - rng.f64()).ln()).floor()),
        ]
    };
    let all = Vec::from_iter((0..people * visits).map(row));
    (0..all[0].len()).fold(Table::new(), |table, j| {
        table.with_numbers(all[0][j].0, all.iter().map(|row| row[j].1)).unwrap()
    })
}

/// The public solve, and the criterion of two crossed factors, of which the first is integrated out.
pub fn jobs(rows: usize) -> Vec<(Graph, Inputs)> {
    let (library, rng) = (Library::standard(), &mut Rng::with_seed(2));
    let system = sparse::System::new(rng, [40, 3, 9]);
    let solve = system
        .inputs()
        .with("values", system.values())
        .with("gradient", random(rng, system.pattern.unknowns()));

    let crossed = sparse::Crossed::new(rng, [rows, 5], 2);
    let (g, u) = (rows.div_ceil(sparse::Crossed::GROUP), crossed.pattern.unknowns());
    let slots = Array2::from_shape_fn(
        (u, 2),
        |(j, i)| if j < 2 * g { [j % 2, j / 2][i] } else { [2, j - 2 * g][i] } as i32,
    );
    let spread = |i: usize| crossed.pattern.entry(i / 4 * 2 + i % 4 / 2, i / 4 * 2 + i % 2).unwrap() as i64;
    let inputs = crossed
        .pattern
        .arrays()
        .into_iter()
        .fold(Inputs::new(), |inputs, (name, value)| inputs.with(name, value));
    let inputs = inputs
        .with("x", design(rng, rows, 2, &[3], &[]))
        .with("map", random(rng, (5, 4)))
        .with("y", random(rng, (2, rows)).exp())
        .with("z", Array2::from_shape_fn((rows, 3), |(_, a)| f64::from(a != 1)))
        .with("is_effect", slots.column(0).mapv(|slot| u8::from(slot == 2)))
        .with("group_starts", Array1::from_shape_fn(g + 1, |i| (i * sparse::Crossed::GROUP).min(rows) as i64))
        .with("table", Array3::from_shape_fn((2, 3, 3), |(j, a, c)| f64::from(a == c && a == 2 * j)))
        .with("free", array![1u8, 0])
        .with("integrated", array![1u8, 0])
        .with("factors", array![0, 0, 1])
        .with("slots", slots)
        .with("spread_entries", Array1::from_shape_fn(4 * g, spread))
        .with("roots", random(rng, (2, 4)))
        .with("owner", array![0i64, 0])
        .with("rho", random(rng, (2, 1)))
        .with("entries", array![[0.7, 0.3], [1.1, 0.5]])
        .with("rates", array![[1.2, -0.15], [1.5, -0.25]])
        .with("start", Array2::<f64>::zeros((2, 4 + u)));
    let inputs =
        inputs.with("places", crossed.places).with("members", crossed.members).with("spans", crossed.spans);
    let reml = library.graph("levels-reml").unwrap().param("family", "gamma").param("enough", 1e-4);
    let reml = reml.param("effects", 1).param("rank", 2).param("monomials", 2);
    vec![(library.graph("sparse-schur").unwrap(), solve), (reml, inputs)]
}
