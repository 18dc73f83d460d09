//! Follows each hint about a formula, a code or a join, and checks that it gives the model that was meant.
//!
//! That model is fitted from columns that were worked out here, so it needs none of the notation under test.

use std::fs;

use fastrand::Rng;
use serde_json::Value;
use tempfile::TempDir;

use crate::{cli::fitgraph, support::assert_near};

const ROWS: usize = 480;

/// A folder with `data.csv`, of pupils in 8 schools of 4 classes.
struct Schools(TempDir);

impl Schools {
    fn new() -> Self {
        let rng = &mut Rng::with_seed(17);
        let effects = Vec::from_iter((0..48).map(|_| 2.0 * rng.f64() - 1.0));
        let mut row = |i: usize| {
            let (school, class) = (i % 8 + 1, i / 8 % 4 + 1);
            let [x, z, noise] = [0; 3].map(|_| 1.0 + 2.0 * rng.f64());
            let group = ["a", "b", "c"][i / 32 % 3];
            let is_case = rng.f64() < 0.2 * x;
            let y = x * x
                + x / z
                + effects[school] * x
                + effects[8 + 4 * school + class]
                + effects[school + 1]
                + noise;
            let numbers = [
                ("y", y),
                ("x", x),
                ("z", z),
                ("school", school as f64),
                ("class", class as f64),
                ("plot", format!("{class}.{school}").parse().unwrap()),
                ("square", x * x),
                ("shifted_square", (x - 2.0).powi(2)),
                ("log_square", x.ln().powi(2)),
                ("root", x.sqrt()),
                ("ratio", x / z),
                ("inverse", 1.0 / x),
                ("difference", x - z),
                ("negated", -x),
                ("tenth", x / 10.0),
                ("middle", f64::from(1.5 < x && x < 2.5)),
                ("sick", f64::from(is_case)),
                ("status", 1.0 + f64::from(is_case)),
                ("dose", [0.5, 1.0, 2.5][i % 3]),
            ];
            let odd = [
                "21003-0.0",
                "4080-1.1",
                "31-1.0",
                "body mass",
                "IL-6",
                "IL-1",
                "p-21003",
                "2019",
                "f.21003.0.0",
            ];
            let labels = [
                ("id", format!("p{i}")),
                ("group", group.into()),
                ("school_name", format!("s{school}")),
                ("class_name", format!("s{school}c{class}")),
                ("class_code", format!("c{class}")),
                ("arm", ["red", "blue"][usize::from(is_case)].into()),
                ("diagnosis", ["control", "case"][usize::from(is_case)].into()),
                ("plink", if i == 0 { "-9".into() } else { (1 + u8::from(is_case)).to_string() }),
                ("known", if i == 0 { "NA".into() } else { u8::from(is_case).to_string() }),
                ("asked", if i == 0 { "refused".into() } else { x.to_string() }),
                ("answered", if i == 0 { "NA".into() } else { x.to_string() }),
                ("grade level", if class == 4 { "X".into() } else { class.to_string() }),
                ("barcode", format!("9007199254740993{class}")),
            ];
            let numbers = numbers.into_iter().chain(odd.map(|name| (name, x)));
            Vec::from_iter(numbers.map(|(name, value)| (name, value.to_string())).chain(labels))
        };
        let rows = Vec::from_iter((0..ROWS).map(&mut row));
        let header = Vec::from_iter(rows[0].iter().map(|field| field.0)).join(",");
        let lines = rows.iter().map(|row| Vec::from_iter(row.iter().map(|field| &*field.1)).join(",") + "\n");
        let this = Self(tempfile::tempdir().unwrap());
        this.write("data.csv", &format!("{header}\n{}", String::from_iter(lines)));
        this
    }

    fn write(&self, name: &str, text: &str) -> String {
        let path = self.0.path().join(name);
        fs::write(&path, text).map(|()| path.display().to_string()).unwrap()
    }

    fn run(&self, formula: &str, more: &[&str]) -> (i32, String, String) {
        let data = self.0.path().join("data.csv").display().to_string();
        fitgraph(&[&["fit", &data, "--formula", formula, "--json"], more].concat())
    }

    #[track_caller]
    fn fit(&self, formula: &str, more: &[&str]) -> Value {
        let (code, json, message) = self.run(formula, more);
        assert_eq!(code, 0, "{formula}: {message}");
        serde_json::from_str(&json).unwrap()
    }

