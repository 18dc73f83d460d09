//! What a trait's own rows cannot identify.

use super::People;
use crate::support::cpu;

#[tokio::test]
async fn a_coefficient_is_the_same_contrast_in_every_trait_or_is_nan() {
    let mut people = People::new(1500);
    let column = |name: &str| people.table.numbers(name).unwrap().to_vec();
    let (x, noise) = (column("x"), column("noise"));
    people.set("twice", x.iter().map(|x| 2.0 * x));
    people.set("dose", (0..1500).map(|i| if i % 3 == 0 { 0.0 } else { noise[i] }));
    people.set("total", (0..1500).map(|i| x[i] + if i % 3 == 0 { 0.0 } else { noise[i] }));
    // Women at the second site, all men, all women, and everyone with a dose.
    let lacking: [fn(usize) -> bool; 4] = [|i| i % 10 == 6, |i| i % 2 == 1, |i| i % 2 == 0, |i| i % 3 > 0];
    lacking.into_iter().for_each(|lacks| people.add("gaussian", lacks));
    for (formula, lost) in [
        ("~ x + sex * site", &[("t0", "siteb sexm:siteb")][..]),
        ("~ sex * x", &[("t0", ""), ("t1", "sexm sexm:x"), ("t2", "(Intercept) sexm x sexm:x")]),
        ("~ 0 + sex + x", &[("t1", "sexm"), ("t2", "sexf")]),
        ("~ sex + s(x, by=sex)", &[("t1", "sexm s(x):sexm"), ("t2", "(Intercept) sexm s(x):sexf")]),
        ("~ s(x, by=sex, bs='cc')", &[("t1", "s(x):sexm")]),
        ("~ s(site, by=sex, bs='re')", &[("t1", "s(site):sexm")]),
        ("~ s(factor(id), by=sex, bs='re')", &[("t1", "s(factor(id)):sexm")]),
        ("~ x + total", &[("t0", ""), ("t3", "x total")]),
        ("~ x + s(total)", &[("t3", "(Intercept) x s(total)")]),
        // What is collinear for everyone means the same in every trait.
        ("~ sex + x + twice + s(x)", &[("t0", "twice"), ("t1", "sexm twice")]),
        ("~ x + dose + total", &[("t0", "total"), ("t3", "dose total")]),
    ] {
        let run = people.together(&cpu(), [formula, "gaussian"], None, 4).await;
        for (name, want) in lost {
            let fit = run.of(name);
            let parametric = fit.parametric.iter().filter(|own| own.se.is_nan() && own.p.is_nan());
            let smooths = fit.smooths.iter().filter(|own| own.edf.is_nan() && own.p.is_nan());
            let got = parametric.map(|own| &*own.name).chain(smooths.map(|own| &*own.label));
            assert_eq!(Vec::from_iter(got).join(" "), *want, "{name} {formula}");
            // The intercept comes first, and its value is hidden in `beta` and `covariance` too.
            let is_lost = want.starts_with("(Intercept)");
            assert!(
                !is_lost || fit.beta[0].is_nan() && fit.covariance.row(0).iter().all(|own| own.is_nan()),
                "{formula}"
            );
        }
    }
    // Fitted values are for everyone, but a trait of women says nothing of men.
    let run = people.together(&cpu(), ["~ sex + x", "gaussian"], None, 4).await;
    let eta = &run.of("t1").fitted.as_ref().unwrap().eta;
    assert!(eta.iter().enumerate().all(|(i, eta)| eta.is_nan() == (i % 2 == 1)));
}
