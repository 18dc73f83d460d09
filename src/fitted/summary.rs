//! A fit as text, laid out like mgcv's `summary.gam`.

use std::fmt::{self, Formatter};

use super::Fit;
use crate::{
    inference::{Test, intervals::percent, survival::Survival},
    likelihood::Description,
    model::Dropped,
};

impl fmt::Display for Fit {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if !self.converged {
            writeln!(f, "NOT CONVERGED: these are the values at which the search stopped.\n")?;
        }
        let description = self.family.description();
        let parameters =
            self.parameters.iter().map(|(name, value)| format!("{name} = {}", number(*value, 5)));
        let parameters = match Vec::from_iter(parameters).join(", ") {
            none if none.is_empty() => none,
            list => format!(", with {list}"),
        };
        let note = match description.note {
            "" => String::new(),
            note => format!(" ({note})"),
        };
        writeln!(f, "Family: {}{parameters}", self.family.name())?;
        if !description.levels.is_empty() {
            writeln!(f, "Levels: {}", description.levels.join(", "))?;
        }
        let heading = if self.family.is_scalar() { "Link function" } else { "Predictors" };
        writeln!(f, "{heading}: {}{note}\n", scales(description))?;
        let known = self.family.has_known_scale();
        if let Some(formula) = &self.formula {
            writeln!(f, "Formula:\n{formula}\n")?;
        }

        let letter = if known { 'z' } else { 't' };
        let rows = self.parametric.iter().map(|term| {
            let [low, high] = term.interval(self.level).map(|end| number(end, 4));
            let numbers =
                [number(term.estimate, 5), number(term.se, 4), low, high, fixed(term.estimate / term.se, 3)];
            let df = term.df.filter(|_| self.has_own_df).map(|df| fixed(df, 1));
            row(&term.name, numbers.into_iter().chain(df), term.p, term.test)
        });
        let [low, high] = &ends(self.level);
        let [statistic, p] = [format!("{letter} value"), format!("Pr(>|{letter}|)")];
        let headings = ["Estimate", "Std. Error", low, high, &statistic].into_iter();
        let headings = Vec::from_iter(headings.chain(self.has_own_df.then_some("df")).chain([&*p]));
        table(f, "Parametric coefficients", &headings, rows.collect())?;
        for own in self.ratios().chunk_by(|a, b| a.kind == b.kind).filter(|_| self.shows_ratios) {
            let rows = own.iter().map(|ratio| {
                line(&ratio.name, [ratio.estimate, ratio.low, ratio.high].map(|value| number(value, 4)))
            });
            table(f, &format!("{}s", titled(own[0].kind)), &["Ratio", low, high], rows.collect())?;
        }
        let rows = self.smooths.iter().map(|term| {
            let numbers = [fixed(term.edf, 3), fixed(term.reference_df, 3), fixed(term.statistic, 2)];
            row(&term.label, numbers, term.p, term.test)
        });
        let headings = ["edf", "Ref.df", if known { "Chi.sq" } else { "F" }, "p-value"];
        table(f, "Approximate significance of smooth terms", &headings, rows.collect())?;
        let rows = self.term_tests.iter().filter(|term| !term.df.is_nan());
        let rows = rows.map(|term| {
            let df = fixed(term.df, if term.df.fract() == 0.0 { 0 } else { 3 });
            row(&term.label, [df, fixed(term.statistic, 2)], term.p, term.test)
        });
        table(
            f,
            "Tests of whole terms",
            &["df", if known { "Chi.sq" } else { "F" }, "p-value"],
            rows.collect(),
        )?;
        let tests = self.survival.iter().flat_map(|survival| &survival.proportional_hazards);
        let rows = tests.map(|test| {
            row(&test.label, [fixed(test.statistic, 2), test.df.to_string()], test.p, Test::Wald)
        });
        table(f, "Tests of proportional hazards", &["Chi.sq", "df", "p-value"], rows.collect())?;
        if self.formula.is_some() {
            writeln!(f, "Signif. codes:  0 '***' 0.001 '**' 0.01 '*' 0.05 '.' 0.1 ' ' 1")?;
            let mut tests = self
                .parametric
                .iter()
                .map(|term| term.test)
                .chain(self.smooths.iter().map(|term| term.test))
                .chain(self.term_tests.iter().map(|term| term.test));
            if self.is_firth {
                writeln!(f, "The estimates have Firth's penalty. (LR): from the penalised likelihood ratio")?;
            } else if tests.any(|test| test == Test::LikelihoodRatio) {
                writeln!(
                    f,
                    "(LR): from a likelihood-ratio test, since too few events are behind the statistic beside it"
                )?;
            }
            writeln!(f)?;
        } else {
            let rows = self.sp.iter().map(|(label, sp)| vec![label.clone(), number(*sp, 5), String::new()]);
            table(f, "Smoothing parameters", &["sp"], rows.collect())?;
        }