    #[track_caller]
    fn refusal(&self, formula: &str, more: &[&str]) -> String {
        let (code, _, message) = self.run(formula, more);
        assert_eq!(code, 2, "{formula}: {message}");
        message
    }

    /// Pastes the hint that follows `lead` in place of the refused part of a formula, which is between braces.
    #[track_caller]
    fn follow(&self, formula: &str, lead: &str) -> Value {
        let [before, part, after] = Vec::from_iter(formula.split(['{', '}']))[..] else {
            panic!("{formula}")
        };
        let message = self.refusal(&[before, part, after].concat(), &[]);
        self.fit(&[before, between(&message, lead, &[';', '\n']), after].concat(), &[])
    }
}

#[track_caller]
fn between<'a>(message: &'a str, lead: &str, ends: &[char]) -> &'a str {
    let (_, rest) = message.split_once(lead).unwrap_or_else(|| panic!("no {lead:?} in {message}"));
    rest.split(ends).next().unwrap()
}

/// The options between backticks in a message, as arguments.
fn options_in(message: &str) -> Vec<&str> {
    let quoted = message.split('`').skip(1).step_by(2).filter(|part| part.starts_with("--"));
    quoted.flat_map(|option| option.splitn(2, ' ')).collect()
}

#[track_caller]
fn assert_same_fit(what: &str, got: &Value, want: &Value) {
    assert_eq!(got["n"], want["n"], "{what}");
    for key in ["reml", "deviance", "edf_total"] {
        assert_near(&format!("{what}: {key}"), got[key].as_f64().unwrap(), want[key].as_f64().unwrap(), 1e-3);
    }
    let [got, want] = [got, want].map(|fit| fit["beta"].as_array().unwrap());
    assert_eq!(got.len(), want.len(), "{what}");
    assert_near(what, got[0].as_f64().unwrap(), want[0].as_f64().unwrap(), 1e-3);
}

#[test]
fn lme4s_notation_gives_every_group_and_slope() {
    let data = Schools::new();
    let (school, class) = ("s(school_name, bs='re')", "s(class_name, bs='re')");
    let (slope, class_slope) = ("s(x, school_name, bs='re')", "s(x, class_name, bs='re')");
    for (term, meant) in [
        ("(1|school)", &[school][..]),
        ("(1 | factor(school))", &[school]),
        ("(1|plot)", &[class]),
        ("(1|school/class)", &[school, class]),
        ("(1|school_name/class)", &[school, class]),
        ("(1|school:class)", &[class]),
        ("(1 + x || school)", &[school, slope]),
        ("(0 + x|school)", &[slope]),
        ("(x - 1|school)", &[slope]),
        ("(x + z||school)", &[school, slope, "s(z, school_name, bs='re')"]),
        ("(x||school/class)", &[school, slope, class, class_slope]),
        ("s(school/class, bs='re')", &[school, class]),
        ("s(factor(school/class), bs=re)", &[school, class]),
        ("s(school:class, bs='re')", &[class]),
        ("s(class %in% school, bs='re')", &[class]),
        ("s(school + class, bs='re')", &[school, "s(class_code, bs='re')"]),
        ("s(school * class, bs='re')", &[school, "s(class_code, bs='re')", class]),
        ("s(x, school/class, bs='re')", &[slope, class_slope]),
        ("s(school/class, bs='re', by=x)", &[slope, class_slope]),
        ("s(1|school, bs='re')", &[school]),
    ] {
        let got = match term.starts_with('(') {
            true => data.fit(&format!("y ~ x + {term}"), &[]),
            false => data.follow(&format!("y ~ x + {{{term}}}"), "write "),
        };
        assert_same_fit(term, &got, &data.fit(&format!("y ~ x + {}", meant.join(" + ")), &[]));
    }
}

#[test]
fn a_random_effects_numbers_name_its_groups_unless_they_seldom_recur() {
    let data = Schools::new();
    let fit = data.fit("y ~ s(plot, bs='re')", &[]);
    assert_same_fit("plots", &fit, &data.fit("y ~ s(class_name, bs='re')", &[]));
    let slope = data.fit("y ~ s(x, bs='re')", &[]);
    assert_eq!(slope["beta"].as_array().unwrap().len(), 2);

    assert!(data.refusal("y ~ s(x, school, bs='re')", &[]).contains("names the groups in factor()"));
    let want = data.fit("y ~ s(x, school_name, bs='re')", &[]);
    assert_same_fit("factor()", &data.fit("y ~ s(x, factor(school), bs='re')", &[]), &want);
    let want = data.fit("y ~ s(ratio, school_name, bs='re')", &[]);
    assert_same_fit("a slope", &data.follow("y ~ s({x/z}, school_name, bs='re')", "number, write "), &want);
}

