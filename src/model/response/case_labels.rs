//! Which of a binomial response's two labels is the case. Their order cannot say, since `case` sorts before `control`.

/// Words for a case, and the words for a control that go with them.
const PAIRS: [(&[&str], &[&str]); 9] = [
    (&["1", "true", "t", "yes", "y"], &["0", "false", "f", "no", "n"]),
    (&["positive", "pos", "+"], &["negative", "neg", "-"]),
    (&["present", "presence"], &["absent", "absence"]),
    (&["success"], &["failure", "fail"]),
    (&["dead", "died", "death", "deceased"], &["alive", "living", "censored"]),
    (&["event"], &["censored", "none"]),
    (&["sick", "ill"], &["well"]),
    (&["malignant"], &["benign"]),
    (&["abnormal", "disease", "diseased", "case", "affected"], &["normal"]),
];

/// Words for a control, beside which the other label may be any name of a disease.
const CONTROLS: [&str; 6] = ["control", "controls", "ctrl", "ctl", "healthy", "unaffected"];

/// Labels that are no case, whatever the other is.
const UNKNOWNS: [&str; 6] = ["unknown", "missing", "other", "excluded", "refused", "none"];

/// Of a binomial response's two labels, the place of the one that means a case, if the words show it.
pub fn find_case(labels: [&str; 2]) -> Option<usize> {
    let [first, second] = labels.map(|label| label.trim().to_lowercase());
    match (is_case_against(&first, &second), is_case_against(&second, &first)) {
        (true, false) => Some(0),
        (false, true) => Some(1),
        _ => None,
    }
}

fn is_case_against(case: &str, control: &str) -> bool {
    if PAIRS.iter().any(|(cases, controls)| cases.contains(&case) && controls.contains(&control)) {
        return true;
    }
    // As in `no diabetes` or `non-case`.
    let prefix = control.strip_suffix(case).map(|prefix| prefix.trim_end_matches([' ', '-', '_', '.']));
    let is_negation = prefix.is_some_and(|prefix| ["no", "non", "not"].contains(&prefix));
    let could_be_case = case.contains(char::is_alphabetic)
        && !UNKNOWNS.contains(&case)
        && !CONTROLS.contains(&case)
        && !case.contains("control")
        && !PAIRS.iter().any(|(_, controls)| controls.contains(&case));
    could_be_case && (is_negation || CONTROLS.contains(&control))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn known_pairs_give_their_case_in_either_order() {
        for [case, control] in [
            ["case", "control"],
            ["Cases", "CONTROLS"],
            ["affected", "unaffected"],
            ["T2D", "Control"],
            ["disease", "healthy"],
            ["unhealthy", "healthy"],
            ["not healthy", "healthy"],
            ["Yes", "no"],
            ["TRUE", "FALSE"],
            ["1", "0"],
            ["Dead", "alive"],
            ["abnormal", "normal"],
            ["diabetes", "no diabetes"],
            ["case", "non-case"],
            ["event", "no_event"],
            ["+", "-"],
        ] {
            assert_eq!(
                [find_case([case, control]), find_case([control, case])],
                [Some(0), Some(1)],
                "{case}"
            );
        }
    }

    #[test]
    fn other_pairs_give_none() {
        for labels in [
            ["F", "M"],
            ["1", "2"],
            ["a", "b"],
            ["died", "survived"],
            ["case", "unknown"],
            ["control", "missing"],
            ["Control", "control"],
            ["control", "healthy"],
            ["control", "unaffected"],
            ["control", "not control"],
            ["alive", "not alive"],
            ["employed", "unemployed"],
        ] {
            assert_eq!(find_case(labels), None, "{labels:?}");
        }
    }
}
