//! One margin of a smooth: its basis, its size, the order of its penalty, and any knots.

use super::{
    Variable,
    smooth::Form,
    variable::arguments::{number, numbers, whole},
};
use crate::{
    Result,
    expression::syntax::{Expr, Kind},
    model::basis::{Kernel, MAX_KNOTS},
    util::limits::{MAX_COEFFICIENTS, MAX_SLOTS},
};

/// The most variables of a thin plate or a Gaussian process, and the highest order of any penalty or spline.
pub const MAX_DIMENSIONS: usize = 4;
const MAX_ORDER: f64 = 6.0;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Margin {
    pub variables: Vec<Variable>,
    pub basis: Basis,
    pub k: usize,
    /// Whether its penalty reaches its null space too, as in `ts` and `cs`.
    pub shrinks: bool,
    /// For each variable, or else none.
    pub knots: Vec<Vec<f64>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Basis {
    /// A thin plate or a Gaussian process.
    Radial(Kernel),
    Cubic,
    Cyclic,
    /// With the order of the differences that are penalised.
    PSpline {
        degree: usize,
        differences: usize,
    },
    Random,
    /// A thin plate for each level of a factor, which is one of its variables.
    EachLevel(Kernel),
}

/// What a smooth's arguments say of one margin.
pub(super) struct Given<'a> {
    pub bs: Option<&'a Expr>,
    pub k: Option<&'a Expr>,
    pub m: Option<&'a Expr>,
}

impl Margin {
    pub(super) fn of_groups(variables: Vec<Variable>) -> Self {
        Self { variables, basis: Basis::Random, k: 0, shrinks: false, knots: Vec::new() }
    }

    pub(super) fn new(
        call: &Expr,
        form: Form,
        variables: Vec<Variable>,
        Given { bs, k, m }: Given,
    ) -> Result<Self> {
        let name = match bs.map(|bs| (bs, &bs.kind)) {
            None if form == Form::S || variables.len() > 1 => "tp",
            None => "cr",
            // A shell strips inner quotes from a formula that is itself in double quotes.
            Some((_, Kind::Text(name) | Kind::Name(name))) => name,
            Some((bs, _)) => {
                return Err(bs.error(format!("expected a basis such as \"cr\", but found `{bs}`")));
            }
        };
        let d = variables.len() - usize::from(name == "fs");
        let basis = Basis::new(name, d, m, bs.unwrap_or(call))?;
        let refusal = match basis {
            Basis::Random | Basis::EachLevel(_) if form != Form::S => {
                Some(format!("the basis `{name}` is not supported in a tensor product"))
            }
            Basis::EachLevel(_) if !(1..=2).contains(&d) => {
                Some("the basis `fs` takes one or two numbers, and a factor".into())
            }
            Basis::Radial(_) if d > MAX_DIMENSIONS => {
                Some(format!("this basis takes up to {MAX_DIMENSIONS} variables"))
            }
            Basis::Cubic | Basis::Cyclic | Basis::PSpline { .. } if d > 1 => {
                Some(format!("this basis takes one variable, but has `{}` too: use te()", variables[1]))
            }
            _ => None,
        };
        if let Some(problem) = refusal {
            return Err(call.error(problem));
        }
        let (usual, allowed) = match basis {
            Basis::Random => (0, 0..=MAX_COEFFICIENTS),
            Basis::EachLevel(kernel) => ([10, 30][d - 1], kernel.null_space(d) + 1..=MAX_SLOTS),
            Basis::Radial(kernel) => (kernel.usual_size(d), kernel.null_space(d) + 1..=MAX_KNOTS),
            Basis::Cubic => (10, 3..=MAX_COEFFICIENTS),
            Basis::Cyclic => (10, 4..=MAX_COEFFICIENTS),
            Basis::PSpline { degree, differences } => (10, degree.max(differences) + 1..=MAX_COEFFICIENTS),
        };
        let k = match k.filter(|k| number(k).ok() != Some(-1.0)) {
            Some(k) => whole(k, "k", allowed)?,
            None if form == Form::S => usual,
            None => 5usize.pow(d as u32).max(*allowed.start()),
        };
        Ok(Self { variables, basis, k, shrinks: ["ts", "cs"].contains(&name), knots: Vec::new() })
    }

