//! Compares two models of the same rows.

use std::{collections::BTreeSet, fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use super::{
    Predictor,
    summary::{fixed, line, number, table},
};
use crate::{
    Concern, Error, Family, Message, Result, Setting, Warning,
    likelihood::Support,
    message::message,
    model::{Integration, Term},
    stats::tail,
    util::reals,
};

/// The criterion for the smoothing parameters and the variances. It is written `REML` or `ML`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
#[non_exhaustive]
pub enum Method {
    /// The likelihood with every coefficient integrated out.
    Reml,
    /// The same with the unpenalised coefficients at their estimates, so that it can compare models that differ in those.
    Ml,
}

/// What a saved model keeps of its fit.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Criteria {
    pub n: usize,
    /// Digests of the rows' numbers, and of their responses and weights.
    pub rows: String,
    pub response: String,
    pub method: Method,
    /// The family's parameters that were given, and not estimated.
    pub given: Vec<f64>,
    /// The group whose effects were integrated out by quadrature.
    pub integrated: Option<String>,
    /// Whether it has neither Firth's penalty nor robust errors.
    pub is_plain: bool,
    #[serde(with = "reals")]
    pub criterion: f64,
    /// A name for each unpenalised coefficient, in order, and the logarithm of the determinant of their first XᵀWX.
    pub fixed: Vec<String>,
    #[serde(with = "reals")]
    pub fixed_log_det: f64,
    /// The number that were estimated.
    pub hyperparameters: usize,
    #[serde(with = "reals")]
    pub loglik: f64,
    #[serde(with = "reals")]
    pub deviance: f64,
    #[serde(with = "reals")]
    pub scale: f64,
    #[serde(with = "reals")]
    pub edf: f64,
    #[serde(with = "reals")]
    pub reference_df: f64,
    #[serde(with = "reals")]
    pub aic: f64,
    #[serde(with = "reals")]
    pub aic_corrected: f64,
}

/// Two models side by side. Each pair has the first's figure and then the second's. `Display` prints a table.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Comparison {
    /// Their formulas.
    pub formula: [String; 2],
    /// The rows of each.
    pub n: usize,
    /// Their effective degrees of freedom.
    pub edf: [f64; 2],
    /// Their log likelihoods.
    pub loglik: [f64; 2],
    /// Their conditional AICs.
    pub aic: [f64; 2],
    /// The same, with the allowance for the smoothing parameters.
    pub aic_corrected: [f64; 2],
    /// What `reml` is, if it can be compared.
    pub method: Option<Method>,
    /// Their criteria, unless those cannot be compared. Under REML the second is put in the first's units for its fixed effects.
    pub reml: Option<[f64; 2]>,
    /// If one is within the other, what the smaller is tested by: `deviance`, or the criterion's `likelihood_ratio`.
    pub test: Option<&'static str>,
    /// That test's χ², or its F if the scale is estimated.
    pub statistic: f64,
    /// Its degrees of freedom.
    pub df: f64,
    /// Its p-value.
    pub p: f64,
    /// Why anything is left out.
    #[serde(skip)]
    pub warnings: Vec<Warning>,
}

