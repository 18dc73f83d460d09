//! The points that mgcv takes as a thin plate's knots. They are R's `sample` from seed 1, and other points would
//! give another fit.

use std::collections::HashMap;

use indexmap::IndexSet;

pub const MAX_KNOTS: usize = 2000;

const WORDS: usize = 624;

/// The Mersenne Twister, seeded as by R's `set.seed(1)`.
pub struct Twister {
    state: [u32; WORDS],
    next: usize,
}

impl Twister {
    pub fn new() -> Self {
        let mut seed = 1u32;
        let mut scrambled = || {
            seed = seed.wrapping_mul(69069).wrapping_add(1);
            seed
        };
        (0..51).for_each(|_| _ = scrambled());
        Self { state: std::array::from_fn(|_| scrambled()), next: 0 }
    }

    pub fn word(&mut self) -> u32 {
        let i = self.next;
        let state = &mut self.state;
        let joined = state[i] & 0x8000_0000 | state[(i + 1) % WORDS] & 0x7fff_ffff;
        state[i] = state[(i + 397) % WORDS] ^ (joined >> 1) ^ ((joined & 1) * 0x9908_b0df);
        self.next = (i + 1) % WORDS;
        let word = state[i] ^ (state[i] >> 11);
        let word = word ^ ((word << 7) & 0x9d2c_5680);
        let word = word ^ ((word << 15) & 0xefc6_0000);
        word ^ (word >> 18)
    }

    fn below(&mut self, limit: usize) -> usize {
        let bits = limit.next_power_of_two().ilog2();
        loop {
            let joined = (0..=bits / 16).fold(0, |joined, _| joined << 16 | u64::from(self.word() >> 16));
            let drawn = (joined & ((1 << bits) - 1)) as usize;
            if drawn < limit {
                return drawn;
            }
        }
    }
}

/// All the places below `count`, or [`MAX_KNOTS`] of them in the order drawn.
pub fn places(count: usize) -> Vec<usize> {
    if count <= MAX_KNOTS {
        return (0..count).collect();
    }
    let mut twister = Twister::new();
    let mut drawn = IndexSet::new();
    let mut moved = HashMap::new();
    while drawn.len() < MAX_KNOTS {
        // R skips repeats in a long list. In a short one, the last entry takes the place of the one drawn.
        if count > 10_000_000 {
            drawn.insert(twister.below(count));
        } else {
            let last = count - drawn.len() - 1;
            let place = twister.below(count - drawn.len());
            drawn.insert(moved.insert(place, *moved.get(&last).unwrap_or(&last)).unwrap_or(place));
        }
    }
    drawn.into_iter().collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_draws_are_those_of_r() {
        // From `set.seed(1); sample(count, 2000)[c(1, 2, 3, 2000)] - 1`.
        for (count, want) in [
            (2001, [1016, 1859, 678, 1193]),
            (500000, [24387, 452736, 124412, 273379]),
            (20000000, [10938496, 17633233, 12201266, 17060426]),
        ] {
            let places = super::places(count);
            assert_eq!([0, 1, 2, 1999].map(|i| places[i]), want);
        }
    }
}
