//! Seeded damage to a sound input of each parser, and random inputs that must be read back as they were written.

use std::{fs, panic};

use fastrand::Rng;
use fitgraph::{
    DType, Value,
    model::Formula,
    table::{Options, Table},
};
use ndarray::{ArrayD, ShapeBuilder};

use crate::parsers::{self, damage_json, damage_toml};

type Mutator = fn(&[u8], u64) -> Option<Vec<u8>>;

fn damage_bytes(bytes: &[u8], seed: u64) -> Option<Vec<u8>> {
    let mut rng = Rng::with_seed(seed);
    let mut run = || {
        let start = rng.usize(..bytes.len());
        start..rng.usize(start..=bytes.len().min(start + 8))
    };
    let (old, copied) = (run(), run());
    let new = match rng.u8(..4) {
        0 => &[rng.u8(..)][..],
        1 => {
            rng.choice(["", "\"", "(", ",", "\n", "-", "é", "0", "1e999", "99999999999999999999"])?.as_bytes()
        }
        _ => &bytes[copied],
    };
    Some([&bytes[..old.start], new, &bytes[old.end..]].concat())
}

/// The seeds are the files in `tests/fixtures/*/NAME`, from which the fuzzers start too.
fn check(name: &str, parser: fn(&[u8]) -> bool, mutators: &[Mutator], count: u64) {
    let pattern = format!("{}/tests/fixtures/*/{name}/*", glob::Pattern::escape(env!("CARGO_MANIFEST_DIR")));
    let mut outcomes = [0; 2];
    for path in glob::glob(&pattern).unwrap().map(Result::unwrap) {
        let sound = fs::read(&path).unwrap();
        assert!(parser(&sound), "{} is refused", path.display());
        for (seed, mutate) in (0..count).zip(mutators.iter().cycle()) {
            let Some(bytes) = mutate(&sound, seed) else { continue };
            let outcome = panic::catch_unwind(|| parser(&bytes));
            outcomes[usize::from(outcome.unwrap_or_else(|_| panic!("{}, seed {seed}", path.display())))] += 1;
        }
    }
    assert!(outcomes.iter().all(|&count| count >= 10), "refused and accepted: {outcomes:?}");
}

macro_rules! damage {
    ($($name:ident: $count:literal by $mutators:expr;)*) => {$(
        #[test]
        fn $name() {
            check(stringify!($name), parsers::$name, &$mutators, $count);
        }
    )*};
}

damage! {
    formula: 300 by [damage_bytes];
    map: 300 by [damage_bytes];
    likelihood: 600 by [damage_bytes, damage_toml];
    graph: 400 by [damage_bytes, damage_toml];
    table: 150 by [damage_bytes];
    npy: 150 by [damage_bytes];
    model: 150 by [damage_bytes, damage_json];
    trace: 100 by [damage_bytes, damage_json];
    results: 200 by [damage_bytes];
    options: 100 by [damage_bytes];
}

/// Fuzzing found this. The two lines passed for one row, and sorting the file then parted them.
#[test]
fn a_quote_that_joins_two_lines_of_results_is_refused() {
    let sound = include_str!("../fixtures/seeds/results/two.csv");
    assert!(!parsers::results(sound.replacen("is the same in", "\ny,failed, is the same in", 1).as_bytes()));
}

/// It starts and ends with a letter, so it is no number, is not missing, and has no spaces to trim.
fn word(rng: &mut Rng, alphabet: &str) -> String {
    let alphabet = Vec::from_iter(alphabet.chars());
    format!("q{}z", String::from_iter((0..rng.usize(..6)).map(|_| alphabet[rng.usize(..alphabet.len())])))
}

#[test]
fn a_random_table_is_read_back_in_any_dialect() {
    let (mut rng, file) = (Rng::with_seed(1), tempfile::NamedTempFile::new().unwrap());
    for _ in 0..200 {
        let delimiter = rng.choice([",", "\t", ";", "|", " "]).unwrap();
        let end = rng.choice(["\n", "\r\n", "\r"]).unwrap();
        let mark = if delimiter == ";" && rng.bool() { "," } else { "." };
        let number = |rng: &mut Rng| (rng.f64() - 0.5) * 10f64.powi(rng.i32(-30..30));
        let rows =
            Vec::from_iter((0..rng.usize(1..9)).map(|_| (word(&mut rng, "a,;|\t \"'#é"), number(&mut rng))));
        let line = |(label, x): &(String, f64)| {
            format!(
                "\"{}\"{delimiter}{}{end}",
                label.replace('"', "\"\""),
                format!("{x:e}").replace('.', mark)
            )
        };
        let text = format!("g{delimiter}x{end}{}", String::from_iter(rows.iter().map(line)));
        fs::write(&file, &text).unwrap();
        let table = Table::read(file.path(), ["g", "x"], &Options::default()).expect(&text);
        let read = table.labels("g").unwrap().zip(table.numbers("x").unwrap());
        assert_eq!(Vec::from_iter(read.map(|(label, &x)| (label.unwrap().into(), x))), rows, "{text}");
    }
}

#[test]
fn a_random_array_is_read_back_in_either_order() {
    let (mut rng, file) = (Rng::with_seed(2), tempfile::NamedTempFile::new().unwrap());
    for _ in 0..100 {
        let shape = Vec::from_iter((0..rng.usize(..5)).map(|_| rng.usize(..4)));
        let array = ArrayD::from_shape_simple_fn(shape.set_f(rng.bool()), || rng.i64(..));
        ndarray_npy::write_npy(&file, &array).unwrap();
        Value::read_npy(file.path(), DType::I64).unwrap().write_npy(file.path()).unwrap();
        assert_eq!(ndarray_npy::read_npy::<_, ArrayD<i64>>(&file).unwrap(), array);
    }
}

#[test]
fn any_name_can_be_written_in_backticks() {
    let mut rng = Rng::with_seed(3);
    for name in (0..300).map(|_| word(&mut rng, "a `\\\"'“~(é")) {
        let text = format!("y ~ log(`{}`)", name.replace('\\', "\\\\").replace('`', "\\`"));
        assert_eq!(Vec::from_iter(text.parse::<Formula>().expect(&text).columns()), ["y", &name]);
    }
}
