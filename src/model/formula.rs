//! The part of R's formula language that models use. Whatever else R allows is refused by name.

use std::{fmt, iter::Peekable, str::FromStr, vec};

use crate::{Error, Result};

/// A formula such as `y ~ sex + s(age, bs="cr", k=20) + offset(log_time)`, made by [`str::parse`].
#[derive(Clone, Debug)]
pub struct Formula {
    text: String,
    pub(super) response: String,
    pub(super) intercept: bool,
    pub(super) terms: Vec<(String, Term)>,
}

/// What a term does with its column.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Term {
    /// Numbers enter as they are, and labels as a factor.
    Plain,
    Factor,
    Offset,
    Cubic {
        k: usize,
    },
}

#[derive(Clone, Debug, PartialEq)]
enum Token {
    Name(String),
    Number(String),
    Text(String),
    Symbol(char),
    End,
}

impl Formula {
    /// The columns that it uses, starting with the response.
    pub fn columns(&self) -> impl Iterator<Item = &str> {
        [&self.response].into_iter().chain(self.terms.iter().map(|(column, _)| column)).map(String::as_str)
    }
}

impl fmt::Display for Formula {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl FromStr for Formula {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut parser = Parser { tokens: tokens(text)?.into_iter().peekable(), position: 1 };
        let response = parser.column("the response")?;
        parser.expect('~')?;
        let mut formula = Self { text: text.trim().into(), response, intercept: true, terms: Vec::new() };
        let mut removing = parser.accept('-');
        loop {
            parser.term(removing, &mut formula)?;
            removing = match parser.next() {
                Token::Symbol(sign @ ('+' | '-')) => sign == '-',
                Token::Symbol(symbol @ (':' | '*' | '^' | '/' | '|')) => {
                    return Err(parser.error(format!("the operator `{symbol}` is not supported")));
                }
                Token::End => break,
                other => return Err(parser.unexpected("`+`", &other)),
            };
        }
        if !formula.intercept && formula.terms.iter().all(|(_, term)| *term == Term::Offset) {
            return Err(parser.error("there is nothing to fit"));
        }
        Ok(formula)
    }
}

/// Each token with its position, from 1.
fn tokens(text: &str) -> Result<Vec<(usize, Token)>> {
    let (mut tokens, mut chars) = (Vec::new(), (1..).zip(text.chars()).peekable());
    let in_word = |c: char| c.is_alphanumeric() || c == '.' || c == '_';
    while let Some((position, first)) = chars.next() {
        // Word processors curl the quotes of a formula that is pasted through them.
        let closers = ["`", "\"“”", "'‘’"].into_iter().find(|quotes| quotes.contains(first));
        let mut run = |inside: &dyn Fn(char) -> bool| -> String {
            std::iter::from_fn(|| chars.next_if(|&(_, c)| inside(c))).map(|(_, c)| c).collect()
        };
        let token = if let Some(closers) = closers {
            let quoted = run(&|c| !closers.contains(c));
            chars.next().ok_or(Error::Formula { position, problem: "this quote is never closed".into() })?;
            if first == '`' { Token::Name(quoted) } else { Token::Text(quoted) }
        } else if in_word(first) {
            let word = format!("{first}{}", run(&in_word));
            if first.is_ascii_digit() { Token::Number(word) } else { Token::Name(word) }
        } else if first.is_whitespace() {
            continue;
        } else {
            Token::Symbol(first)
        };
        tokens.push((position, token));
    }
    tokens.push((text.chars().count() + 1, Token::End));
    Ok(tokens)
}

struct Parser {
    tokens: Peekable<vec::IntoIter<(usize, Token)>>,
    /// Of the last token taken.
    position: usize,
}

impl Parser {
    fn term(&mut self, removing: bool, formula: &mut Formula) -> Result<()> {
        let name = match self.next() {
            Token::Number(number) if number == "0" || number == "1" => {
                formula.intercept = (number == "1") != removing;
                return Ok(());
            }
            Token::Name(_) if removing => {
                return Err(self.error("only the intercept can be removed, as `- 1`"));
            }
            Token::Name(name) if name == "." => {
                return Err(self.error("`.` is not supported: name each column"));
            }
            Token::Name(name) => name,
            other => return Err(self.unexpected("a term", &other)),
        };
        let start = self.position;
        let refused = |problem: String| Error::Formula { position: start, problem };
        let (column, term) = if self.accept('(') {
            if !["s", "factor", "as.factor", "offset"].contains(&name.as_str()) {
                return Err(refused(format!(
                    "`{name}()` is not supported; the functions are s, factor and offset"
                )));
            }
            let column = self.column("a column")?;
            let term = match name.as_str() {
                "s" => self.smooth(&column)?,
                "offset" => Term::Offset,
                _ => Term::Factor,
            };
            self.expect(')')?;
            (column, term)
        } else {
            (name, Term::Plain)
        };
        let is_smooth = |term: &Term| matches!(term, Term::Cubic { .. });
        if column == formula.response {
            return Err(refused(format!("`{column}` is the response, and cannot be a term too")));
        } else if formula.terms.contains(&(column.clone(), term)) {
            return Ok(());
        } else if is_smooth(&term)
            && formula.terms.iter().any(|other| other.0 == column && is_smooth(&other.1))
        {
            return Err(refused(format!("`{column}` has two different smooths")));
        }
        formula.terms.push((column, term));
        Ok(())
    }

