//! Which random effects need the sparse arrow, and which factor is integrated out by quadrature.

use std::{cmp::Reverse, collections::BTreeSet};

use crate::{
    Error, Family, Message, Result, Setting,
    likelihood::Support,
    message::message,
    model::{
        Integration,
        terms::random::{FEW_LEVELS, Random},
    },
    ops::MAX_EFFECTS,
    ranks::Ranks,
    util::limits::MAX_SLOTS,
};

/// A second factor with more levels than this makes a dense border cost more than a sparse one.
const MANY_CROSSED: usize = 500;

/// The random effects of each factor, in the order of their elimination, and whether the first is integrated out.
pub(in crate::model::terms) struct Chosen {
    pub factors: Vec<Vec<Random>>,
    pub is_integrated: bool,
}

/// What the terms of one factor share.
fn key(random: &Random) -> BTreeSet<String> {
    random
        .term
        .factors
        .iter()
        .map(|factor| factor.variable.column().map_or_else(|| factor.variable.to_string(), String::from))
        .collect()
}

fn count(random: &Random) -> usize {
    random.term.cells.len()
}

/// Why a family cannot have a sparse arrow.
fn obstacle(family: &Family, ranks: &Ranks) -> Option<String> {
    if family.has_risk_sets() {
        Some("in a Cox model".into())
    } else if family.predictors() > 1 {
        Some(format!("with {}, which has several predictors", family.name()))
    } else {
        (!ranks.is_alone()).then(|| "on several ranks".into())
    }
}

/// The factor to integrate out, if any.
fn integrated(
    all: &[&Random],
    family: &Family,
    asked: Option<Integration>,
    ranks: &Ranks,
) -> Result<Option<BTreeSet<String>>> {
    let is_forced = asked == Some(Integration::Quadrature);
    let is_due = |random: &&&Random| {
        !random.term.factors.is_empty()
            && (is_forced || random.term.effect.is_some() || count(random) > FEW_LEVELS)
    };
    let first = all.iter().filter(is_due).min_by_key(|random| Reverse(count(random)));
    let Some(first) = first.filter(|_| asked != Some(Integration::Laplace) && !family.is_linear_model())
    else {
        return Ok(None);
    };
    let effects: usize =
        all.iter().filter(|random| key(random) == key(first)).map(|random| random.term.width()).sum();
    let reason = obstacle(family, &Ranks::default())
        .or_else(|| {
            (!family.has_known_scale()).then(|| format!("with {}, whose scale is estimated", family.name()))
        })
        .or_else(|| {
            (family.description().eta != Support::Real)
                .then(|| format!("with the {} link, which bounds η", family.link()))
        })
        .or_else(|| {
            (effects > MAX_EFFECTS).then(|| format!("with over {MAX_EFFECTS} effects in each group"))
        });
    if reason.is_some() && !is_forced {
        return Ok(None);
    }
    match reason.or_else(|| obstacle(family, ranks)) {
        Some(reason) => {
            let remedy = Setting::Integration.to(Integration::Laplace);
            let problem = message![
                format!("cannot be integrated by quadrature {reason}: pass "),
                remedy,
                ", which understates effects if groups are small"
            ];
            Err(Error::input(&first.term.label, problem))
        }
        None => Ok(Some(key(first))),
    }
}

/// Takes out the random effects that are to be in a sparse arrow, if a model needs one. Each list is of one term of its formula.
pub(in crate::model::terms) fn take(
    randoms: &mut [Vec<Random>],
    family: &Family,
    asked: Option<Integration>,
    ranks: &Ranks,
) -> Result<Option<Chosen>> {
    let is_tied = |own: &[Random]| match own {
        [first, second, ..] => first.term.label == second.term.label,
        _ => own.iter().any(|random| random.term.smooth.is_some()),
    };
    let all = Vec::from_iter(randoms.iter().flatten());
    let integrated = integrated(&all, family, asked, ranks)?;
    let tied = randoms.iter().find(|own| is_tied(own));
    let large = BTreeSet::from_iter(
        all.iter().filter(|random| count(random) > MANY_CROSSED).map(|random| key(random)),
    );
    match (obstacle(family, ranks), tied) {
        (Some(reason), Some(own)) => {
            let remedy =
                if own.len() > 1 { "write `||` for independent effects" } else { "write a smooth with `by`" };
            return Err(Error::input(
                &own[0].term.label,
                Message::from(format!("cannot be fitted {reason}: {remedy}")),
            ));
        }
        (None, _) if tied.is_some() || integrated.is_some() || large.len() > 1 => {}
        _ => return Ok(None),
    }

    let mut factors = Vec::<Vec<Random>>::new();
    for own in randoms {
        let is_taken = is_tied(own)
            || own
                .first()
                .is_some_and(|random| count(random) > FEW_LEVELS || Some(key(random)) == integrated);
        for random in own.extract_if(.., |_| is_taken) {
            match factors.iter_mut().find(|known| {
                key(&known[0]) == key(&random) && known[0].evaluated.places == random.evaluated.places
            }) {
                Some(known) => known.push(random),
                None => factors.push(vec![random]),
            }
        }
    }
    factors.sort_by_key(|own| (Some(key(&own[0])) != integrated, Reverse(count(&own[0]))));
    let slots: usize = factors.iter().flatten().map(|random| random.term.width()).sum();
    if slots > MAX_SLOTS {
        return Err(Error::input(
            "formula",
            format!("has {slots} random effects in each row, and can have {MAX_SLOTS}"),
        ));
    }
    Ok(Some(Chosen { factors, is_integrated: integrated.is_some() }))
}
