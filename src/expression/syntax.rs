//! R's expressions: reading them, and printing them as R does, since that is how terms get their labels.

use std::{fmt, iter::Peekable, vec};

use crate::{
    Error, Message, Result,
    util::limits::{MAX_FORMULA_BYTES, MAX_FORMULA_NESTING},
};

/// The binary operators, from the loosest to the tightest.
const LEVELS: [&[&str]; 9] = [
    &["~"],
    &["|", "||"],
    &["&", "&&"],
    &["==", "!=", "<=", ">=", "<", ">"],
    &["+", "-"],
    &["*", "/"],
    &["%in%"],
    &[":"],
    &["^"],
];

/// Each kind of quote. Word processors curl those of a formula that is pasted through them.
pub const QUOTES: [&str; 3] = ["`", "\"“”", "'‘’"];

pub const FACTORS: [&str; 2] = ["factor", "as.factor"];

/// What a text is, which decides a few details of its grammar.
#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    /// A model's formula, in which an unquoted `21003-0.0` is taken for a slip.
    Formula,
    Likelihood,
    /// The formula of a `map`, whose numbers, trailing commas and `!` are as in Rust. Its caller limits its depth.
    Map,
}

#[derive(Clone, Debug)]
pub struct Expr {
    /// The place of its first character in the formula, from 1.
    pub position: usize,
    pub kind: Kind,
}