impl Predictor {
    /// Refuses a model of other rows, or of another response.
    pub fn compare(&self, other: &Self) -> Result<Comparison> {
        let unknown = || {
            Error::input(
                "model",
                "keeps no scores, since it is exported, of a trait, or from an earlier release: fit and save it again",
            )
        };
        let models = [self, other];
        let both @ [a, b] = [
            self.saved.criteria.as_ref().ok_or_else(unknown)?,
            other.saved.criteria.as_ref().ok_or_else(unknown)?,
        ];
        let problem = if (a.n, &a.rows) != (b.n, &b.rows) {
            format!(
                "are of different rows, {} and {}: fit both to one file, with a subset that leaves out the rows that either lacks",
                a.n, b.n
            )
        } else if a.response != b.response {
            "have different responses or weights, so their likelihoods are of different data".into()
        } else if measure(&self.family) != measure(&other.family) {
            format!(
                "are {} and {}, whose likelihoods are not in the same units",
                self.family.name(),
                other.family.name()
            )
        } else {
            String::new()
        };
        if !problem.is_empty() {
            return Err(Error::input("models", problem));
        }
        let [ours, theirs] =
            models.map(|model| (model.family.name(), model.family.link(), model.family.text()));
        let is_one_family = ours == theirs && a.given == b.given;
        let is_integrated_apart = a.integrated != b.integrated
            && (self.shares_group(&a.integrated, other) || other.shares_group(&b.integrated, self));
        let use_ml = || message![": fit both with ", Setting::Method.to(Method::Ml)];
        let obstacle = match (a.method, b.method) {
            _ if is_integrated_apart => Some(message![
                "the scores cannot be compared, since only one has a shared random effect by quadrature: write that alike in both, or fit both with ",
                Setting::Integration.to(Integration::Laplace)
            ]),
            (Method::Ml, Method::Ml) => None,
            (Method::Reml, Method::Reml) if a.fixed == b.fixed && is_one_family => None,
            (Method::Reml, Method::Reml) => Some(message![
                "the REML scores cannot be compared, since the families or the unpenalised terms differ",
                use_ml()
            ]),
            _ => Some(message!["a REML score cannot be compared with an ML score", use_ml()]),
        };
        let units = if a.method == Method::Reml { 0.5 * (a.fixed_log_det - b.fixed_log_det) } else { 0.0 };
        let reml = obstacle.is_none().then_some([a.criterion, b.criterion + units]);
        let mut notes = Vec::from_iter(obstacle);
        let tested = if is_one_family {
            test(models, both, reml)
        } else {
            Err("their families differ, or the parameters that were given to those".into())
        };
        let (test, [statistic, df, p]) =
            tested.map(|(name, found)| (Some(name), found)).unwrap_or_else(|reason| {
                notes.push(message!["there is no test, since ", reason]);
                (None, [f64::NAN; 3])
            });
        notes.extend(
            models.iter().any(|model| !model.saved.converged).then(|| "a fit had not converged".into()),
        );
        let each = |of: fn(&Criteria) -> f64| both.map(of);
        Ok(Comparison {
            formula: models.map(|model| model.saved.design.formula.replace('\n', ",  ")),
            n: a.n,
            edf: each(|own| own.edf),
            loglik: each(|own| own.loglik),
            aic: each(|own| own.aic),
            aic_corrected: each(|own| own.aic_corrected),
            method: reml.map(|_| a.method),
            reml,
            test,
            statistic,
            df,
            p,
            warnings: notes.into_iter().map(|note| Warning::general(Concern::Incomparable, note)).collect(),
        })
    }

    /// Whether another has a random effect of one of its groups.
    fn shares_group(&self, group: &Option<String>, other: &Self) -> bool {
        fn columns(term: &Term) -> BTreeSet<&str> {
            term.factors.iter().flat_map(|factor| factor.variable.columns()).collect()
        }
        let own = self.saved.design.all().find(|term| term.random && Some(term.group()) == *group);
        own.is_some_and(|own| {
            other.saved.design.all().any(|term| term.random && columns(term) == columns(own))
        })
    }

    /// Whether each of its terms has only columns that one of another's has, in the same predictor, and its offsets are the same.
    fn is_within(&self, other: &Self) -> bool {
        let columns = |term: &Term| {
            Vec::from_iter(term.variables().flat_map(|variable| variable.columns()).map(String::from))
        };
        let is_held = |term: &Term| {
            other.saved.design.all().any(|wider| {
                wider.predictor == term.predictor
                    && (term.is_constant()
                        || wider.random == term.random && (term.smooth.is_none() || wider.smooth.is_some()))
                    && columns(term).iter().all(|name| columns(wider).contains(name))
            })
        };
        let [ours, theirs] = [self, other].map(|model| &model.saved.design);
        ours.all().all(is_held)
            && ours.offsets == theirs.offsets
            && self.strata().map(columns) == other.strata().map(columns)
    }
}

