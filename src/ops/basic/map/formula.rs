//! A formula over a map's operands.

use crate::{
    Error,
    expression::{
        Program, Tape,
        syntax::{Dialect, Expr, Kind},
    },
    util::limits::{MAX_MAP_BYTES, MAX_MAP_NESTING},
};

/// The operands' ports, in order. A formula can also read its own result, as `out`.
pub const OPERANDS: [&str; 9] = ["a", "b", "c", "d", "e", "f", "g", "h", "out"];

pub struct Formula {
    /// Its inputs are the [`OPERANDS`].
    pub program: Program,
    /// Whether it names each operand, even if its value does not depend on that.
    pub names: [bool; OPERANDS.len()],
}

pub fn parse(text: &str) -> Result<Formula, String> {
    let refused = |problem: &str| format!("cannot read `{text:.MAX_MAP_BYTES$}`: {problem}");
    let depths = text.chars().scan(0, |depth: &mut usize, c| {
        *depth = (*depth + usize::from(c == '(')).saturating_sub((c == ')').into());
        Some(*depth)
    });
    let gaps = text.split(|c: char| c.is_ascii_alphanumeric());
    let signs = gaps.map(|between| between.split_whitespace().map(str::len).sum());
    if text.len() > MAX_MAP_BYTES || depths.chain(signs).any(|depth| depth > MAX_MAP_NESTING) {
        return Err(refused(&format!(
            "it is over {MAX_MAP_BYTES} characters long, or over {MAX_MAP_NESTING} levels deep"
        )));
    }

    let mut tape = Tape::default();
    let operands: [_; OPERANDS.len()] = std::array::from_fn(|i| tape.input(i));
    let named = |name: &str| {
        let operand = OPERANDS.iter().position(|known| *known == name);
        operand
            .map(|i| operands[i])
            .ok_or_else(|| format!("`{name}` is not one of the operands, a to h and out"))
    };
    let problem = |error| match error {
        Error::Formula { problem, .. } => refused(&problem),
        other => refused(&other.to_string()),
    };
    let expr = Expr::parse_as(text, Dialect::Map).map_err(problem)?;
    let root = tape.lower(&expr, &named).map_err(problem)?;
    Ok(Formula { program: tape.program(&[root]), names: OPERANDS.map(|operand| mentions(&expr, operand)) })
}

fn mentions(expr: &Expr, operand: &str) -> bool {
    matches!(&expr.kind, Kind::Name(name) if name == operand)
        || expr.parts().iter().any(|part| mentions(part, operand))
}

impl Formula {
    /// So many values, given a way to `load` an operand's.
    pub fn evaluate<'a>(
        &self,
        count: usize,
        scratch: &'a mut Vec<f64>,
        load: &dyn Fn(usize, &mut [f64]),
    ) -> &'a [f64] {
        self.program.evaluate(count, scratch, load).next().expect("it has one root")
    }
}