        self.write_random(f)?;

        let edf = format!("Total edf = {:.2} of {} coefficients", self.edf_total, self.beta.len());
        if description.is_log_density {
            let [own, null] = [self.loglik, -0.5 * self.null_deviance].map(|loglik| fixed(loglik, 3));
            match self.survival {
                Some(_) => {
                    writeln!(f, "Partial log likelihood = {own}, against {null} with no terms   {edf}")?
                }
                None => writeln!(f, "Log likelihood = {own}, against {null} with only intercepts   {edf}")?,
            }
        } else {
            writeln!(f, "Deviance explained = {}%   {edf}", fixed(100.0 * self.deviance_explained(), 1))?;
            let [deviance, loglik] = [number(self.deviance, 6), fixed(self.loglik, 3)];
            writeln!(
                f,
                "Residual deviance = {deviance} on {:.2} degrees of freedom   Log likelihood = {loglik}",
                self.residual_df()
            )?;
        }
        let scale = if self.scale == 1.0 { "1".into() } else { number(self.scale, 5) };
        writeln!(
            f,
            "-{} = {:.3}   AIC = {}   Corrected AIC = {}   Scale est. = {scale}   n = {}",
            self.method,
            self.reml,
            fixed(self.aic, 2),
            fixed(self.aic_corrected, 2),
            self.n
        )?;
        if let Some([controls, cases]) =
            self.outcomes.map(|counts| counts.map(|count| (count * 1e3).round() / 1e3))
        {
            writeln!(f, "Cases = {cases}   Controls = {controls}")?;
        }
        if let Some(Survival { events, strata, concordance, .. }) = self.survival {
            writeln!(f, "Events = {events}   Strata = {strata}   Concordance = {}", fixed(concordance, 4))?;
        }
        if let Some(clusters) = self.clusters {
            writeln!(f, "Errors are robust, from {clusters} clusters")?;
        } else if self.is_robust && !self.has_sampling_weights {
            writeln!(f, "Errors are robust")?;
        }
        if self.is_unconditional {
            writeln!(f, "Errors allow for the choice of the smoothing parameters")?;
        }
        if self.has_sampling_weights {
            writeln!(
                f,
                "The weights are sampling weights: their scale does not matter, and errors are by the sandwich"
            )?;
        }
        let Dropped { unmatched, excluded, missing, zero_weight } = self.dropped;
        for (count, cause) in [
            (unmatched, "an ID that a joined file lacks"),
            (excluded, "being outside the subset"),
            (missing, "a missing value"),
            (zero_weight, "a zero weight"),
        ] {
            if count > 0 {
                writeln!(f, "Rows dropped for {cause}: {count}")?;
            }
        }
        let devices = self.execution.devices.join(" and ");
        let seconds = self.elapsed.as_secs_f64();
        let outcome = if self.converged { "Converged" } else { "Not converged" };
        writeln!(f, "{outcome} after {} {} steps", self.iterations, self.method)?;

        write!(f, "Fitted in {seconds:.2} s on {devices}: {}", self.execution.reason)
    }
}

