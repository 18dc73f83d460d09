//! Deals items into piles that each fit in a cache, so that work which would jump about in memory need not.

use rayon::prelude::*;

/// The items that one task deals.
const HAND: usize = 1 << 16;

/// A pile for each item. Items keep their order within a pile.
pub(crate) struct Deal {
    piles: Vec<u8>,
    /// For each hand, the number of its items in each pile.
    counts: Vec<[usize; Self::PILES]>,
}

impl Deal {
    const PILES: usize = 1 << u8::BITS;

    /// A good number of piles for so many items. It is a power of two.
    pub fn piles_for(items: usize) -> usize {
        (items >> 12).next_power_of_two().min(Self::PILES)
    }

    pub fn new(piles: Vec<u8>) -> Self {
        let count = |hand: &[u8]| {
            let mut counts = [0; Self::PILES];
            hand.iter().for_each(|&pile| counts[usize::from(pile)] += 1);
            counts
        };
        Self { counts: piles.par_chunks(HAND).map(count).collect(), piles }
    }

    /// The items, one pile after another.
    pub fn apply<T: Clone + Default + Send>(&self, item: impl Fn(usize) -> T + Sync) -> Vec<T> {
        let mut dealt = super::tabulate(self.piles.len(), |_| T::default());
        let mut rest = &mut dealt[..];
        let hands = self.by_hand(|count| rest.split_off_mut(..count).expect("they fill it").iter_mut());
        hands.into_par_iter().zip(self.piles.par_chunks(HAND)).enumerate().for_each(
            |(hand, (mut places, piles))| {
                for (i, &pile) in (hand * HAND..).zip(piles) {
                    *places[usize::from(pile)].next().expect("it was counted") = item(i);
                }
            },
        );
        dealt
    }

    /// Puts a value for each dealt item back in the first order.
    pub fn undo<T: Copy + Default + Send + Sync>(&self, mut dealt: &[T]) -> Vec<T> {
        let mut values = vec![T::default(); dealt.len()];
        let hands = self.by_hand(|count| dealt.split_off(..count).expect("they fill it").iter());
        (hands, self.piles.par_chunks(HAND), values.par_chunks_mut(HAND)).into_par_iter().for_each(
            |(mut places, piles, values)| {
                for (value, &pile) in values.iter_mut().zip(piles) {
                    *value = *places[usize::from(pile)].next().expect("it was counted");
                }
            },
        );
        values
    }

    /// Cuts a list with a value for each dealt item into its piles.
    pub fn cut<'a, T>(&self, mut dealt: &'a mut [T]) -> Vec<&'a mut [T]> {
        let sizes = (0..Self::PILES).map(|pile| self.counts.iter().map(|counts| counts[pile]).sum::<usize>());
        sizes.map(|size| dealt.split_off_mut(..size).expect("they fill it")).collect()
    }

    /// Each hand's part of each pile, given what takes the `next` so many dealt items.
    fn by_hand<T>(&self, mut next: impl FnMut(usize) -> T) -> Vec<Vec<T>> {
        let mut hands = Vec::from_iter(self.counts.iter().map(|_| Vec::with_capacity(Self::PILES)));
        for pile in 0..Self::PILES {
            hands.iter_mut().zip(&self.counts).for_each(|(hand, counts)| hand.push(next(counts[pile])));
        }
        hands
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dealing_is_a_stable_sort_that_can_be_undone() {
        let mut rng = fastrand::Rng::with_seed(1);
        for count in [0, 1, 300, HAND, 2 * HAND + 7] {
            let piles = Vec::from_iter((0..count).map(|_| rng.u8(..) | 1));
            let deal = Deal::new(piles.clone());
            let mut want = Vec::from_iter(0..count);
            let mut dealt = deal.apply(|i| i);
            assert_eq!(deal.undo(&dealt), want);
            want.sort_by_key(|&i| piles[i]);
            assert_eq!(dealt, want);
            for (pile, items) in deal.cut(&mut dealt).into_iter().enumerate() {
                assert!(items.iter().all(|&i| usize::from(piles[i]) == pile));
            }
        }
    }
}