/// What a family's likelihood is: a partial one, a probability, a density, or a density with a mass at 0.
fn measure(family: &Family) -> u8 {
    match family.support() {
        _ if family.has_risk_sets() => 0,
        Support::Count | Support::Proportion | Support::Category(_) => 1,
        Support::Real | Support::Positive | Support::Between(..) | Support::StandardNormal => 2,
        Support::NonNegative => 3,
    }
}

/// The test's name, with its statistic, its degrees of freedom and its p-value, or why there is none.
fn test(
    models: [&Predictor; 2],
    both: [&Criteria; 2],
    criteria: Option<[f64; 2]>,
) -> Result<(&'static str, [f64; 3]), Message> {
    let size = |own: &Criteria| (own.fixed.len() + own.hyperparameters) as f64;
    let has_random = models.iter().any(|model| model.saved.design.all().any(|term| term.random));
    let df = |[small, large]: [usize; 2]| {
        if has_random {
            size(both[large]) - size(both[small])
        } else {
            // As in mgcv, with the corrected AIC's allowance for the choice of λ, if both have that.
            let added = both.map(|own| 0.5 * (own.aic_corrected - own.aic));
            let allowance = Some(added[large] - added[small]).filter(|change| change.is_finite());
            both[large].reference_df - both[small].reference_df + allowance.unwrap_or(0.0)
        }
    };
    let order = [[0, 1], [1, 0]]
        .into_iter()
        .find(|&order| models[order[0]].is_within(models[order[1]]) && df(order) > 0.0);
    let order @ [small, large] =
        order.ok_or("neither model is a part of the other, with fewer degrees of freedom")?;
    let df = df(order);
    if !both.iter().all(|own| own.is_plain) {
        Err("a likelihood ratio does not hold with robust errors or Firth's penalty: see the tests of whole terms".into())
    } else if has_random {
        let criteria = criteria.ok_or("random effects need scores that can be compared")?;
        let statistic = 2.0 * (criteria[small] - criteria[large]).max(0.0);
        Ok(("likelihood_ratio", [statistic, df, tail(statistic, df, None)]))
    } else {
        let residual_df = models[large].saved.residual_df;
        // A deviance leaves out the part of a likelihood that an estimated parameter is in.
        let fall = match residual_df {
            Some(_) => (both[small].deviance - both[large].deviance) / both[large].scale,
            None => 2.0 * (both[large].loglik - both[small].loglik),
        };
        // On a small part of a degree of freedom, any rounding would be significant.
        let p = tail(fall.max(0.0), df.max(1.0), residual_df);
        Ok(("deviance", [fall.max(0.0) / residual_df.map_or(1.0, |_| df.max(1.0)), df, p]))
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "A: {}\nB: {}\n", self.formula[0], self.formula[1])?;
        let criterion = self.method.zip(self.reml).map(|(method, scores)| (format!("-{method}"), scores));
        let figures = [
            ("edf", self.edf),
            ("Log likelihood", self.loglik),
            ("AIC", self.aic),
            ("Corrected AIC", self.aic_corrected),
        ];
        let rows = figures.map(|(name, pair)| (name.into(), pair)).into_iter().chain(criterion);
        let rows =
            rows.map(|(name, [a, b]): (String, _)| line(&name, [a, b, b - a].map(|value| fixed(value, 3))));
        table(f, &format!("On {} rows", self.n), &["A", "B", "B - A"], rows.collect())?;
        match self.test {
            Some(test) => write!(
                f,
                "Test by the {}: {} on {} df, p = {}",
                test.replace('_', " "),
                fixed(self.statistic, 2),
                fixed(self.df, 2),
                number(self.p, 3)
            ),
            None => write!(f, "No test"),
        }
    }
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Ml { "ML" } else { "REML" })
    }
}

impl FromStr for Method {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let known =
            [Self::Reml, Self::Ml].into_iter().find(|method| method.to_string().eq_ignore_ascii_case(text));
        known.ok_or_else(|| Error::input(text, "is not a method: use REML or ML"))
    }
}