impl Fit {
    fn write_random(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let line = |name: String, numbers: &[f64], mark: &str| {
            Vec::from_iter(
                [name].into_iter().chain(numbers.iter().map(|&value| number(value, 5))).chain([mark.into()]),
            )
        };
        let (mut variances, mut correlations) = (Vec::new(), Vec::new());
        for (group, own) in &self.random {
            let mark = if own.is_singular { "on the boundary" } else { "" };
            for (name, sd) in &own.sd {
                let [low, high] = sd.interval(self.level);
                variances.push(line(
                    format!("{group} {name}"),
                    &[sd.estimate.powi(2), sd.estimate, low, high],
                    mark,
                ));
            }
            for (names, correlation) in &own.correlation {
                let [low, high] = correlation.interval(self.level);
                correlations.push(line(format!("{group} {names}"), &[correlation.estimate, low, high], mark));
            }
        }
        if !variances.is_empty() && self.family.is_linear_model() {
            variances.push(
                [line("Residual".into(), &[self.scale, self.scale.sqrt()], ""), vec![String::new(); 2]]
                    .concat(),
            );
        }
        let [low, high] = &ends(self.level);
        table(f, "Variance components", &["Variance", "Std. Dev.", low, high], variances)?;
        table(f, "Correlations of random effects", &["Correlation", low, high], correlations)?;
        let integrated = self.integrated();
        match (integrated, self.quadrature_points) {
            (Some(group), Some(points)) => {
                let others = if self.random.len() > 1 { ", and the others by Laplace's method" } else { "" };
                writeln!(
                    f,
                    "The effects of {group} are integrated out by adaptive quadrature, with up to {points} points{others}"
                )
            }
            _ => self
                .integration
                .iter()
                .try_for_each(|_| writeln!(f, "Random effects are integrated out by Laplace's method")),
        }
    }
}

/// The scale of each predictor that has a formula, with the mark of its labels.
pub(super) fn scales(description: &Description) -> String {
    let links = description.links[..description.formulas()].iter().enumerate();
    Vec::from_iter(links.map(|(a, link)| if a == 0 { link.clone() } else { format!("{link} (.{a})") }))
        .join(", ")
}

/// The headings of an interval's ends.
pub(super) fn ends(level: f64) -> [String; 2] {
    [0.5 - 0.5 * level, 0.5 + 0.5 * level].map(percent)
}

/// A key such as `odds_ratio`, as words with a capital.
pub(super) fn titled(key: &str) -> String {
    key[..1].to_uppercase() + &key[1..].replace('_', " ")
}

/// A row of a [`table`] with no mark.
pub(super) fn line(name: &str, numbers: impl IntoIterator<Item = String>) -> Vec<String> {
    [name.into()].into_iter().chain(numbers).chain([String::new()]).collect()
}

pub(super) fn row(name: &str, numbers: impl IntoIterator<Item = String>, p: f64, test: Test) -> Vec<String> {
    let stars =
        [(0.001, "***"), (0.01, "**"), (0.05, "*"), (0.1, ".")].into_iter().find(|(level, _)| p < *level);
    let p = if p < 2e-16 { "<2e-16".into() } else { number(p, 3) };
    let note = if test == Test::LikelihoodRatio { "(LR)" } else { "" };
    let mark = format!("{:3} {note}", stars.map_or("", |(_, stars)| stars));
    [name.into()].into_iter().chain(numbers).chain([p, mark]).collect()
}

/// Each row has a name, a number for each heading, and a mark. A table with no rows is left out.
pub(super) fn table(
    f: &mut Formatter<'_>,
    title: &str,
    headings: &[&str],
    mut rows: Vec<Vec<String>>,
) -> fmt::Result {
    if rows.is_empty() {
        return Ok(());
    }
    rows.insert(0, [&[""], headings, &[""]].concat().into_iter().map(Into::into).collect());
    let widths: Vec<_> = (0..=headings.len())
        .map(|j| rows.iter().map(|row| row[j].chars().count()).fold(0, usize::max))
        .collect();
    writeln!(f, "{title}:")?;
    for row in &rows {
        let numbers: String = (1..widths.len()).map(|j| format!("  {:>1$}", row[j], widths[j])).collect();
        writeln!(f, "{}", format!("{:1$}{numbers} {2}", row[0], widths[0], row[widths.len()]).trim_end())?;
    }
    writeln!(f)
}

pub(super) fn fixed(value: f64, decimals: usize) -> String {
    if value.is_finite() { format!("{value:.decimals$}") } else { "NA".into() }
}

/// A number as text, to so many significant `digits`.
pub(super) fn number(value: f64, digits: usize) -> String {
    match value.abs().log10().floor() {
        _ if value == 0.0 || !value.is_finite() => fixed(value, 0),
        power @ -3.0..=6.0 => fixed(value, (digits as f64 - 1.0 - power).max(0.0) as usize),
        _ => format!("{value:.0$e}", digits - 1),
    }
}
