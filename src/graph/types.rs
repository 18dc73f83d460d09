//! Types such as `f64[fits, n]`, and the matching of a port's type against a buffer's.

use std::{borrow::Cow, fmt, str::FromStr};

use compact_str::CompactString;

use crate::{
    DType,
    util::limits::{MAX_DIMENSIONS, MAX_NAME_BYTES, MAX_SYMBOLS},
};

/// A dimension: a number, a symbol that planning binds from the inputs, or a sum of those, in which `q * 2` is
/// `q + q`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Dim {
    Fixed(usize),
    Symbol(CompactString),
    /// The symbols are sorted, so that equal sums compare equal.
    Sum(Vec<CompactString>, usize),
}

impl Dim {
    fn sum(terms: impl IntoIterator<Item = Self>) -> Self {
        let mut symbols = Vec::new();
        let mut constant = 0usize;
        for term in terms {
            let (more, size) = match term {
                Self::Fixed(size) => (Vec::new(), size),
                Self::Symbol(name) => (vec![name], 0),
                Self::Sum(more, size) => (more, size),
            };
            symbols.extend(more);
            constant = constant.saturating_add(size);
        }
        symbols.sort();
        match (symbols.len(), constant) {
            (0, _) => Self::Fixed(constant),
            (1, 0) => Self::Symbol(symbols.remove(0)),
            _ => Self::Sum(symbols, constant),
        }
    }

    pub(super) fn parse(text: &str) -> Option<Self> {
        let factor = |text: &str| match text.trim().parse() {
            Ok(size) => Some(Self::Fixed(size)),
            Err(_) => is_symbol(text.trim()).then(|| Self::Symbol(text.trim().into())),
        };
        let term = |text: &str| match text.split_once('*') {
            None => factor(text),
            Some((repeated, times)) => {
                let times = times.trim().parse().ok().filter(|&times| times <= MAX_SYMBOLS)?;
                Some(Self::sum(std::iter::repeat_n(factor(repeated)?, times)))
            }
        };
        match text.split_once('+') {
            None => term(text),
            Some(_) => text.split('+').map(term).collect::<Option<Vec<_>>>().map(Self::sum),
        }
    }

    pub fn symbols(&self) -> &[CompactString] {
        match self {
            Self::Fixed(_) => &[],
            Self::Symbol(name) => std::slice::from_ref(name),
            Self::Sum(symbols, _) => symbols,
        }
    }

    /// Its one symbol and what is added to that, if it has just one. Its size then settles the symbol's.
    pub fn sole_symbol(&self) -> Option<(&str, usize)> {
        match (self.symbols(), self) {
            ([name], Self::Sum(_, constant)) => Some((name, *constant)),
            ([name], _) => Some((name, 0)),
            _ => None,
        }
    }

    fn checked_sub(&self, amount: usize) -> Option<Self> {
        match self {
            _ if amount == 0 => Some(self.clone()),
            Self::Fixed(size) => size.checked_sub(amount).map(Self::Fixed),
            Self::Symbol(_) => None,
            Self::Sum(symbols, constant) => {
                Some(Self::sum([Self::Sum(symbols.clone(), constant.checked_sub(amount)?)]))
            }
        }
    }

    /// Its size, if each of its symbols has one.
    pub fn size(&self, of: impl Fn(&str) -> Option<usize>) -> Option<usize> {
        match self {
            Self::Fixed(size) => Some(*size),
            Self::Symbol(name) => of(name),
            Self::Sum(symbols, constant) => {
                symbols.iter().try_fold(*constant, |sum, name| Some(sum.saturating_add(of(name)?)))
            }
        }
    }
}

/// The type of a buffer or a port. Only a port may leave a part open, as `any[..]` leaves both.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Type {
    pub dtype: Option<DType>,
    pub dims: Option<Vec<Dim>>,
    pub optional: bool,
    /// Whether an open element type is any number, chosen for this port alone.
    pub number: bool,
    /// Whether it is written `[fits?, …]`, so that a buffer which leaves out the fits serves them all.
    pub shared: bool,
}

