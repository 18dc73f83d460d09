//! The likelihood files of `multinom` and `ocat`, which are written for the levels that a response has.

use toml::{Table, Value};

use crate::{
    Error, Result,
    util::limits::{MAX_PARAMETERS, MAX_PREDICTORS},
};

/// Far too small to move an estimate, but it keeps finite that of a group in which some level never occurs.
const RIDGE: &str = "5e-12";

/// The parts of a file that differ between the two.
struct Parts {
    predictors: Vec<String>,
    parameters: Vec<String>,
    definitions: Vec<String>,
    loglik: String,
    mean: String,
    probabilities: Vec<String>,
    report: Vec<String>,
}

/// The file of the family of this name. The levels are only ever TOML strings in it.
pub fn file(name: &str, levels: &[&str]) -> Result<String> {
    let is_ordered = name == "ocat";
    let most = if is_ordered { MAX_PARAMETERS + 2 } else { MAX_PREDICTORS / 2 };
    if !(2..=most).contains(&levels.len()) {
        return Err(Error::input(
            name,
            format!("would have {} levels, and can have 2 to {most}", levels.len()),
        ));
    }
    let parts = if is_ordered { ordered(levels.len()) } else { unordered(levels.len()) };
    let squares = Vec::from_iter(parts.predictors.iter().map(|name| format!("{name}^2"))).join(" + ");
    let loglik = format!("{}\n{} - {RIDGE} * ({squares})\n", parts.definitions.join("\n"), parts.loglik);
    let probabilities = levels.iter().map(|level| format!("p:{level}")).zip(parts.probabilities);
    let predict = [("mu".into(), parts.mean)].into_iter().chain(probabilities);
    let keys: [(&str, Value); 10] = [
        ("fitgraph_likelihood", 1.into()),
        ("name", name.into()),
        ("data", vec!["y"].into()),
        ("levels", levels.to_vec().into()),
        ("predictors", parts.predictors.into()),
        ("one_formula", (!is_ordered).into()),
        ("loglik", loglik.into()),
        ("parameters", table(parts.parameters.into_iter().map(|name| (name, 0.0)))),
        ("predict", table(predict)),
        ("report", table(parts.report.into_iter().map(|name| (name.clone(), name)))),
    ];
    Ok(Table::from_iter(keys.map(|(key, value)| (key.into(), value))).to_string())
}

fn table<T: Into<Value>>(entries: impl Iterator<Item = (String, T)>) -> Value {
    Table::from_iter(entries.map(|(key, value)| (key, value.into()))).into()
}

fn sum(terms: impl Iterator<Item = String>) -> String {
    Vec::from_iter(["0".into()].into_iter().chain(terms)).join(" + ")
}

/// Each predictor is the log odds of a later level against the first. The mean is the probability that goes with the first.
fn unordered(count: usize) -> Parts {
    let predictors = Vec::from_iter((1..count).map(|j| format!("log_odds{j}")));
    let chosen = sum((1..count).map(|j| format!("(y == {j}) * log_odds{j}")));
    let log_odds = ["0"].into_iter().chain(predictors.iter().map(String::as_str));
    let probabilities = Vec::from_iter(log_odds.map(|log_odds| format!("exp({log_odds} - total)")));
    Parts {
        definitions: vec![format!("total = logsumexp(0, {})", predictors.join(", "))],
        loglik: format!("{chosen} - total"),
        mean: probabilities[1].clone(),
        predictors,
        probabilities,
        parameters: Vec::new(),
        report: Vec::new(),
    }
}

/// Level j, from 0, lies between cuts j and j + 1 of a logistic variable. The mean counts the levels from 1.
fn ordered(count: usize) -> Parts {
    let last = count - 1;
    let inner = || 2..=last;
    let mut definitions = vec!["cut1 = -1".into()];
    definitions.extend(inner().map(|j| format!("gap{j} = exp(log_gap{j})\ncut{j} = cut{} + gap{j}", j - 1)));
    definitions.push(format!("lower = cut1 + {}", sum(inner().map(|j| format!("(y >= {j}) * gap{j}")))));
    definitions.push(format!("width = {}", sum(inner().map(|j| format!("(y == {}) * gap{j}", j - 1)))));
    let loglik = format!(
        "ifelse(y > 0 && y < {last}, log1mexp(width), 0) - ifelse(y > 0, softplus(lower - latent), 0) -\n  \
        ifelse(y < {last}, softplus(latent - lower - width), 0)"
    );
    let probability = |j: usize| match j {
        0 => "sigmoid(cut1 - latent)".into(),
        _ if j == last => format!("sigmoid(latent - cut{j})"),
        _ => format!("-sigmoid(latent - cut{j}) * sigmoid(cut{0} - latent) * expm1(-gap{0})", j + 1),
    };
    Parts {
        predictors: vec!["latent".into()],
        parameters: inner().map(|j| format!("log_gap{j}")).collect(),
        definitions,
        loglik,
        mean: format!("1 + {}", sum((1..=last).map(|j| format!("sigmoid(latent - cut{j})")))),
        probabilities: (0..count).map(probability).collect(),
        report: inner().map(|j| format!("cut{j}")).collect(),
    }
}