#[test]
fn an_operator_that_would_drop_or_change_a_term_is_refused_with_what_was_meant() {
    let data = Schools::new();
    for (formula, lead, meant) in [
        ("y ~ x + {x^2}", "write ", "x + square"),
        ("y ~ {x**2}", "write ", "square"),
        ("y ~ group * {x^2}", "write ", "group * square"),
        ("y ~ x + {x*x}", "write ", "x + square"),
        ("y ~ x + {x:x}", "write ", "x + square"),
        ("y ~ group:{x:x}", "write ", "group:square"),
        ("y ~ {(x - 2)^2}", "write ", "shifted_square"),
        ("y ~ {log(x)^2}", "write ", "log_square"),
        ("y ~ {x^0.5}", "write ", "root"),
        ("y ~ {x^-1}", "write ", "inverse"),
        ("y ~ z + {1/x}", "write ", "z + inverse"),
        ("y ~ {x/10}", "write ", "tenth"),
        ("y ~ {x/z}", "ratio, write ", "ratio"),
        ("y ~ group + {x - z}", "write ", "group + difference"),
        ("y ~ {-x} + z", "write ", "negated + z"),
        ("y ~ I({1.5 < x < 2.5})", "write ", "middle"),
        ("y ~ {school/class}", "nesting, write ", "school_name/class_code"),
        ("y ~ {factor(school/class)}", "levels, write ", "school_name/class_code"),
        ("y ~ {factor(school * class)}", "levels, write ", "school_name * class_code"),
    ] {
        assert_same_fit(formula, &data.follow(formula, lead), &data.fit(&format!("y ~ {meant}"), &[]));
    }
    let message = data.refusal("~ x * x", &["--traits", "y", "--results", &data.write("out.csv", "")]);
    assert!(message.contains("write I(x^2)"), "{message}");
}

#[test]
fn operators_keep_their_meaning_where_r_drops_nothing() {
    let data = Schools::new();
    for (formula, meant) in [
        ("(x + z)^2", "x + z + x:z"),
        ("x * z - x:z", "x + z"),
        ("group/x", "group + group:x"),
        ("(group + x) * (group + z)", "group + x + z + group:z + group:x + x:z"),
        ("as.numeric(x - z)", "difference"),
        ("I(x/1000-0.5)", "I(x / 1000 - 0.5)"),
        ("f.21003.0.0", "x"),
    ] {
        let [got, want] = [formula, meant].map(|terms| data.fit(&format!("y ~ {terms}"), &[]));
        assert_same_fit(formula, &got, &want);
    }
}

#[test]
fn a_name_that_needs_backticks_is_given_with_them() {
    let data = Schools::new();
    for name in ["21003-0.0", "4080-1.1", "31-1.0", "body mass", "IL-6", "IL-1", "p-21003", "2019"] {
        for formula in ["y ~ {x} + z", "y ~ z + {x}", "y ~ s({x}, k=4)", "y ~ log({x})", "{x} ~ z"] {
            let got = data.follow(&formula.replace('x', name), "backticks: write ");
            assert_same_fit(name, &got, &data.fit(&formula.replace(['{', '}'], ""), &[]));
        }
    }
    assert_same_fit(
        "inside arithmetic",
        &data.follow("y ~ I({21003-0.0} / z)", "backticks: write "),
        &data.fit("y ~ ratio", &[]),
    );
    let got = data.follow("y ~ {`grade level`}", "factor, write ");
    assert_same_fit("factor()", &got, &data.fit("y ~ class_code", &[]));
}

