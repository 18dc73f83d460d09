//! The columns of the table of traits' results.

use crate::{
    Family,
    fitted::Fit,
    inference::{Coefficient, Smooth, TermTest, Test, intervals, satterthwaite::bounded},
    likelihood::Support,
    model::{Cohort, Term, Terms},
};

pub type Column = (String, Box<dyn Fn(&Fit) -> f64 + Send + Sync>);

/// The end of a heading, and the number under it.
type Part<T> = (&'static str, fn(&T) -> f64);

/// What a table reports, beyond what every one does.
#[derive(Clone, Copy, Debug)]
pub struct Reported {
    /// The level of the intervals.
    pub level: f64,
    /// Whether it has ratios.
    pub exponentiate: bool,
    /// Whether it has the tests of whole terms.
    pub test_terms: bool,
}

/// The ends of the headings that follow from a coefficient's estimate and its error. The last three are those of its ratio.
pub const DERIVED: [&str; 5] = ["low", "high", "ratio", "ratio_low", "ratio_high"];

/// Those columns for one coefficient, from the other numbers in its row. So they can be made again at another level.
pub fn derived(name: &str, level: f64, has_known_scale: bool, number: impl Fn(&str) -> f64) -> [f64; 5] {
    let [estimate, se, df] = ["estimate", "se", "df"].map(|part| number(&format!("{name}_{part}")));
    let residual_df = (!has_known_scale).then(|| number("n") - number("edf_total"));
    let reach = intervals::reach(level, bounded(residual_df, Some(df)));
    let [low, high] = [estimate - reach * se, estimate + reach * se];
    [low, high, estimate.exp(), low.exp(), high.exp()]
}

/// The columns of numbers. The [`derived`] ones are left as NaN.
pub fn columns(cohort: &Cohort, reported: Reported) -> Vec<Column> {
    let (terms, family) = (cohort.terms(), cohort.model().family());
    let mut columns = Vec::<Column>::new();
    columns.extend(overall(family));
    columns.push(("level".into(), Box::new(|_| f64::NAN)));
    // A coefficient that was dropped has no estimate, and its 0 must not be taken for one.
    let estimate = |term: &Coefficient| if term.se.is_nan() { f64::NAN } else { term.estimate };
    let is_mixed = terms.recipe.iter().flat_map(|recipe| recipe.all()).any(Term::is_random);
    let has_own_df = (is_mixed || cohort.has_clusters()) && !family.has_known_scale();
    for (j, &column) in terms.parametric.iter().enumerate() {
        let name = &terms.names[column];
        let parts: [Part<Coefficient>; 4] = [
            ("estimate", estimate),
            ("se", |term| term.se),
            ("p", |term| term.p),
            ("df", |term| term.df.unwrap_or(f64::NAN)),
        ];
        columns.extend(parts.into_iter().take(3 + usize::from(has_own_df)).map(|(part, of)| {
            (format!("{name}_{part}"), Box::new(move |fit: &Fit| of(&fit.parametric[j])) as _)
        }));
        let ratio = intervals::ratio_name(family, terms.predictor_of(column), cohort.is_of_logarithms());
        let count = if reported.exponentiate && ratio.is_some() && !terms.is_intercept(column) {
            DERIVED.len()
        } else {
            2
        };
        columns.extend(DERIVED[..count].iter().map(|part| of_term(name, part, |_, _| None)));
    }
    for (j, label) in TermTest::labels(terms).iter().enumerate().filter(|_| reported.test_terms) {
        let parts: [Part<TermTest>; 3] =
            [("df", |test| test.df), ("statistic", |test| test.statistic), ("p", |test| test.p)];
        columns.extend(
            parts.map(|(part, of)| of_term(label, part, move |fit, _| fit.term_tests.get(j).map(of))),
        );
    }
    for label in &terms.labels {
        let is_outside = terms.outside_labels().any(|known| known == label);
        let is_grouped = terms.outside_variances().any(|effect| effect.label == *label);
        let span = terms.smooths.iter().find(|span| span.label == *label);
        let parts: [Part<Smooth>; 4] = [
            ("edf", |smooth| smooth.edf),
            ("ref_df", |smooth| smooth.reference_df),
            ("statistic", |smooth| smooth.statistic),
            ("p", |smooth| smooth.p),
        ];
        for (part, of) in parts.into_iter().filter(|_| is_outside || span.is_some()) {
            columns.push(of_term(label, part, move |fit, label| {
                fit.smooths.iter().find(|smooth| smooth.label == label).map(of)
            }));
        }
        if is_grouped || terms.penalties.iter().any(|penalty| penalty.label == *label) {
            columns.push(of_term(label, "sp", |fit, label| fit.sp.get(label).copied()));
        }
        if is_grouped || span.is_some_and(|span| span.precision.is_some()) {
            columns.push(of_term(label, "variance", |fit, label| fit.variances.get(label).copied()));
        }
        let own = Vec::from_iter(
            terms.recipe.iter().flat_map(|recipe| recipe.all()).filter(|term| term.label == *label),
        );
        for (a, c) in
            (0..own.len()).flat_map(|a| (a..own.len()).map(move |c| (a, c))).filter(|_| own.len() > 1)
        {
            let (group, [first, second]) = (own[0].group(), [a, c].map(|i| own[i].effect_name()));
            let name = if a == c { first } else { format!("{first},{second}") };
            columns.push(of_term(
                label,
                &format!("{name}_{}", if a == c { "sd" } else { "correlation" }),
                move |fit, _| {
                    let own = fit.random.get(&group)?;
                    Some(if a == c { &own.sd } else { &own.correlation }.get(&name)?.estimate)
                },
            ));
        }
    }
    columns
}

/// The names of a fit's parametric coefficients and of its smooths, and then of any tests of whole terms.
pub fn tested(terms: &Terms, reported: Reported) -> Vec<String> {
    let mut smooths =
        Vec::from_iter(terms.smooths.iter().map(|span| &span.label).chain(terms.outside_labels()));
    smooths.sort_by_key(|label| terms.labels.get_index_of(*label));
    terms
        .parametric
        .iter()
        .map(|&j| &terms.names[j])
        .chain(smooths)
        .cloned()
        .chain(TermTest::labels(terms).into_iter().filter(|_| reported.test_terms))
        .collect()
}

/// The test of each of those, if it has a p-value.
pub fn tests(fit: &Fit) -> Vec<Option<Test>> {
    let parametric = fit.parametric.iter().map(|term| (term.p, term.test));
    let smooths = fit.smooths.iter().map(|term| (term.p, term.test));
    parametric
        .chain(smooths)
        .chain(fit.term_tests.iter().map(|term| (term.p, term.test)))
        .map(|(p, test)| (!p.is_nan()).then_some(test))
        .collect()
}

fn of_term(
    label: &str,
    part: &str,
    of: impl Fn(&Fit, &str) -> Option<f64> + Send + Sync + 'static,
) -> Column {
    let owned_label = label.to_owned();
    (format!("{label}_{part}"), Box::new(move |fit| of(fit, &owned_label).unwrap_or(f64::NAN)))
}

/// The columns of the whole fit.
fn overall(family: &Family) -> Vec<Column> {
    let counts: [Part<Fit>; 3] = [
        ("n", |fit| fit.n as f64),
        ("cases", |fit| fit.outcomes.map_or(f64::NAN, |[_, cases]| cases)),
        ("controls", |fit| fit.outcomes.map_or(f64::NAN, |[controls, _]| controls)),
    ];
    let scores: [Part<Fit>; 7] = [
        ("iterations", |fit| fit.iterations as f64),
        ("reml", |fit| fit.reml),
        ("aic", |fit| fit.aic),
        ("deviance", |fit| fit.deviance),
        ("null_deviance", |fit| fit.null_deviance),
        ("deviance_explained", Fit::deviance_explained),
        ("scale", |fit| fit.scale),
    ];
    let column = |(name, of): Part<Fit>| -> Column { (name.into(), Box::new(of)) };
    let counts = counts.into_iter().take(if family.support() == Support::Proportion { 3 } else { 1 });
    let edf = column(("edf_total", |fit| fit.edf_total));
    let description = family.description();
    let starts = Vec::from_iter(description.parameters.iter().filter_map(|parameter| parameter.start));
    // A parameter that must be given is the same for every trait.
    let reported = if starts.len() == description.parameters.len() {
        family.likelihood().report(&starts)
    } else {
        Vec::new()
    };
    let parameters = reported
        .into_iter()
        .map(|(name, _)| -> Column { (name.clone(), Box::new(move |fit| fit.parameters[&name])) });
    let of_density: [Part<Fit>; 2] =
        [("loglik", |fit| fit.loglik), ("null_loglik", |fit| -0.5 * fit.null_deviance)];
    let scores =
        if description.is_log_density { [&scores[..3], &of_density].concat() } else { scores.into() };
    let of_survival: [Part<Fit>; 3] = [
        ("events", |fit| fit.survival.as_ref().map_or(f64::NAN, |survival| survival.events as f64)),
        ("concordance", |fit| fit.survival.as_ref().map_or(f64::NAN, |survival| survival.concordance)),
        ("proportional_hazards_p", |fit| {
            fit.survival
                .iter()
                .flat_map(|survival| survival.proportional_hazards.last())
                .map(|test| test.p)
                .next()
                .unwrap_or(f64::NAN)
        }),
    ];
    counts
        .chain(of_survival.into_iter().filter(|_| family.has_risk_sets()))
        .chain(scores)
        .map(column)
        .chain(parameters)
        .chain([edf, column(("aic_corrected", |fit| fit.aic_corrected))])
        .collect()
}
