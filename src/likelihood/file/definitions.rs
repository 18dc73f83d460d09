//! The text of `loglik` or of another key: lines that each define a name, and then a last one that gives the value.

use indexmap::IndexMap;
use toml::Spanned;

use crate::{
    Error, Result,
    error::nearest,
    expression::{
        Id, Tape, is_constant,
        syntax::{Dialect, Expr, in_word, is_plain_name},
    },
};

/// The names that a file has given so far.
#[derive(Clone)]
pub struct Scope<'a> {
    file: &'a str,
    names: IndexMap<String, Id>,
}

impl<'a> Scope<'a> {
    pub fn new(file: &'a str) -> Self {
        Self { file, names: IndexMap::new() }
    }

    /// An error at a byte of the file.
    pub fn error(&self, at: usize, problem: impl std::fmt::Display) -> Error {
        let before = &self.file[..self.file.floor_char_boundary(at)];
        let line = before.split('\n').count();
        let column = before.rsplit('\n').next().unwrap_or_default().chars().count() + 1;
        Error::input("likelihood", format!("at line {line}, column {column}: {problem}"))
    }

    /// Gives a name, which is at a byte of the file, to a node.
    pub fn declare(&mut self, name: &str, at: usize, id: Id) -> Result<()> {
        if !is_plain_name(name) {
            Err(self.error(at, format!("`{name}` cannot be a name, which has letters, digits, `_` and `.`")))
        } else if is_constant(name) || self.names.insert(name.into(), id).is_some() {
            Err(self.error(at, format!("`{name}` already has a meaning")))
        } else {
            Ok(())
        }
    }

    /// The same scope, in which a name has another meaning.
    pub fn with(&self, name: &str, id: Id) -> Self {
        let mut names = self.names.clone();
        names.insert(name.into(), id);
        Self { file: self.file, names }
    }

    /// Adds the definitions to a tape, and returns the value of the last line.
    pub fn lower(&mut self, lines: &Spanned<String>, tape: &mut Tape) -> Result<Id> {
        // A string with no escapes stands in the file as it is. Any other can only be pointed to as a whole.
        let span = lines.span();
        let origin = self.file[span.clone()].find(lines.get_ref().as_str());
        let text = without_comments(lines.get_ref());
        let in_file = |at: usize| origin.map_or(span.start, |origin| span.start + origin + at);

        let mut value = None;
        for (start, statement) in statements(&text) {
            if let Some((at, _, false)) = value {
                return Err(self
                    .error(in_file(at), "each line but the last must define a name, as in `z = y - mean`"));
            }
            let (name, rest) = split_definition(statement);
            let rest_start = start + statement.len() - rest.len();
            let named = |name: &str| {
                let hint = || nearest(name, self.names.keys().map(String::as_str));
                self.names.get(name).copied().ok_or_else(|| format!("`{name}` is not defined{}", hint()))
            };
            let id = Expr::parse_as(rest, Dialect::Likelihood).and_then(|expr| tape.lower(&expr, &named));
            let id = id.map_err(|error| match error {
                Error::Formula { position, problem } => {
                    let within = rest.char_indices().nth(position - 1).map_or(rest.len(), |(at, _)| at);
                    self.error(in_file(rest_start + within), problem)
                }
                other => other,
            })?;
            name.map_or(Ok(()), |name| self.declare(name, in_file(start), id))?;
            value = Some((start, id, name.is_some()));
        }
        value
            .map(|(_, id, _)| id)
            .ok_or_else(|| self.error(span.start, "this is empty, and needs an expression"))
    }
}

/// The same bytes, with spaces from each `#` to the end of its line.
fn without_comments(text: &str) -> String {
    let blanked = |line: &str| {
        line.split_once('#')
            .map_or(line.into(), |(code, _)| code.to_owned() + &" ".repeat(line.len() - code.len()))
    };
    Vec::from_iter(text.split('\n').map(blanked)).join("\n")
}

/// Each statement with its first byte. As in R, one goes on past the end of a line in brackets, or after an operator.
fn statements(text: &str) -> Vec<(usize, &str)> {
    let mut statements = Vec::new();
    let mut start = None;
    let mut depth = 0usize;
    let mut last = ' ';
    for (at, letter) in text.char_indices() {
        let is_complete = depth == 0 && !"+-*/^<>=&|!,".contains(last);
        if letter == ';' || (letter == '\n' && is_complete) {
            statements.extend(start.take().map(|start| (start, text[start..at].trim_end())));
        } else if !letter.is_whitespace() {
            start.get_or_insert(at);
            depth = (depth + usize::from(letter == '(')).saturating_sub(usize::from(letter == ')'));
            last = letter;
        }
    }
    statements.extend(start.map(|start| (start, text[start..].trim_end())));
    statements
}

/// The name that a statement defines with `=` or `<-`, if any, and its expression.
fn split_definition(statement: &str) -> (Option<&str>, &str) {
    let end = statement.find(|c| !in_word(c)).unwrap_or(0);
    let after = statement[end..].trim_start();
    match after.strip_prefix("<-").or(after.strip_prefix('=').filter(|rest| !rest.starts_with('='))) {
        Some(expression) => (Some(&statement[..end]), expression),
        None => (None, statement),
    }
}
