//! Cases for what a finished fit's tests rest on.

use ndarray::{Array1, Array2, Axis, s};

use super::{
    algebra::{at, by_fit},
    harness::{Case, Draw},
};

pub fn edf(draw: &mut Draw) -> Vec<Case> {
    let [fits, p] = draw.dims([(3, 9), (37, 301)]);
    let influence = draw.values((fits, p, p));
    let edf = by_fit(fits, p, |fit| at(&influence, fit).diag().to_owned());
    let squares = by_fit(fits, p, |fit| at(&influence, fit).dot(&at(&influence, fit)).diag().to_owned());
    let case = Case::new("edf").writes("reference_df", 2.0 * &edf - squares).writes("edf", edf);
    vec![case.reads("influence", influence)]
}

/// An orthogonal matrix that is its own inverse.
fn reflection(draw: &mut Draw, size: usize) -> Array2<f64> {
    let normal = draw.values((1, size)).mapv(|x| (1.0 + 0.1 * x).copysign(x));
    Array2::eye(size) - 2.0 / normal.pow2().sum() * normal.t().dot(&normal)
}

pub fn smooth_components(draw: &mut Draw) -> Vec<Case> {
    let [fits, p] = draw.dims([(3, 9), (73, 301)]);
    let (mut gram, mut covariance, beta) =
        (draw.definite(fits, p), draw.definite(fits, p), draw.values((fits, p)));
    let [mut variances, mut lengths] = [(); 2].map(|()| Array2::from_elem((fits, p), f64::NAN));
    // These are within another smooth, below 0, too wide, and past the end.
    let mut widths = Array1::zeros(p);
    let strays = [(3, 2), (11, -4), (100, 41), (p.saturating_sub(1), 2)];
    strays.into_iter().filter(|stray| stray.0 < p).for_each(|(first, width)| widths[first] = width);
    for (first, size) in
        [(0, 1), (2, 9), (12, 19), (31, 40)].into_iter().filter(|(first, size)| first + size <= p)
    {
        widths[first] = size as i64;
        for fit in 0..fits {
            // The second fit's rows say nothing of one direction.
            let rank = size - usize::from(fit == 1 && size > 1);
            let (turn, mut axes) = (reflection(draw, size), Array2::eye(size));
            axes.slice_mut(s![..rank, ..rank]).assign(&reflection(draw, rank));
            let scales = Array1::from_shape_fn(size, |i| 1.0 + 0.2 * i as f64).insert_axis(Axis(1));
            let is_seen = Array1::from_shape_fn(size, |i| f64::from(i < rank));
            let root = &turn * &scales * is_seen.view().insert_axis(Axis(1));
            let back = (&turn / &scales).t().dot(&axes);
            let own = Array1::from_shape_fn(size, |i| (size - i) as f64);
            let all = first..first + size;
            gram.slice_mut(s![fit, all.clone(), all.clone()]).assign(&root.t().dot(&root));
            covariance.slice_mut(s![fit, all.clone(), all.clone()]).assign(&(&back * &own).dot(&back.t()));
            if fit == 2 && size == 9 {
                covariance[[fit, first + 1, first]] = f64::INFINITY;
                continue;
            }
            variances.slice_mut(s![fit, all.clone()]).assign(&(own * is_seen));
            let along = axes.t().dot(&root.dot(&beta.slice(s![fit, all.clone()])));
            lengths.slice_mut(s![fit, all]).assign(&along.abs());
        }
    }
    let case = Case::new("smooth-components").within(1e-11).reads("widths", widths).reads("gram", gram);
    vec![
        case.reads("covariance", covariance)
            .reads("beta", beta)
            .writes("variances", variances)
            .writes("lengths", lengths),
    ]
}
