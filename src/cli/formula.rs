//! The options of `fitgraph fit` that make up its formula.

use fitgraph::{
    Result,
    model::{Formula, Integration, Template},
};

#[derive(clap::Args, Clone, Default, serde::Deserialize)]
#[serde(default)]
#[group(multiple = true, requires = "formula")]
pub struct Terms {
    /// As in mgcv, such as 'y ~ sex + s(age, bs="cr", k=20) + offset(log_time)'. Each further one has no left side, and gives
    /// the family's next predictor.
    #[arg(long, requires = "data")]
    pub formula: Vec<String>,

    /// Fit only the rows where this holds, such as 'sex == "female" & age >= 50'.
    #[arg(long, value_name = "EXPRESSION", allow_hyphen_values = true)]
    subset: Option<String>,

    /// Compare a factor's levels with this one, in place of the first.
    #[arg(long, value_name = "COLUMN=LEVEL", value_parser = reference)]
    pub reference: Vec<(String, String)>,

    /// Place the knots of a variable's smooths: all of them or, for cc and ps, the two ends, as in hour=0,24.
    #[arg(long, value_name = "VARIABLE=KNOTS", value_parser = knots)]
    knots: Vec<(String, Vec<f64>)>,

    /// Let each smooth shrink to nothing, by a second penalty on its linear part.
    #[arg(long)]
    select: bool,

    /// Make the standard errors robust to dependence among the rows that share a value of this column.
    #[arg(long, value_name = "COLUMN")]
    cluster: Option<String>,

    /// How to integrate out the random effects of a response that is not Gaussian: quadrature, or laplace as in mgcv [default:
    /// quadrature for a factor that has a bar or over 150 levels, if the model allows it].
    #[arg(long, value_name = "METHOD")]
    integrate: Option<Integration>,

    /// For marginal-slope, the standard normal score: a column, or an expression such as 'rank_normal(prs)'.
    #[arg(long, value_name = "EXPRESSION", allow_hyphen_values = true)]
    score: Option<String>,
}

fn reference(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(column, level)| (column.trim().into(), level.trim().into()))
        .ok_or("it has no `=`")
}

fn knots(text: &str) -> Result<(String, Vec<f64>), &'static str> {
    let (variable, knots) = text.rsplit_once('=').ok_or("it has no `=`")?;
    let knots = knots
        .split(',')
        .map(|knot| knot.trim().parse().map_err(|_| "its knots must be numbers, between commas"));
    Ok((variable.trim().trim_matches('`').into(), knots.collect::<Result<_, _>>()?))
}

impl Terms {
    /// There must be one.
    pub fn formula(&self) -> Result<Formula> {
        self.completed(self.formula[0].parse()?)
    }

    pub fn template(&self) -> Result<Template> {
        self.formula[0].parse::<Template>()?.with(|formula| self.completed(formula))
    }

    fn completed(&self, mut formula: Formula) -> Result<Formula> {
        formula = self.formula[1..].iter().try_fold(formula, |formula, next| formula.with_predictor(next))?;
        formula = self.score.iter().try_fold(formula, |formula, score| formula.with_score(score))?;
        formula = self.cluster.iter().try_fold(formula, |formula, column| formula.with_cluster(column))?;
        formula =
            self.subset.iter().try_fold(formula, |formula, condition| formula.with_subset(condition))?;
        formula = self.integrate.into_iter().fold(formula, Formula::with_integration);
        formula =
            self.knots.iter().fold(formula, |formula, (variable, knots)| formula.with_knots(variable, knots));
        formula = self
            .reference
            .iter()
            .fold(formula, |formula, (column, level)| formula.with_reference(column, level));
        Ok(if self.select { formula.with_selection() } else { formula })
    }
}
