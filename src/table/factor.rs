//! The factor that a column makes.

use std::hash::BuildHasher;

use compact_str::{CompactString, format_compact};
use foldhash::{HashMap, fast::RandomState};
use indexmap::IndexSet;
use rayon::prelude::*;
use unicode_normalization::UnicodeNormalization;

use super::{Column, Labels};
use crate::{
    Result,
    ranks::Ranks,
    util::parallel::{self, GRAIN},
};

/// A column on the rows used, with only the levels that occur there, in order.
#[derive(Debug)]
pub(crate) struct Factor {
    pub levels: Vec<CompactString>,
    pub codes: Vec<u32>,
}

impl Column {
    /// Labels are put in byte order unless they have their own, and numbers in numeric order. No value in `rows` may be missing.
    pub fn factor(&self, rows: &[usize], ranks: &Ranks) -> Result<Factor> {
        Ok(match self {
            Self::Labels(Labels { levels, codes, is_factor: true, .. }) => Factor::of_codes(
                levels,
                parallel::map(rows, |&row| codes[row].expect("no row used is missing")),
                ranks,
            )?,
            Self::Labels(Labels { levels, codes, .. }) => {
                let codes = parallel::map(rows, |&row| codes[row].expect("no row used is missing"));
                let occurs = occurring(levels.len(), codes.iter().copied(), ranks)?;
                let used = (0..levels.len()).filter(|&code| occurs[code]);
                let mut used = Vec::from_iter(used.map(|code| (sort_prefix(&levels[code]), code)));
                used.par_sort_unstable_by(|a, b| a.0.cmp(&b.0).then_with(|| levels[a.1].cmp(&levels[b.1])));
                Factor::new(codes, &parallel::map(&used, |&(_, code)| code), |code| levels[code].clone())
            }
            Self::Numbers(values) => {
                // Adding zero makes −0 the same level as 0.
                let (codes, mut seen) = parallel::distinct(rows.len(), |i| (values[rows[i]] + 0.0).to_bits());
                if !ranks.is_alone() {
                    let gathered = ranks.gather("the levels", seen.clone())?.into_iter().flatten();
                    let union: IndexSet<_, RandomState> = seen.into_iter().chain(gathered).collect();
                    seen = Vec::from_iter(union);
                }
                let mut used = Vec::from_iter(seen.iter().copied().map(f64::from_bits).zip(0..));
                used.par_sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
                let level = |code: usize| format_compact!("{}", f64::from_bits(seen[code]));
                Factor::new(codes, &parallel::map(&used, |&(_, code)| code), level)
            }
        })
    }
}

/// Whether each of `count` codes occurs on any rank.
pub(super) fn occurring(count: usize, codes: impl Iterator<Item = u32>, ranks: &Ranks) -> Result<Vec<bool>> {
    let mut occurs = vec![false; count];
    codes.for_each(|code| occurs[code as usize] = true);
    ranks.any_of_each("the levels that occur", occurs)
}

/// A label's first bytes as a number, which settles most comparisons without a look at the label.
fn sort_prefix(label: &str) -> u128 {
    let mut bytes = [0; size_of::<u128>()];
    bytes.iter_mut().zip(label.bytes()).for_each(|(slot, byte)| *slot = byte);
    u128::from_be_bytes(bytes)
}

impl Factor {
    /// Keeps the levels that occur, in their order.
    pub fn of_codes(levels: &[CompactString], codes: Vec<u32>, ranks: &Ranks) -> Result<Self> {
        let occurs = occurring(levels.len(), codes.iter().copied(), ranks)?;
        Ok(Self::new(codes, &parallel::positions(&occurs, |&occurs| occurs), |code| levels[code].clone()))
    }

    /// Numbers the `used` codes again, in the order given.
    fn new(mut codes: Vec<u32>, used: &[usize], level: impl Fn(usize) -> CompactString + Sync) -> Self {
        let mut places = vec![0; used.iter().max().map_or(0, |last| last + 1)];
        (0..).zip(used).for_each(|(place, &code)| places[code] = place);
        codes.par_iter_mut().with_min_len(GRAIN).for_each(|code| *code = places[*code as usize]);
        Self { levels: parallel::map(used, |&code| level(code)), codes }
    }

    /// Two levels that differ only in case, spacing, a final full stop, or the encoding of a letter.
    pub fn lookalikes(&self) -> Option<[&str; 2]> {
        // Mostly there are none, which sorted hashes show sooner than a table of all the levels would.
        let hasher = RandomState::default();
        let mut hashes = parallel::map(&self.levels, |level| hasher.hash_one(normalised(level)));
        hashes.sort_unstable();
        hashes.windows(2).find(|pair| pair[0] == pair[1])?;
        let mut seen = HashMap::default();
        self.levels.iter().find_map(|level| Some([seen.insert(normalised(level), level.as_str())?, level]))
    }
}

fn normalised(level: &str) -> CompactString {
    let bare = level.trim_end_matches('.');
    let is_letter = |c: &char| !c.is_whitespace() && !c.is_control();
    if bare.bytes().all(|byte| byte.is_ascii_graphic()) {
        let mut letters = CompactString::new(bare);
        letters.make_ascii_lowercase();
        letters
    } else {
        bare.nfkc().filter(is_letter).collect::<CompactString>().to_lowercase()
    }
}
