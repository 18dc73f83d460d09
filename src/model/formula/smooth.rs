//! The arguments of `s()`, `te()` and `ti()`.

use super::{Bar, Variable, hints};
use crate::{
    Result,
    expression::syntax::{Expr, Kind},
    model::basis::MAX_KNOTS,
    util::limits::{MAX_COEFFICIENTS, MAX_SLOTS},
};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Smooth {
    pub form: Form,
    /// `s()` has one, and a tensor product has one for each variable.
    pub margins: Vec<Margin>,
    pub by: Option<Variable>,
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

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Margin {
    pub variables: Vec<Variable>,
    pub basis: Basis,
    pub k: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Basis {
    ThinPlate,
    Cubic,
    Cyclic,
    PSpline,
    Random,
    /// A thin plate for each level of a factor, which is one of its variables.
    EachLevel,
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
        let mut named = [("bs", None), ("k", None), ("sp", None), ("fx", None), ("by", None)];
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
        if variables.is_empty() || (form != Form::S && variables.len() > 4) {
            return Err(
                expr.error(format!("{name}() needs a variable, and a tensor product has at most four"))
            );
        }
        let lists = if form == Form::S {
            vec![variables]
        } else {
            variables.into_iter().map(|variable| vec![variable]).collect()
        };
        let [bs, k, sp, fx] = [0, 1, 2, 3].map(|i| for_each_margin(named[i], lists.len()));
        let margins = lists
            .into_iter()
            .zip(bs?)
            .zip(k?)
            .map(|((variables, bs), k)| Margin::new(expr, form, variables, bs, k));
        let margins: Vec<_> = margins.collect::<Result<_>>()?;
        let sp: Vec<_> = sp?.into_iter().zip(fx?).map(|(sp, fx)| fixed(sp, fx)).collect::<Result<_>>()?;
        if [Basis::Random, Basis::EachLevel].contains(&margins[0].basis) && sp[0] == Some(0.0) {
            return Err(expr.error("a random effect needs a penalty, so it cannot have `fx` or an `sp` of 0"));
        }
        Ok(Some(Self { form, margins, by: named[4].1.map(Variable::new).transpose()?, sp, bar: None }))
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
        [Basis::Random, Basis::EachLevel].contains(&self.margins[0].basis)
    }
}

impl Margin {
    fn new(
        call: &Expr,
        form: Form,
        variables: Vec<Variable>,
        bs: Option<&Expr>,
        k: Option<&Expr>,
    ) -> Result<Self> {
        let basis = match bs.map(|bs| (bs, &bs.kind)) {
            None if form == Form::S => Basis::ThinPlate,
            None => Basis::Cubic,
            // A shell strips inner quotes from a formula that is itself in double quotes.
            Some((bs, Kind::Text(name) | Kind::Name(name))) => match &**name {
                "tp" => Basis::ThinPlate,
                "cr" => Basis::Cubic,
                "cc" => Basis::Cyclic,
                "ps" => Basis::PSpline,
                "re" if form == Form::S => Basis::Random,
                "fs" if form == Form::S => Basis::EachLevel,
                "re" | "fs" => {
                    return Err(bs.error(format!("the basis `{name}` is not supported in a tensor product")));
                }
                _ => {
                    return Err(bs.error(format!(
                        "the basis `{name}` is not supported: use tp, cr, cc, ps, re or fs"
                    )));
                }
            },
            Some((bs, _)) => {
                return Err(bs.error(format!("expected a basis such as \"cr\", but found `{bs}`")));
            }
        };
        let (default_k, min_k) = match (basis, variables.len()) {
            (Basis::Random, _) => (0, 0),
            (Basis::EachLevel, 2) => (10, 3),
            (Basis::ThinPlate, 2) | (Basis::EachLevel, 3) => (30, 4),
            (Basis::EachLevel, _) => {
                return Err(call.error("the basis `fs` takes one or two numbers, and a factor"));
            }
            (Basis::ThinPlate, 3..) => {
                return Err(call.error("a thin plate of over two variables is not supported: use te()"));
            }
            (_, 2..) => {
                return Err(call.error(format!(
                    "this basis takes one variable, but has `{}` too: use te()",
                    variables[1]
                )));
            }
            (Basis::ThinPlate | Basis::Cubic, _) => (if form == Form::S { 10 } else { 5 }, 3),
            (Basis::Cyclic | Basis::PSpline, _) => (if form == Form::S { 10 } else { 5 }, 4),
        };
        let max_k = match basis {
            Basis::ThinPlate => MAX_KNOTS,
            Basis::EachLevel => MAX_SLOTS,
            Basis::Cubic | Basis::Cyclic | Basis::PSpline | Basis::Random => MAX_COEFFICIENTS,
        };
        let k = match k.map(|k| (k, number(k))) {
            None | Some((_, Some(-1.0))) => default_k,
            Some((_, Some(k))) if k.fract() == 0.0 && (min_k as f64..=max_k as f64).contains(&k) => {
                k as usize
            }
            Some((k, _)) => {
                return Err(k.error(format!(
                    "`k` must be a whole number of {min_k} or more, up to {max_k}, but is `{k}`"
                )));
            }
        };
        Ok(Self { variables, basis, k })
    }
}

/// One value serves all the margins, and `c()` lists one for each.
fn for_each_margin<'a>(
    (key, given): (&str, Option<&'a Expr>),
    count: usize,
) -> Result<Vec<Option<&'a Expr>>> {
    match given {
        Some(list @ Expr { kind: Kind::Call(name, values), .. }) if name == "c" => match &values[..] {
            [(_, only)] => Ok(vec![Some(only); count]),
            _ if values.len() == count => Ok(values.iter().map(|(_, value)| Some(value)).collect()),
            _ => Err(list.error(format!("`{key}` has {} values, but needs {count}", values.len()))),
        },
        _ => Ok(vec![given; count]),
    }
}

/// As in mgcv, a negative `sp` asks for an estimate.
fn fixed(sp: Option<&Expr>, fx: Option<&Expr>) -> Result<Option<f64>> {
    match (fx.map(|fx| (fx, fx.to_string())), sp.map(|sp| (sp, number(sp)))) {
        (Some((_, truth)), _) if ["TRUE", "T"].contains(&&*truth) => Ok(Some(0.0)),
        (Some((fx, truth)), _) if !["FALSE", "F"].contains(&&*truth) => {
            Err(fx.error("`fx` must be TRUE or FALSE"))
        }
        (_, Some((sp, None))) => Err(sp.error(format!("`sp` must be a number, but is `{sp}`"))),
        (_, sp) => Ok(sp.and_then(|(_, value)| value).filter(|&value| value >= 0.0)),
    }
}

fn number(expr: &Expr) -> Option<f64> {
    match &expr.kind {
        Kind::Number(value) => Some(*value),
        Kind::Unary("-", inner) => number(inner).map(|value| -value),
        _ => None,
    }
}