impl Type {
    pub fn of(dtype: DType, dims: &[Dim]) -> Self {
        Self { dtype: Some(dtype), dims: Some(dims.to_vec()), optional: false, number: false, shared: false }
    }

    /// The element type that this port sees in a buffer. A matrix and a design stand for each other.
    pub fn view(&self, dtype: DType, rank: usize) -> DType {
        match (self.dtype == Some(DType::Design), dtype) {
            (true, DType::F64) if rank == 2 => DType::Design,
            (false, DType::Design) => DType::F64,
            _ => dtype,
        }
    }
}

impl FromStr for Type {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let malformed = || format!("`{text}` is not a type such as `f64`, `u8[fits]` or `f64[n, 3]?`");
        let (rest, optional) =
            text.trim().strip_suffix('?').map_or((text.trim(), false), |rest| (rest, true));
        let (element, dims) = rest.split_once('[').unwrap_or((rest, "]"));
        let dtype = DType::ALL.into_iter().find(|dtype| dtype.name() == element.trim());
        if dtype.is_none() && !["any", "number"].contains(&element.trim()) {
            return Err(malformed());
        }
        let dims = dims.strip_suffix(']').ok_or_else(malformed)?.trim();
        let shared = dims.starts_with("fits?");
        let dims = match &*dims.replacen("fits?", "fits", shared.into()) {
            ".." => None,
            "" => Some(Vec::new()),
            list => {
                let dims = list.split(',').filter_map(unless_left_out).map(Dim::parse);
                Some(dims.collect::<Option<_>>().ok_or_else(malformed)?)
            }
        };
        if let Some(count) = dims.as_ref().map(Vec::len).filter(|&count| count > MAX_DIMENSIONS) {
            return Err(format!("it has {count} dimensions, and the limit is {MAX_DIMENSIONS}"));
        }
        Ok(Self { dtype, dims, optional, number: element.trim() == "number", shared })
    }
}

/// A dimension such as `3?` is there only if it is above 1.
fn unless_left_out(dim: &str) -> Option<&str> {
    match dim.trim_end().strip_suffix('?').map(|size| (size, size.trim().parse::<usize>())) {
        Some((size, Ok(count))) => (count > 1).then_some(size),
        _ => Some(dim),
    }
}

/// The value of a parameter. One of its [sizes](super::Library::with_sizes), such as `family.data`, is 1 until it is known.
pub(super) fn param(params: &toml::Table, name: &str) -> Option<toml::Value> {
    let unknown_size = || name.split_once('.').filter(|(of, _)| params.contains_key(*of)).map(|_| 1.into());
    params.get(name).cloned().or_else(unknown_size)
}

/// Replaces each `$name` with that parameter, which must be a whole number.
pub(super) fn substitute<'a>(text: &'a str, params: &toml::Table) -> Result<Cow<'a, str>, String> {
    if text.len() > MAX_NAME_BYTES {
        return Err(format!("`{text:.40}…` is over {MAX_NAME_BYTES} bytes long"));
    }
    let Some((before, rest)) = text.split_once('$') else { return Ok(text.into()) };
    let (name, after) =
        rest.split_at(rest.find(|c: char| !c.is_alphanumeric() && !"_.".contains(c)).unwrap_or(rest.len()));
    let value = param(params, name).ok_or_else(|| format!("parameter `{name}` is not declared"))?;
    let size = value.as_integer().filter(|&size| size >= 0);
    let size =
        size.ok_or_else(|| format!("parameter `{name}` is {value}, but must be a whole number from 0 up"))?;
    Ok(format!("{before}{size}{}", substitute(after, params)?).into())
}