    /// Takes the knots of each of its variables from a function of that variable's label, or says why they do not suit it.
    pub(super) fn set_knots(&mut self, knots: impl Fn(&str) -> Option<Vec<f64>>) -> Result<bool, String> {
        let mut given =
            Vec::from_iter(self.variables.iter().filter_map(|variable| knots(&variable.to_string())));
        let Some(count) = given.first().map(Vec::len) else { return Ok(false) };
        let k = self.k;
        let wanted = match self.basis {
            Basis::Cubic if count != k => format!("{k}, which is its k"),
            Basis::Cyclic if count != k && count != 2 => {
                format!("2 for the ends of its period, or {k}, which is its k")
            }
            Basis::PSpline { degree, .. } if count != k + degree + 1 && count != 2 => {
                format!("2 for the ends of its range, or all {}", k + degree + 1)
            }
            Basis::Radial(_)
                if given.len() < self.variables.len() || given.iter().any(|own| own.len() != count) =>
            {
                "as many for each of its variables".into()
            }
            Basis::Radial(_) if count < k => format!("{k} or more, which is its k"),
            Basis::Random | Basis::EachLevel(_) => "none".into(),
            _ => String::new(),
        };
        if !wanted.is_empty() {
            return Err(format!("is given {count} knots, and takes {wanted}"));
        } else if let [only] = &mut given[..] {
            only.sort_by(f64::total_cmp);
        }
        let are_apart = given.len() > 1 || given[0].is_sorted_by(|a, b| a < b);
        if !(are_apart && given.iter().flatten().all(|knot| knot.is_finite())) {
            return Err("must have knots that are finite, and that all differ".into());
        }
        self.knots = given;
        Ok(true)
    }
}

impl Basis {
    /// For so many variables. An `m` of `NA` asks for the default, as in mgcv.
    fn new(name: &str, d: usize, m: Option<&Expr>, at: &Expr) -> Result<Self> {
        let orders = m.map_or(Ok(Vec::new()), numbers)?;
        let order = |place: usize| orders.get(place).copied().filter(|order| !order.is_nan());
        let refusal =
            |rule: &str| m.unwrap_or(at).error(format!("for the basis `{name}`, `m` must be {rule}"));
        let whole = |order: f64| {
            (order.fract() == 0.0 && (0.0..=MAX_ORDER).contains(&order)).then_some(order as usize)
        };
        let plate = || {
            let order = order(0)
                .map_or(Some(d.div_ceil(2) + 1), whole)
                .filter(|order| 2 * order > d && orders.len() < 2);
            order
                .map(Kernel::ThinPlate)
                .ok_or_else(|| refusal(&format!("one whole number from {} to {MAX_ORDER}", d / 2 + 1)))
        };
        match name {
            "tp" | "ts" => plate().map(Self::Radial),
            "fs" => plate().map(Self::EachLevel),
            "gp" => {
                Kernel::of_process(order(0).unwrap_or(3.0), order(1), order(2)).map(Self::Radial).ok_or_else(
                    || refusal("a model from 1 to 5 or its negative, then any range, then any power up to 2"),
                )
            }
            "ps" => {
                let first = order(0).unwrap_or(2.0);
                let both = whole(first).zip(whole(order(1).unwrap_or(first))).filter(|_| orders.len() < 3);
                let basis = both.map(|(first, differences)| Self::PSpline { degree: first + 1, differences });
                basis.ok_or_else(|| refusal(&format!("one or two whole numbers from 0 to {MAX_ORDER}")))
            }
            "cr" | "cs" | "cc" | "re" if order(0).is_some_and(|order| order != 2.0) => {
                Err(refusal("left out: use `tp` or `ps` for another order"))
            }
            "cr" | "cs" => Ok(Self::Cubic),
            "cc" => Ok(Self::Cyclic),
            "re" => Ok(Self::Random),
            _ => Err(at.error(format!(
                "the basis `{name}` is not supported: use tp, ts, cr, cs, cc, ps, gp, re or fs"
            ))),
        }
    }

    pub fn is_random(self) -> bool {
        matches!(self, Self::Random | Self::EachLevel(_))
    }
}