#[test]
fn a_hint_in_words_leads_to_a_fit() {
    let data = Schools::new();
    for (refused, words, followed, coefficients) in [
        ("y ~ t2(x, z)", "use te()", "y ~ te(x, z)", 25),
        ("y ~ s(x, z, bs='cr')", "use te()", "y ~ te(x, z, bs='cr')", 25),
        ("y ~ s(x, z, school, bs='cr', k=3)", "use te()", "y ~ te(x, z, school, k=3)", 27),
        ("y ~ group + s(x, k=4):group", "`by=`", "y ~ group + s(x, k=4, by=group)", 12),
        ("y ~ s(school)", "lower k", "y ~ s(school, k=8)", 8),
        ("y ~ s(sick)", "plain term", "y ~ sick", 2),
        ("y ~ x > 2", "outside I()", "y ~ I(x > 2)", 2),
        ("y ~ 'body mass'", "backticks", "y ~ `body mass`", 2),
        ("y ~ grup", "did you mean `group`", "y ~ group", 3),
    ] {
        let message = data.refusal(refused, &[]);
        assert!(message.contains(words), "{refused}: {message}");
        assert_eq!(data.fit(followed, &[])["beta"].as_array().unwrap().len(), coefficients, "{followed}");
    }
    assert!(data.refusal("y ~ z - offset(x)", &[]).contains("minus sign inside offset()"));
    assert_same_fit("an offset", &data.fit("y ~ z + offset(-x)", &[]), &data.fit("I(y + x) ~ z", &[]));
    let message = data.refusal("y ~ x", &["--family", "tweedie"]);
    let power = between(&message, "--power ", &['`']);
    assert_eq!(data.fit("y ~ x", &["--family", "tweedie", "--power", power])["power"], 1.5);
}

#[test]
fn the_case_is_known_by_its_label_or_must_be_named() {
    let (data, binomial) = (Schools::new(), ["--family", "binomial"]);
    let want = data.fit("sick ~ x", &binomial);
    for response in ["diagnosis", "factor(sick)", "I(status == 2)"] {
        let got = data.fit(&format!("{response} ~ x"), &binomial);
        assert_same_fit(response, &got, &want);
        assert_eq!((&got["cases"], &got["warnings"]), (&want["cases"], &want["warnings"]));
    }
    for (response, option) in [("arm", "arm=blue"), ("status", "status=2"), ("factor(status)", "status=2")] {
        let formula = format!("{response} ~ x");
        let message = data.refusal(&formula, &binomial);
        assert!(options_in(&message).windows(2).any(|pair| pair == ["--case", option]), "{message}");
        assert_same_fit(response, &data.fit(&formula, &["--family", "binomial", "--case", option]), &want);
    }
    let message = data.refusal("factor(sick + 1) ~ x", &binomial);
    let test = between(&message, " or ", &['\n']);
    assert_same_fit(test, &data.fit(&format!("{test} ~ x"), &binomial), &want);
}

#[test]
fn the_options_that_a_refusal_names_read_the_codes_as_meant() {
    let (data, binomial) = (Schools::new(), ["--family", "binomial"]);
    // A refusal may name the missing code first, and the case only once that is gone.
    let mut options = Vec::from_iter(binomial.map(String::from));
    let got = loop {
        let (code, json, message) =
            data.run("plink ~ x", &Vec::from_iter(options.iter().map(String::as_str)));
        if code == 0 {
            break serde_json::from_str(&json).unwrap();
        }
        let named = options_in(message.lines().last().unwrap());
        let wanted = Vec::from_iter(named.chunks(2).filter(|pair| ["--na", "--case"].contains(&pair[0])));
        assert!(!wanted.is_empty() && options.len() < 8, "{message}");
        options.extend(wanted.concat().into_iter().map(String::from));
    };
    assert_same_fit("PLINK's codes", &got, &data.fit("known ~ x", &binomial));

    assert!(data.refusal("y ~ asked", &[]).contains("--na"));
    assert_same_fit("--na", &data.fit("y ~ asked", &["--na", "refused"]), &data.fit("y ~ answered", &[]));
    let want = data.fit("y ~ class_code", &[]);
    let (code, _, message) = data.run("y ~ factor(barcode)", &[]);
    assert!(code == 0 || message.contains("--text"), "{message}");
    assert_same_fit("--text", &data.fit("y ~ factor(barcode)", &["--text", "barcode"]), &want);
}

