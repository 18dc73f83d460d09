//! The arguments of `s()`, `te()` and `ti()`.

use indexmap::IndexMap;

use super::{
    Bar, Formula, Variable, hints,
    margin::{Basis, Given, Margin},
    variable::arguments::{number, numbers, truth},
};
use crate::{
    Error, Result,
    expression::syntax::{Expr, Kind},
};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Smooth {
    pub form: Form,
    /// `s()` has one, and a tensor product has one for each variable, unless `d` joins some.
    pub margins: Vec<Margin>,
    pub by: Option<Variable>,
    /// What it has in common with the smooths that share its smoothing parameters.
    pub id: Option<String>,
    /// A fixed smoothing parameter for each margin, or none to estimate it. With 0 there is no penalty.
    pub sp: Vec<Option<f64>>,
    /// For a random effect in lme4's notation, its effects. The margin then has its groups.
    pub bar: Option<Bar>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Form {
    S,
    Te,
    Ti,
}

impl Smooth {
    /// The smooth that an expression writes, or `None` if that is not a call of `s()`, `te()` or `ti()`.
    pub(super) fn new(expr: &Expr) -> Result<Option<Self>> {
        let Kind::Call(name, arguments) = &expr.kind else { return Ok(None) };
        let form = match &**name {
            "s" => Form::S,
            "te" => Form::Te,
            "ti" => Form::Ti,
            "t2" => return Err(expr.error("`t2()` is not supported: use te() or ti()")),
            _ => return Ok(None),
        };
        let asks_for_random = |(key, value): &(Option<String>, Expr)| {
            key.as_deref() == Some("bs")
                && matches!(&value.kind, Kind::Text(bs) | Kind::Name(bs) if bs == "re")
        };
        if form == Form::S && arguments.iter().any(asks_for_random) {
            hints::check_grouping(arguments)?;
        }
        let mut variables = Vec::new();
        let mut named = ["bs", "k", "sp", "fx", "m", "by", "id", "d", "knots"].map(|name| (name, None));
        for (key, value) in arguments {
            match key.as_deref().map(|key| (key, named.iter_mut().find(|known| known.0 == key))) {
                None if variables.contains(&Variable::new(value)?) => {
                    return Err(value.error(format!("`{value}` is given twice")));
                }
                None => variables.push(Variable::new(value)?),
                Some((_, Some((_, slot @ None)))) => *slot = Some(value),
                Some((key, Some(_))) => return Err(value.error(format!("`{key}` is given twice"))),
                Some((key, None)) => {
                    return Err(value.error(format!("the argument `{key}` of {name}() is not supported")));
                }
            }
        }
        let [bs, k, sp, fx, m, by, id, d, knots] = named;
        let lists = margins_of(form, variables, d.1)?;
        if lists.is_empty() || lists.len() > 4 {
            return Err(expr
                .error(format!("{name}() needs a variable, and a tensor product has at most four margins")));
        }
        let m = if form == Form::S { vec![m.1] } else { for_each_margin(m, lists.len())? };
        let [bs, k, sp, fx] = [bs, k, sp, fx].map(|given| for_each_margin(given, lists.len()));
        let (bs, k) = (bs?, k?);
        let margin =
            |(j, variables)| Margin::new(expr, form, variables, Given { bs: bs[j], k: k[j], m: m[j] });
        let margins: Vec<_> = lists.into_iter().enumerate().map(margin).collect::<Result<_>>()?;
        let sp: Vec<_> = sp?.into_iter().zip(fx?).map(|(sp, fx)| fixed(sp, fx)).collect::<Result<_>>()?;
        let id = id.1.map(|id| id.to_string().trim_matches('"').to_owned());
        let mut smooth = Self { form, margins, by: by.1.map(Variable::new).transpose()?, id, sp, bar: None };
        if smooth.is_random() && smooth.sp[0] == Some(0.0) {
            return Err(expr.error("a random effect needs a penalty, so it cannot have `fx` or an `sp` of 0"));
        } else if smooth.is_random() && smooth.id.is_some() {
            return Err(expr.error(
                "a random effect cannot have an `id`: for one variance, write s(group, other, bs=\"re\")",
            ));
        }
        knots.1.into_iter().try_for_each(|knots| smooth.read_knots(knots))?;
        Ok(Some(smooth))
    }

    /// Takes `c(…)` for a lone variable, or `list(x = c(…))`.
    fn read_knots(&mut self, given: &Expr) -> Result<()> {
        let names =
            Vec::from_iter(self.margins.iter().flat_map(|margin| &margin.variables).map(Variable::to_string));
        let lists = match &given.kind {
            Kind::Call(name, lists) if name == "list" => {
                Vec::from_iter(lists.iter().map(|(name, list)| (name.as_ref(), list)))
            }
            _ => vec![(names.first().filter(|_| names.len() == 1), given)],
        };
        let read = |(name, list): (Option<&String>, &Expr)| match name.filter(|name| names.contains(name)) {
            Some(name) => Ok((name.clone(), numbers(list)?)),
            None => Err(list.error(format!(
                "name the variable of each list of knots, as in list({} = c(0, 24))",
                names[0]
            ))),
        };
        let lists = lists.into_iter().map(read).collect::<Result<_>>()?;
        self.set_knots(&lists)
            .map(drop)
            .map_err(|problem| given.error(format!("`{}` {problem}", self.label())))
    }

    /// Says whether it has any of their variables.
    fn set_knots(&mut self, knots: &IndexMap<String, Vec<f64>>) -> Result<bool, String> {
        self.margins
            .iter_mut()
            .try_fold(false, |any, margin| Ok(any | margin.set_knots(|name| knots.get(name).cloned())?))
    }

    /// The variables that it is a function of, and then any `by`.
    pub fn variables(&self) -> impl Iterator<Item = &Variable> {
        let effects = self.bar.iter().flat_map(|bar| &bar.terms).flatten();
        self.margins.iter().flat_map(|margin| &margin.variables).chain(&self.by).chain(effects)
    }

    pub(super) fn variables_mut(&mut self) -> impl Iterator<Item = &mut Variable> {
        let effects = self.bar.iter_mut().flat_map(|bar| &mut bar.terms).flatten();
        self.margins.iter_mut().flat_map(|margin| &mut margin.variables).chain(&mut self.by).chain(effects)
    }

    pub fn label(&self) -> String {
        if let Some(bar) = &self.bar {
            return bar.label.clone();
        }
        let names = self.margins.iter().flat_map(|margin| &margin.variables).map(Variable::to_string);
        let by = self.by.as_ref().map_or(String::new(), |by| format!(":{by}"));
        format!("{}({}){by}", format!("{:?}", self.form).to_lowercase(), Vec::from_iter(names).join(","))
    }

    /// Whether it loses a coefficient to sum to zero, given whether any `by` is a factor.
    pub fn is_centred(&self, by_is_factor: bool) -> bool {
        self.form != Form::Ti && (self.by.is_none() || by_is_factor)
    }

    /// The number of coefficients in each level of any `by`. A random effect's depend on the data, and count as none.
    pub fn coefficients(&self, is_centred: bool) -> usize {
        if self.is_random() {
            return 0;
        }
        let width = |margin: &Margin| {
            margin.k - usize::from(margin.basis == Basis::Cyclic) - usize::from(self.form == Form::Ti)
        };
        self.margins.iter().map(width).fold(1, usize::saturating_mul) - usize::from(is_centred)
    }

    pub fn is_random(&self) -> bool {
        self.margins[0].basis.is_random()
    }
}

impl Formula {
    /// Places the knots of every smooth of a variable: all k of them or, for `cc` and `ps`, the two ends.
    pub fn with_knots(mut self, variable: &str, knots: &[f64]) -> Self {
        self.knots.insert(variable.into(), knots.into());
        self
    }

    /// Gives each smooth a second penalty, on what its first leaves alone, so that it can shrink to nothing.
    pub fn with_selection(self) -> Self {
        Self { selects: true, ..self }
    }

    /// Hands the knots of [`with_knots`](Self::with_knots) to the smooths of all its predictors.
    pub(in crate::model) fn place_knots(&mut self) -> Result<()> {
        let further = self.further.iter_mut().flat_map(|formula| &mut formula.smooths);
        let mut placed = Vec::new();
        for smooth in self.smooths.iter_mut().chain(further).filter(|smooth| !smooth.is_random()) {
            smooth.set_knots(&self.knots).map_err(|problem| Error::input(smooth.label(), problem))?;
            placed
                .extend(smooth.margins.iter().flat_map(|margin| &margin.variables).map(Variable::to_string));
        }
        let stray = self.knots.keys().find(|variable| !placed.contains(variable));
        stray.map_or(Ok(()), |variable| Err(Error::input(variable, "is given knots, but no smooth is of it")))
    }

    /// As in mgcv, smooths with one `id` all take the bases of the first.
    pub(super) fn link_smooths(&mut self, at: &Expr) -> Result<()> {
        for place in 0..self.smooths.len() {
            let (earlier, [smooth, ..]) = self.smooths.split_at_mut(place) else { continue };
            let Some(first) = earlier.iter().find(|first| first.id.is_some() && first.id == smooth.id) else {
                continue;
            };
            let sizes =
                |smooth: &Smooth| Vec::from_iter(smooth.margins.iter().map(|margin| margin.variables.len()));
            if (first.form, sizes(first)) != (smooth.form, sizes(smooth)) {
                let [one, other] = [first.label(), smooth.label()];
                return Err(at.error(format!(
                    "`{one}` and `{other}` have one `id`, so they need as many variables, in one form"
                )));
            }
            for (margin, model) in smooth.margins.iter_mut().zip(&first.margins) {
                *margin = Margin { variables: std::mem::take(&mut margin.variables), ..model.clone() };
            }
            smooth.sp.clone_from(&first.sp);
        }
        Ok(())
    }
}

/// The variables of each margin. `d` has the number in each of a tensor product's.
fn margins_of(form: Form, variables: Vec<Variable>, d: Option<&Expr>) -> Result<Vec<Vec<Variable>>> {
    let count = variables.len();
    let sizes = match (form, d) {
        (Form::S, None) => Vec::from_iter((count > 0).then_some(count as f64)),
        (Form::S, Some(d)) => return Err(d.error("`d` is only for te() and ti()")),
        (_, None) => vec![1.0; count],
        (_, Some(d)) => match numbers(d)? {
            sizes
                if sizes.iter().all(|&size| size >= 1.0 && size.fract() == 0.0)
                    && sizes.iter().sum::<f64>() == count as f64 =>
            {
                sizes
            }
            _ => {
                return Err(d.error(format!(
                    "`d` must be whole numbers that add up to {count}, the number of variables"
                )));
            }
        },
    };
    let mut variables = variables.into_iter();
    Ok(sizes.into_iter().map(|size| variables.by_ref().take(size as usize).collect()).collect())
}

/// One value serves all the margins, and `c()` or `list()` has one for each.
fn for_each_margin<'a>(
    (key, given): (&str, Option<&'a Expr>),
    count: usize,
) -> Result<Vec<Option<&'a Expr>>> {
    match given {
        Some(list @ Expr { kind: Kind::Call(name, values), .. }) if name == "c" || name == "list" => {
            match &values[..] {
                [(_, only)] => Ok(vec![Some(only); count]),
                _ if values.len() == count => Ok(values.iter().map(|(_, value)| Some(value)).collect()),
                _ => Err(list.error(format!("`{key}` has {} values, but needs {count}", values.len()))),
            }
        }
        _ => Ok(vec![given; count]),
    }
}

/// As in mgcv, a negative `sp` asks for an estimate.
fn fixed(sp: Option<&Expr>, fx: Option<&Expr>) -> Result<Option<f64>> {
    if truth(fx, "fx", false)? {
        return Ok(Some(0.0));
    }
    let value = |sp: &Expr| {
        let value = number(sp).ok().filter(|value| value.is_finite());
        value.ok_or_else(|| sp.error(format!("`sp` must be a number, but is `{sp}`")))
    };
    Ok(sp.map(value).transpose()?.filter(|&value| value >= 0.0))
}