#[derive(Clone, Debug)]
pub enum Kind {
    Name(String),
    Number(f64),
    Text(String),
    /// Each argument may have a name.
    Call(String, Vec<(Option<String>, Expr)>),
    Brackets(Box<Expr>),
    Unary(&'static str, Box<Expr>),
    /// Operators of one level, which apply from the left.
    Chain(Box<Expr>, Vec<(&'static str, Expr)>),
}

#[derive(Clone, Debug, PartialEq)]
enum Token {
    Name(String),
    Number(f64),
    Text(String),
    Symbol(&'static str),
    End,
}

impl Expr {
    pub fn parse(text: &str) -> Result<Self> {
        Self::parse_as(text, Dialect::Formula)
    }

    pub fn parse_as(text: &str, dialect: Dialect) -> Result<Self> {
        if text.len() > MAX_FORMULA_BYTES {
            return Err(Error::Formula {
                position: 1,
                problem: format!("it is over {MAX_FORMULA_BYTES} bytes long").into(),
            });
        }
        let mut parser =
            Parser { tokens: tokens(text, dialect)?.into_iter().peekable(), dialect, position: 1, depth: 0 };
        let wanted =
            if dialect == Dialect::Formula { "an operator such as `~` or `+`" } else { "an operator" };
        let expr = parser.level(0)?;
        match parser.next() {
            Token::End => Ok(expr),
            other => Err(parser.unexpected(wanted, &other)),
        }
    }

    pub fn error(&self, problem: impl Into<Message>) -> Error {
        Error::Formula { position: self.position, problem: problem.into() }
    }

    pub fn parts(&self) -> Vec<&Self> {
        match &self.kind {
            Kind::Name(_) | Kind::Number(_) | Kind::Text(_) => Vec::new(),
            Kind::Call(_, arguments) => arguments.iter().map(|(_, value)| value).collect(),
            Kind::Brackets(inner) | Kind::Unary(_, inner) => vec![inner],
            Kind::Chain(first, rest) => {
                [&**first].into_iter().chain(rest.iter().map(|(_, next)| next)).collect()
            }
        }
    }

    pub fn binary(left: &Self, operator: &'static str, right: &Self) -> Self {
        Self {
            position: left.position,
            kind: Kind::Chain(left.clone().into(), vec![(operator, right.clone())]),
        }
    }

    pub fn without_brackets(&self) -> &Self {
        if let Kind::Brackets(inner) = &self.kind { inner.without_brackets() } else { self }
    }

    /// The argument, if this is a call of `factor()`.
    pub fn inside_factor(&self) -> Option<&Self> {
        match &self.kind {
            Kind::Call(name, arguments)
                if FACTORS.contains(&&**name)
                    && let [(None, inside)] = &arguments[..] =>
            {
                Some(inside)
            }
            _ => None,
        }
    }

    /// Whether it is made of numbers alone.
    pub fn is_constant(&self) -> bool {
        !matches!(self.kind, Kind::Name(_) | Kind::Text(_)) && self.parts().into_iter().all(Self::is_constant)
    }

    /// Makes one column stand wherever another does.
    pub fn rename(&mut self, from: &str, to: &str) {
        match &mut self.kind {
            Kind::Name(name) if name == from => *name = to.into(),
            Kind::Name(_) | Kind::Number(_) | Kind::Text(_) => {}
            Kind::Call(_, arguments) => arguments.iter_mut().for_each(|(_, value)| value.rename(from, to)),
            Kind::Brackets(inner) | Kind::Unary(_, inner) => inner.rename(from, to),
            Kind::Chain(first, rest) => {
                first.rename(from, to);
                rest.iter_mut().for_each(|(_, next)| next.rename(from, to));
            }
        }
    }
}

/// Whether a character can be in a name.
pub fn in_word(c: char) -> bool {
    c.is_alphanumeric() || c == '.' || c == '_'
}

/// Whether a formula can have it without backticks.
pub fn is_plain_name(name: &str) -> bool {
    tokens(name, Dialect::Formula).is_ok_and(|tokens| tokens[0].1 == Token::Name(name.into()))
}

/// Whether a word and the text after it are UK Biobank's name of a column, `21003-0.0`, and not likely to be a
/// subtraction such as `1000-0.5`.
fn is_biobank_field(word: &str, after: &str) -> bool {
    let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let Some(suffix) = after.strip_prefix('-').and_then(|rest| rest.split(|c| !in_word(c)).next()) else {
        return false;
    };
    let is_field = is_digits(word) && word.len() > 3 && !word.ends_with("00");
    suffix == "0.0" || is_field && suffix.split_once('.').is_some_and(|(a, b)| is_digits(a) && is_digits(b))
}

/// The text before the first of some `closers`, and the bytes up to the end of that. As in R, a backslash makes a
/// closer or another backslash plain.
fn unquote(rest: &str, closers: &str) -> Option<(String, usize)> {
    let mut text = String::new();
    let mut chars = rest.char_indices().peekable();
    loop {
        match chars.next()? {
            (end, c) if closers.contains(c) => return Some((text, end + c.len_utf8())),
            (_, '\\') => {
                text.push(chars.next_if(|&(_, c)| needs_escape(c, closers)).map_or('\\', |next| next.1))
            }
            (_, c) => text.push(c),
        }
    }
}

fn needs_escape(c: char, closers: &str) -> bool {
    c == '\\' || closers.contains(c)
}

/// The inverse of [`unquote`]. A saved model holds its variables as text, whatever their labels have in them.
fn quoted(text: &str, closers: &str) -> String {
    let inside = text.chars().flat_map(|c| needs_escape(c, closers).then_some('\\').into_iter().chain([c]));
    format!("{0}{1}{0}", &closers[..1], String::from_iter(inside))
}

/// Each token with its position.
fn tokens(text: &str, dialect: Dialect) -> Result<Vec<(usize, Token)>> {
    let mut tokens = Vec::new();
    let mut rest = text;
    let mut position = 1;
    while let Some(first) = rest.chars().next() {
        let refused = |problem: String| Error::Formula { position, problem: problem.into() };
        let word = |from: usize| rest[from..].find(|c| !in_word(c)).map_or(rest.len(), |end| from + end);
        let symbols = LEVELS.into_iter().flatten().chain(&["(", ")", ",", "=", "!"]);
        let closers = QUOTES.into_iter().find(|quotes| quotes.contains(first));
        let (token, length) = if let Some(closers) = closers {
            let inside = &rest[first.len_utf8()..];
            let (text, length) =
                unquote(inside, closers).ok_or_else(|| refused("this quote is never closed".into()))?;
            (
                Some(if first == '`' { Token::Name(text) } else { Token::Text(text) }),
                first.len_utf8() + length,
            )
        } else if dialect == Dialect::Formula
            && in_word(first)
            && is_biobank_field(&rest[..word(0)], &rest[word(0)..])
        {
            return Err(refused("a subtraction like this needs spaces round its minus sign".into()));
        } else if rest.strip_prefix('.').unwrap_or(rest).starts_with(|c: char| c.is_ascii_digit()) {
            let has_sign = rest[..word(0)].ends_with(['e', 'E'])
                && !rest.starts_with("0x")
                && rest[word(0)..].starts_with(['+', '-']);
            let number = &rest[..if has_sign { word(word(0) + 1) } else { word(0) }];
            let value = match dialect {
                Dialect::Map => rust_number(number),
                _ => number.trim_end_matches('L').parse().ok().filter(|value: &f64| value.is_finite()),
            };
            let problem = || refused(format!("`{number}` is not a number"));
            (Some(Token::Number(value.ok_or_else(problem)?)), number.len())
        } else if in_word(first) {
            (Some(Token::Name(rest[..word(0)].into())), word(0))
        } else if rest.starts_with("**") {
            (Some(Token::Symbol("^")), 2)
        } else if let Some(symbol) =
            symbols.filter(|symbol| rest.starts_with(**symbol)).max_by_key(|symbol| symbol.len())
        {
            (Some(Token::Symbol(symbol)), symbol.len())
        } else if first.is_whitespace() || "–−".contains(first) {
            // Word processors lengthen minus signs.
            ((!first.is_whitespace()).then_some(Token::Symbol("-")), first.len_utf8())
        } else {
            return Err(refused(format!("`{}` is not supported", first.escape_debug())));
        };
        tokens.extend(token.map(|token| (position, token)));
        (position, rest) = (position + rest[..length].chars().count(), &rest[length..]);
    }
    tokens.push((position, Token::End));
    Ok(tokens)
}

fn rust_number(text: &str) -> Option<f64> {
    let text = text.replace('_', "");
    let bases = [("0x", 16), ("0o", 8), ("0b", 2)];
    match bases.into_iter().find_map(|(prefix, base)| Some((text.strip_prefix(prefix)?, base))) {
        Some((digits, base)) => u128::from_str_radix(digits, base).ok().map(|whole| whole as f64),
        None => text.parse().ok(),
    }
}

struct Parser {
    dialect: Dialect,
    tokens: Peekable<vec::IntoIter<(usize, Token)>>,
    /// The position of the last token taken.
    position: usize,
    depth: usize,
}

impl Parser {
    /// An expression whose operators are at least as tight as those of `level`.
    fn level(&mut self, level: usize) -> Result<Expr> {
        let Some(operators) = LEVELS.get(level) else { return self.operand() };
        let first = self.level(level + 1)?;
        let mut rest = Vec::new();
        while let Some(operator) = operators.iter().find(|operator| self.accept(operator)) {
            // Powers apply from the right.
            rest.push((
                *operator,
                if *operator == "^" { self.nested(level)? } else { self.level(level + 1)? },
            ));
        }
        Ok(if rest.is_empty() {
            first
        } else {
            Expr { position: first.position, kind: Kind::Chain(first.into(), rest) }
        })
    }

    fn nested(&mut self, level: usize) -> Result<Expr> {
        self.depth += 1;
        if self.depth > MAX_FORMULA_NESTING && self.dialect != Dialect::Map {
            return Err(Error::Formula {
                position: self.position,
                problem: format!("it is over {MAX_FORMULA_NESTING} levels deep").into(),
            });
        }
        self.level(level).inspect(|_| self.depth -= 1)
    }

    fn operand(&mut self) -> Result<Expr> {
        let token = self.next();
        let position = self.position;
        let kind = match token {
            Token::Name(name) if self.accept("(") => Kind::Call(name, self.arguments()?),
            Token::Name(name) => Kind::Name(name),
            Token::Number(value) => Kind::Number(value),
            Token::Text(text) => Kind::Text(text),
            Token::Symbol("(") => {
                Kind::Brackets(self.nested(1).and_then(|inner| self.expect(")").map(|()| inner))?.into())
            }
            Token::Symbol(sign @ ("+" | "-")) => Kind::Unary(sign, self.nested(LEVELS.len() - 1)?.into()),
            Token::Symbol("!") if self.dialect == Dialect::Map => {
                Kind::Unary("!", self.nested(LEVELS.len() - 1)?.into())
            }
            Token::Symbol("!") => Kind::Unary("!", self.nested(3)?.into()),
            other if self.dialect != Dialect::Formula => return Err(self.unexpected("a value", &other)),
            other => {
                return Err(self.unexpected(if position == 1 { "the response" } else { "a term" }, &other));
            }
        };
        Ok(Expr { position, kind })
    }

    fn arguments(&mut self) -> Result<Vec<(Option<String>, Expr)>> {
        let mut arguments = Vec::new();
        while arguments.is_empty() || self.accept(",") {
            if self.dialect == Dialect::Map && !arguments.is_empty() && self.accept(")") {
                return Ok(arguments);
            }
            arguments.push(match self.nested(1)? {
                Expr { kind: Kind::Name(name), .. } if self.accept("=") => (Some(name), self.nested(1)?),
                value => (None, value),
            });
        }
        self.expect(")").map(|()| arguments)
    }

    fn next(&mut self) -> Token {
        let (position, token) = self.tokens.next().unwrap_or((self.position, Token::End));
        self.position = position;
        token
    }

    fn accept(&mut self, symbol: &'static str) -> bool {
        self.tokens.next_if(|next| next.1 == Token::Symbol(symbol)).is_some()
    }

    fn expect(&mut self, symbol: &'static str) -> Result<()> {
        match self.next() {
            token if token == Token::Symbol(symbol) => Ok(()),
            other => Err(self.unexpected(&format!("`{symbol}`"), &other)),
        }
    }

    fn unexpected(&self, wanted: &str, token: &Token) -> Error {
        let found = match token {
            Token::Name(name) => format!("`{name}`"),
            Token::Number(value) => format!("`{value}`"),
            Token::Text(text) => format!("\"{text}\""),
            Token::Symbol(symbol) => format!("`{symbol}`"),
            Token::End => "the end".into(),
        };
        Error::Formula {
            position: self.position,
            problem: format!("expected {wanted}, but found {found}").into(),
        }
    }
}

impl fmt::Display for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.kind {
            Kind::Name(name) if is_plain_name(name) => f.write_str(name),
            Kind::Name(name) => f.write_str(&quoted(name, QUOTES[0])),
            Kind::Text(text) => f.write_str(&quoted(text, QUOTES[1])),
            Kind::Number(value) => {
                let plain = value.to_string();
                let short = format!("{value:e}");
                let (digits, power) = short.split_once('e').unwrap_or_default();
                let short = format!("{digits}e{:+03}", power.parse().unwrap_or(0));
                f.write_str(if short.len() < plain.len() { &short } else { &plain })
            }
            Kind::Call(name, arguments) => {
                let argument = |(key, value): &(Option<String>, Self)| match key {
                    Some(key) => format!("{key} = {value}"),
                    None => value.to_string(),
                };
                write!(f, "{name}({})", Vec::from_iter(arguments.iter().map(argument)).join(", "))
            }
            Kind::Brackets(inner) => write!(f, "({inner})"),
            Kind::Unary(operator, inner) => write!(f, "{operator}{inner}"),
            Kind::Chain(first, rest) => rest.iter().fold(first.fmt(f), |so_far, (operator, next)| {
                let gap = if ["/", "^", ":"].contains(operator) { "" } else { " " };
                so_far.and_then(|()| write!(f, "{gap}{operator}{gap}{next}"))
            }),
        }
    }
}
