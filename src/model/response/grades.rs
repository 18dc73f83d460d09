//! Whether the labels of an ordered response were sorted into their true order. `high` sorts before `low`.

use compact_str::CompactString;

use crate::{Concern, Error, Result, Setting, Warning, message::message};

/// Words that have an order, from the least. Those with a space between them are level.
const SCALES: [&[&str]; 9] = [
    &[
        "verylow lowest",
        "low lower",
        "mid middle medium moderate intermediate average normal",
        "high higher",
        "veryhigh highest",
    ],
    &[
        "no none absent normal healthy",
        "minimal slight",
        "light mild some",
        "moderate",
        "heavy severe",
        "verysevere extreme",
    ],
    &["verybad verypoor", "bad poor", "fair", "good", "verygood", "excellent"],
    &["never", "rarely seldom", "occasionally sometimes", "often frequently", "usually", "always"],
    &["never", "former previous past", "current"],
    &["stronglydisagree", "disagree", "neutral neither", "agree", "stronglyagree"],
    &["worse", "same unchanged", "better"],
    &["small", "medium", "large"],
    &["underweight", "normal", "overweight", "obese"],
];

/// Each label's place on a scale of words, or its only number.
fn ranks(levels: &[CompactString]) -> Option<Vec<f64>> {
    let on_scale = |scale: &[&str], level: &CompactString| {
        let word = level.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
        scale.iter().position(|words| words.split(' ').any(|known| known == word)).map(|place| place as f64)
    };
    let number = |level: &CompactString| {
        level.parse().or_else(|_| level.trim_matches(|c: char| !c.is_ascii_digit()).parse()).ok()
    };
    let by_words =
        SCALES.iter().find_map(|scale| levels.iter().map(|level| on_scale(scale, level)).collect());
    by_words.or_else(|| levels.iter().map(number).collect())
}

/// Refuses an order that the labels show to be wrong, and warns of one that they do not show to be right.
pub(super) fn check(name: &str, levels: &[CompactString]) -> Result<Option<Warning>> {
    let order = levels.join(" < ");
    let Some(ranks) = ranks(levels) else {
        let doubt = message![
            format!("`{name}` is taken to have the order {order}: for another, pass "),
            Setting::Levels
        ];
        return Ok(Some(Warning::new(Concern::Levels, [name], doubt)));
    };
    if ranks.is_sorted() {
        return Ok(None);
    }
    let mut ranked = Vec::from_iter(ranks.into_iter().zip(levels));
    ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
    let meant = Vec::from_iter(ranked.into_iter().map(|(_, level)| level.as_str())).join(",");
    Err(Error::input(
        name,
        message![format!("sorts as {order}, which is not its order: pass "), Setting::Levels.to(meant)],
    ))
}
