use super::{
    syntax::{Dialect, Expr},
    *,
};

/// An expression in x and y, with its first three derivatives in x and then ∂²/∂x∂y.
fn jet(text: &str) -> impl Fn(f64, f64) -> [f64; 5] + use<> {
    let mut tape = Tape::default();
    let inputs = [tape.input(0), tape.input(1)];
    let named = |name: &str| Ok(inputs[usize::from(name == "y")]);
    let mut roots = vec![tape.lower(&Expr::parse_as(text, Dialect::Likelihood).unwrap(), &named).unwrap()];
    for (of, input) in [(0, 0), (1, 0), (2, 0), (1, 1)] {
        roots.push(tape.derivative(roots[of], input));
    }
    let program = tape.program(&roots);
    move |x, y| {
        let mut scratch = Vec::new();
        let load = |input: usize, values: &mut [f64]| values.fill([x, y][input]);
        let mut results = program.evaluate(1, &mut scratch, &load);
        std::array::from_fn(|_| results.next().unwrap()[0])
    }
}

/// Whether each derivative is a difference of the one before. It is `None` where a kink or a pole is too near to tell.
fn agrees(jet: &impl Fn(f64, f64) -> [f64; 5], x: f64, y: f64) -> Option<bool> {
    let differences = |h: f64| {
        let [along_x, along_y] =
            [(h, 0.0), (0.0, h)].map(|(dx, dy)| [jet(x + dx, y + dy), jet(x - dx, y - dy)]);
        [(along_x, 0), (along_x, 1), (along_x, 2), (along_y, 1)]
            .map(|([up, down], i)| (up[i] - down[i]) / (2.0 * h))
    };
    let at = jet(x, y);
    let size = 1.0 + at.iter().map(|value| value.abs()).sum::<f64>();
    let are_near =
        |a: &[f64], b: &[f64], part: f64| a.iter().zip(b).all(|(a, b)| (a - b).abs() < part * size);
    let fine = differences(1e-5);
    (size < 1e6 && are_near(&fine, &differences(3e-5), 1e-7)).then(|| are_near(&fine, &at[1..], 1e-6))
}

/// A call of each function that a log density can name, with `#` for each argument.
fn calls() -> Vec<String> {
    let named = Function::NAMED.iter().filter(|known| !known.0.is_empty() && !known.1.cuda().is_empty());
    let call = |&(name, function): &(&str, Function)| {
        format!("`{name}`({})", vec!["#"; function.arity()].join(", "))
    };
    let others = [
        "digamma(#)",
        "trigamma(#)",
        "log2(#)",
        "log10(#)",
        "lbeta(#, #)",
        "lchoose(#, #)",
        "(#)^3",
        "2^(#)",
    ];
    named.map(call).chain(others.map(String::from)).collect()
}

#[test]
fn each_function_has_the_derivatives_of_its_differences() {
    for call in calls() {
        let text = call.replacen('#', "2 + x * y", 1).replacen('#', "0.3 * x + y", 1).replace('#', "x^2");
        let jet = jet(&text);
        for (x, y) in [(0.31, 0.43), (-0.77, 1.51), (2.9, 0.23)] {
            assert_eq!(agrees(&jet, x, y), Some(true), "{text} at {x}, {y}");
        }
    }
}

#[test]
fn random_expressions_have_the_derivatives_of_their_differences() {
    fn draw(rng: &mut fastrand::Rng, calls: &[String], depth: usize) -> String {
        if depth == 0 || rng.u8(..6) == 0 {
            return rng.choice(["x", "x", "y", "1", "0.5", "(1 - x * y)"]).unwrap().into();
        }
        let mut pieces = rng.choice(calls).unwrap().split('#');
        let first = pieces.next().unwrap().to_owned();
        pieces.fold(first, |text, piece| text + &draw(rng, calls, depth - 1) + piece)
    }
    let rng = &mut fastrand::Rng::with_seed(1);
    let calls = calls();
    let mut checked = 0;
    for _ in 0..4000 {
        let text = draw(rng, &calls, 3);
        let [x, y] = [0; 2].map(|_| 3.0 * rng.f64() - 1.0);
        let verdict = agrees(&jet(&text), x, y);
        assert_ne!(verdict, Some(false), "{text} at {x}, {y}");
        checked += usize::from(verdict.is_some());
    }
    assert!(checked > 2500, "{checked}");
}

#[test]
fn derivatives_keep_their_relative_accuracy_in_the_tails() {
    let tiny = (-200f64).exp();
    let mills = 1.0 / 300.0 - 2.0 / 300f64.powi(3) + 10.0 / 300f64.powi(5) - 74.0 / 300f64.powi(7);
    for (text, x, order, want) in [
        ("log(1 + exp(x))", 200.0, 2, tiny),
        ("log(1 + exp(x))", 800.0, 1, 1.0),
        ("log(plogis(x))", 200.0, 3, tiny),
        ("tanh(x)", 100.0, 1, 4.0 * tiny),
        ("log(1 - exp(-x))", 200.0, 0, -tiny),
        ("log(1 - exp(-x))", 200.0, 3, tiny),
        ("log1p(-exp(-x))", 1e-40, 2, -1e80),
        ("log(-expm1(-exp(x)))", -200.0, 1, 1.0),
        ("log(1 - pnorm(x))", 300.0, 1, -300.0 - mills),
        ("x * log(1 + exp(800))", 1.0, 1, 800.0),
        ("log(dnorm(x))", 300.0, 1, -300.0),
        ("lgamma(x)", 1e15, 3, -1e-30),
        ("lgamma(x)", 1e-30, 2, 1e60),
    ] {
        let got = jet(text)(x, 0.0)[order];
        assert!((got / want - 1.0).abs() < 1e-12, "derivative {order} of {text} at {x} is {got}, not {want}");
    }
}

#[test]
fn a_branch_that_is_not_taken_spreads_no_nan() {
    for (text, want) in [
        ("ifelse(x > 0, log(x) * y, 2 * x)", [-2.0, 2.0, 0.0, 0.0, 0.0]),
        ("exp(ifelse(y == 0, x + 1, sqrt(x) / y))", [1.0, 1.0, 1.0, 1.0, 0.0]),
        ("sqrt(pmax(x, 0))", [0.0; 5]),
        ("max(x, 0)^1.5 * x", [0.0; 5]),
    ] {
        assert_eq!(jet(text)(-1.0, 0.0), want, "{text}");
    }
}

#[test]
fn operators_bind_as_in_r_except_that_a_map_has_a_tight_not() {
    let value = |text: &str, dialect| {
        let mut tape = Tape::default();
        let id = tape.lower(&Expr::parse_as(text, dialect).unwrap(), &|_| Err(String::new())).unwrap();
        tape.value(id).unwrap()
    };
    for (text, in_r, in_a_map) in [
        ("-2^2 + 2^3^2 * 2^-1", 252.0, 252.0),
        ("1 || 1 && 0", 1.0, 1.0),
        ("8 / 4 / 2 - 1-0.0", 0.0, 0.0),
        ("!0 * 3", 1.0, 3.0),
    ] {
        assert_eq!([value(text, Dialect::Likelihood), value(text, Dialect::Map)], [in_r, in_a_map], "{text}");
    }
    assert_eq!(value("max(1_000, 0x10,) + 2.", Dialect::Map), 1002.0);
}