    /// The arguments of `s()` after its column.
    fn smooth(&mut self, column: &str) -> Result<Term> {
        let (mut k, mut has_basis) = (10, false);
        while self.accept(',') {
            let key = self.column("`bs` or `k`")?;
            if !self.accept('=') {
                return Err(self.error(format!("s() takes one column, then `bs=` and `k=`, but has `{key}`")));
            }
            if key != "bs" && key != "k" {
                return Err(self.error(format!("the argument `{key}` of s() is not supported")));
            }
            match (key.as_str(), self.next()) {
                // A shell strips inner quotes from a formula that is itself in double quotes.
                ("bs", Token::Text(basis) | Token::Name(basis)) if basis == "cr" => has_basis = true,
                ("bs", Token::Text(basis) | Token::Name(basis)) => {
                    return Err(self.error(format!("the basis `{basis}` is not supported: use bs=\"cr\"")));
                }
                ("bs", other) => return Err(self.unexpected("a basis such as \"cr\"", &other)),
                (_, token) => {
                    let number =
                        if let Token::Number(text) = &token { text.trim_end_matches('L') } else { "" };
                    let valid = number.parse().ok().filter(|&k| k >= 3);
                    k = valid
                        .ok_or_else(|| self.unexpected("a whole number of 3 or more for `k`", &token))?;
                }
            }
        }
        if !has_basis && self.tokens.peek().is_some_and(|next| next.1 == Token::Symbol(')')) {
            return Err(
                self.error(format!("s({column}) needs bs=\"cr\": mgcv's default basis is not supported"))
            );
        }
        Ok(Term::Cubic { k })
    }

    fn column(&mut self, role: &str) -> Result<String> {
        match self.next() {
            Token::Name(name) if self.accept('(') => {
                Err(self.error(format!("`{name}()` is not supported here: put its values in a column")))
            }
            Token::Name(name) => Ok(name),
            other => Err(self.unexpected(role, &other)),
        }
    }

    fn next(&mut self) -> Token {
        let (position, token) = self.tokens.next().unwrap_or((self.position, Token::End));
        self.position = position;
        token
    }

    fn accept(&mut self, symbol: char) -> bool {
        self.tokens.next_if(|next| next.1 == Token::Symbol(symbol)).is_some()
    }

    fn expect(&mut self, symbol: char) -> Result<()> {
        let token = self.next();
        if token == Token::Symbol(symbol) {
            Ok(())
        } else {
            Err(self.unexpected(&format!("`{symbol}`"), &token))
        }
    }

    fn unexpected(&self, wanted: &str, token: &Token) -> Error {
        let found = match token {
            Token::Name(text) | Token::Number(text) => format!("`{text}`"),
            Token::Text(text) => format!("\"{text}\" (a column with an odd name goes in backticks)"),
            Token::Symbol(symbol) => format!("`{symbol}`"),
            Token::End => "the end".into(),
        };
        self.error(format!("expected {wanted}, but found {found}"))
    }

    fn error(&self, problem: impl Into<String>) -> Error {
        Error::Formula { position: self.position, problem: problem.into() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn terms_are_read_as_r_reads_them() {
        let text = "y~`body mass` + factor(site)+ s(age.1, k = 20L, bs=‘cr’) - 1 + offset(t) + `body mass`";
        let formula: Formula = text.parse().unwrap();
        let terms: Vec<_> = formula.terms.iter().map(|(column, term)| (column.as_str(), *term)).collect();
        let smooth = Term::Cubic { k: 20 };
        assert_eq!(
            terms,
            [("body mass", Term::Plain), ("site", Term::Factor), ("age.1", smooth), ("t", Term::Offset)]
        );
        assert!(!formula.intercept && "y ~ 1".parse::<Formula>().unwrap().intercept);
    }

    #[test]
    fn each_refusal_names_its_cause() {
        for (text, cause) in [
            ("y x", "character 3: expected `~`, but found `x`"),
            ("~ x", "expected the response"),
            ("y ~ x +", "expected a term, but found the end"),
            ("y ~ s(x, bs=\"cr\"", "expected `)`"),
            ("y ~ s(x, bs=\"cr)", "character 13: this quote is never closed"),
            ("y ~ s(x)", "needs bs=\"cr\""),
            ("y ~ s(x, bs=\"tp\")", "`tp`"),
            ("y ~ s(x, bs=\"cr\", k=2)", "3 or more"),
            ("y ~ s(x, bs=\"cr\", by=g)", "`by`"),
            ("y ~ s(x, z, bs=\"cr\")", "`z`"),
            ("y ~ te(x, z)", "`te()`"),
            ("log(y) ~ x", "`log()`"),
            ("y ~ x * z", "`*`"),
            ("y ~ x - z", "only the intercept"),
            ("y ~ x + y", "is the response"),
            ("y ~ 0", "nothing to fit"),
        ] {
            let message = text.parse::<Formula>().unwrap_err().to_string();
            assert!(message.contains(cause), "{text}: {message}");
        }
    }
}