fn is_symbol(text: &str) -> bool {
    text.starts_with(char::is_alphabetic) && text.chars().all(|c| c.is_alphanumeric() || c == '_')
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(size) => size.fmt(f),
            Self::Symbol(name) => name.fmt(f),
            Self::Sum(symbols, 0) => symbols.join(" + ").fmt(f),
            Self::Sum(symbols, constant) => write!(f, "{} + {constant}", symbols.join(" + ")),
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let element =
            self.dtype.map_or(if self.number { "number" } else { "any" }.into(), |dtype| dtype.to_string());
        match &self.dims {
            None => write!(f, "{element}[..]"),
            Some(dims) if dims.is_empty() => write!(f, "{element}"),
            Some(dims) => {
                write!(f, "{element}[{}]", dims.iter().map(Dim::to_string).collect::<Vec<_>>().join(", "))
            }
        }
    }
}

/// Whether a buffer leaves out a port's leading `fits`, which makes it a buffer for one fit.
pub(super) fn lacks_fits(port: &[Dim], rank: usize) -> bool {
    port.len() == rank + 1 && matches!(&port[0], Dim::Symbol(name) if name == "fits")
}

/// What the symbols of one op or one called graph stand for. Open parts match alike in all its ports.
#[derive(Clone, Default)]
pub(super) struct Bindings {
    pub symbols: Vec<(CompactString, Dim)>,
    dtype: Option<DType>,
    dims: Option<Vec<Dim>>,
}

impl Bindings {
    pub fn get(&self, dim: &Dim) -> Option<Dim> {
        let symbol = |name: &CompactString| {
            self.symbols.iter().find(|(known, _)| known == name).map(|(_, dim)| dim.clone())
        };
        match dim {
            Dim::Fixed(_) => Some(dim.clone()),
            Dim::Symbol(name) => symbol(name),
            Dim::Sum(symbols, constant) => {
                let terms = symbols.iter().map(symbol).collect::<Option<Vec<_>>>()?;
                Some(Dim::sum(terms.into_iter().chain([Dim::Fixed(*constant)])))
            }
        }
    }

    /// Matches a port with a buffer. The error is the type needed, as far as earlier ports settled it.
    pub fn unify(&mut self, port: &Type, dtype: DType, dims: &[Dim]) -> Result<(), Type> {
        let matches = if port.number {
            dtype != DType::Status
        } else {
            dtype == port.dtype.unwrap_or_else(|| *self.dtype.get_or_insert(dtype))
        } && match &port.dims {
            None => self.dims.get_or_insert_with(|| dims.to_vec()) == dims,
            Some(wanted) => {
                let wanted = &wanted[usize::from(port.shared && lacks_fits(wanted, dims.len()))..];
                let one_fit = lacks_fits(wanted, dims.len()).then_some(Dim::Fixed(1));
                wanted.len() == dims.len() + one_fit.iter().len()
                    && wanted
                        .iter()
                        .zip(one_fit.iter().chain(dims))
                        .all(|(port_dim, dim)| self.bind(port_dim, dim))
            }
        };
        let settled =
            |wanted: &Vec<Dim>| wanted.iter().map(|dim| self.get(dim).unwrap_or(dim.clone())).collect();
        matches.then_some(()).ok_or_else(|| Type {
            dtype: port.dtype.or(self.dtype.filter(|_| !port.number)),
            dims: port.dims.as_ref().map(settled).or(self.dims.clone()),
            optional: false,
            ..*port
        })
    }

    /// The type of a port, if the ports so far decide it. Of all numbers, it is `f64`.
    pub fn infer(&self, port: &Type) -> Option<(DType, Vec<Dim>)> {
        let dtype = port.dtype.or(if port.number { Some(DType::F64) } else { self.dtype })?;
        let dims = port
            .dims
            .as_ref()
            .map_or(self.dims.clone(), |dims| dims.iter().map(|dim| self.get(dim)).collect());
        Some((dtype, dims?))
    }

    fn bind(&mut self, port_dim: &Dim, dim: &Dim) -> bool {
        match (self.get(port_dim), port_dim.sole_symbol()) {
            (None, Some((name, added))) => {
                dim.checked_sub(added).map(|dim| self.symbols.push((name.into(), dim))).is_some()
            }
            (known, _) => known.as_ref() == Some(dim),
        }
    }
}
