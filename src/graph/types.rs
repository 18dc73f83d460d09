//! Types such as `f64[fits, n]`, and the matching of a port's type against a buffer's.

use std::{fmt, str::FromStr};

use crate::DType;

/// A dimension: a number, or a symbol that planning binds from the inputs.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Dim {
    Fixed(usize),
    Symbol(String),
}

/// The type of a buffer or a port. Only a port may leave a part open, as `any[..]` leaves both.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Type {
    pub dtype: Option<DType>,
    pub dims: Option<Vec<Dim>>,
    pub optional: bool,
}

impl FromStr for Type {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let malformed = || format!("`{text}` is not a type such as `f64`, `u8[fits]` or `f64[n, 3]?`");
        let (rest, optional) =
            text.trim().strip_suffix('?').map_or((text.trim(), false), |rest| (rest, true));
        let (element, dims) = rest.split_once('[').unwrap_or((rest, "]"));
        let dtype = DType::ALL.into_iter().find(|dtype| dtype.name() == element.trim());
        if dtype.is_none() && element.trim() != "any" {
            return Err(malformed());
        }
        let dim = |text: &str| match text.parse() {
            Ok(size) => Ok(Dim::Fixed(size)),
            Err(_) if is_symbol(text) => Ok(Dim::Symbol(text.into())),
            Err(_) => Err(malformed()),
        };
        let dims = match dims.strip_suffix(']').ok_or_else(malformed)?.trim() {
            ".." => None,
            "" => Some(Vec::new()),
            list => Some(list.split(',').map(|text| dim(text.trim())).collect::<Result<_, _>>()?),
        };
        Ok(Self { dtype, dims, optional })
    }
}

fn is_symbol(text: &str) -> bool {
    text.starts_with(char::is_alphabetic) && text.chars().all(|c| c.is_alphanumeric() || c == '_')
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(size) => size.fmt(f),
            Self::Symbol(name) => name.fmt(f),
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let element = self.dtype.map_or("any".into(), |dtype| dtype.to_string());
        match &self.dims {
            None => write!(f, "{element}[..]"),
            Some(dims) if dims.is_empty() => write!(f, "{element}"),
            Some(dims) => {
                write!(f, "{element}[{}]", dims.iter().map(Dim::to_string).collect::<Vec<_>>().join(", "))
            }
        }
    }
}

/// What the symbols of one op or one called graph stand for. Open parts match alike in all its ports.
#[derive(Default)]
pub(super) struct Bindings {
    pub symbols: Vec<(String, Dim)>,
    dtype: Option<DType>,
    dims: Option<Vec<Dim>>,
}

impl Bindings {
    pub fn get(&self, dim: &Dim) -> Option<Dim> {
        match dim {
            Dim::Fixed(_) => Some(dim.clone()),
            Dim::Symbol(name) => {
                self.symbols.iter().find(|(known, _)| known == name).map(|(_, dim)| dim.clone())
            }
        }
    }

    /// Matches a port with a buffer. The error is the type needed, as far as earlier ports settled it.
    pub fn unify(&mut self, port: &Type, dtype: DType, dims: &[Dim]) -> Result<(), Type> {
        let fits = dtype == port.dtype.unwrap_or_else(|| *self.dtype.get_or_insert(dtype))
            && (port.dtype.is_some() || dtype != DType::Design)
            && match &port.dims {
                None => self.dims.get_or_insert_with(|| dims.to_vec()) == dims,
                Some(own) => {
                    own.len() == dims.len() && own.iter().zip(dims).all(|(own, dim)| self.bind(own, dim))
                }
            };
        let settled = |own: &Vec<Dim>| own.iter().map(|dim| self.get(dim).unwrap_or(dim.clone())).collect();
        fits.then_some(()).ok_or_else(|| Type {
            dtype: port.dtype.or(self.dtype.filter(|&dtype| dtype != DType::Design)),
            dims: port.dims.as_ref().map(settled).or(self.dims.clone()),
            optional: false,
        })
    }

    fn bind(&mut self, own: &Dim, dim: &Dim) -> bool {
        match (self.get(own), own) {
            (None, Dim::Symbol(name)) => {
                self.symbols.push((name.clone(), dim.clone()));
                true
            }
            (known, _) => known.as_ref() == Some(dim),
        }
    }
}