#[test]
fn a_reference_level_is_found_however_its_number_is_written() {
    let data = Schools::new();
    for (term, reference, names) in [
        ("group", "group=b", ["groupa", "groupc"]),
        ("factor(dose)", "dose=1.00", ["factor(dose)0.5", "factor(dose)2.5"]),
        ("factor(dose)", "factor(dose)=1e0", ["factor(dose)0.5", "factor(dose)2.5"]),
        ("factor(dose)", "`dose`=2,50", ["factor(dose)0.5", "factor(dose)1"]),
    ] {
        let fit = data.fit(&format!("y ~ {term}"), &["--reference", reference]);
        assert!(names.iter().all(|name| fit["parametric"][name].is_object()), "{}", fit["parametric"]);
    }
    // Among labels, the spelling decides where two are the same number.
    data.write("data.csv", "y,code\n1,01\n2,01\n4,1\n6,1\n8,2\n9,2\n");
    let with = |level: &str| data.run("y ~ code", &["--text", "code", "--reference", level]);
    for (level, other) in [("code=1", "code01"), ("code=01", "code1"), ("code=2.0", "code01")] {
        assert!(with(level).1.contains(&format!("\"{other}\"")), "{level}");
    }
    assert!(with("code=1.0").2.contains("has no level `1.0`"));
}

#[test]
fn the_options_that_a_join_asks_for_match_the_right_rows() {
    let data = Schools::new();
    let lines = |line: &dyn Fn(usize) -> String| String::from_iter((0..ROWS).rev().map(line));
    let want = data.fit("y ~ school", &[]);
    let by_pupil =
        data.write("upper.csv", &format!("id,rank\n{}", lines(&|i| format!("P{i},{}\n", i % 8 + 1))));
    let renamed =
        data.write("renamed.csv", &format!("IID,rank\n{}", lines(&|i| format!("p{i},{}\n", i % 8 + 1))));
    let by_school = String::from_iter((1..=8).map(|school| format!("s{school},{school}\n")));
    let by_school = data.write("schools.csv", &format!("school_name,rank\n{by_school}"));
    for (file, id, hint, followed) in [
        (&by_pupil, "id", "--loose-ids", &["--id", "id", "--loose-ids"][..]),
        (&renamed, "id", "`--id eid=IID`", &["--id", "id=IID"]),
        (&by_school, "school_name", "--repeated-ids", &["--id", "school_name", "--repeated-ids"]),
    ] {
        let message = data.refusal("y ~ rank", &["--join", file, "--id", id]);
        assert!(message.contains(hint) || message.contains("did you mean `IID`"), "{message}");
        assert_same_fit(hint, &data.fit("y ~ rank", &[&["--join", file], followed].concat()), &want);
    }
}

#[test]
fn each_way_to_read_a_doubtful_column_gives_its_own_values() {
    let data = Schools::new();
    // The mean of x, which is the intercept of `x ~ 1`.
    let mean = |more: &[&str]| data.fit("x ~ 1", more)["beta"][0].as_f64().unwrap();
    let positive = String::from_iter((0..40).map(|i| format!("{},a\n", 40 + i * 7 % 40)));
    for (text, option, want) in [
        ("x;g\n1,250;a\n2,750;b\n918;a\n".into(), ["--decimal", ","], 922.0 / 3.0),
        ("x;g\n1.250;a\n2.750;b\n918;a\n".into(), ["--decimal", "."], 922.0 / 3.0),
        (format!("x,g\n{positive}-3,a\n-3,a\n"), ["--na", "x=-3"], 59.5),
        (format!("x,g\n{positive}-3,a\n-3,a\n"), ["--keep", "x=-3"], (40.0 * 59.5 - 6.0) / 42.0),
    ] {
        data.write("data.csv", &text);
        let message = data.refusal("x ~ 1", &[]);
        assert!(options_in(&message).windows(2).any(|pair| pair == option), "{message}");
        assert_near(option[1], mean(&option), want, 1e-9);
    }

    data.write("data.csv", "y,g\n1,1.1\n2,1.1\n4,1.10\n6,1.10\n8,2\n9,2\n");
    let levels = |fit: Value| fit["beta"].as_array().unwrap().len();
    let message = data.refusal("y ~ factor(g)", &[]);
    assert_eq!(levels(data.fit("y ~ factor(g)", &options_in(&message))), 3);
    assert_eq!(levels(data.fit(&format!("y ~ {}", between(&message, "write ", &[' '])), &[])), 2);

    let families = data.write("families.csv", "FID,IID,x\n2,1,3\n1,1,1\n1,2,2\n");
    data.write("data.csv", "FID,IID,y\n1,1,10\n1,2,21\n2,1,30\n");
    let message = data.refusal("y ~ x", &["--join", &families, "--id", "IID"]);
    let fit = data.fit("y ~ x", &[&["--join", &families][..], &options_in(&message)].concat());
    assert_near("the slope", fit["beta"][1].as_f64().unwrap(), 10.0, 1e-9);
}
