//! The wall time of work that may overlap, such as programs that are prepared side by side.

use std::{
    ops::Range,
    time::{Duration, Instant},
};

/// When programs were being prepared, and when data was being uploaded.
#[derive(Clone, Debug, Default)]
pub(crate) struct Setup {
    /// All of the setup, with the uploads.
    preparations: Intervals,
    uploads: Intervals,
}

impl Setup {
    pub(in crate::engine) fn preparing(during: Range<Instant>) -> Self {
        let mut setup = Self::default();
        setup.preparations.insert(during);
        setup
    }

    pub(in crate::engine) fn uploading(during: Range<Instant>) -> Self {
        let preparations = Self::preparing(during).preparations;
        Self { uploads: preparations.clone(), preparations }
    }

    pub(in crate::engine) fn is_empty(&self) -> bool {
        self.preparations.disjoint.is_empty()
    }

    pub(in crate::engine) fn add(&mut self, other: &Self) {
        other.preparations.disjoint.iter().for_each(|interval| self.preparations.insert(interval.clone()));
        other.uploads.disjoint.iter().for_each(|interval| self.uploads.insert(interval.clone()));
    }

    /// The time in which something was being prepared, and nothing uploaded.
    pub(in crate::engine) fn start_time(&self) -> Duration {
        self.preparations.length - self.uploads.length
    }

    pub(in crate::engine) fn upload_time(&self) -> Duration {
        self.uploads.length
    }
}

/// A union of intervals of time.
#[derive(Clone, Debug, Default)]
struct Intervals {
    /// The intervals, in order of time.
    disjoint: Vec<Range<Instant>>,
    length: Duration,
}

impl Intervals {
    fn insert(&mut self, mut new: Range<Instant>) {
        let first = self.disjoint.partition_point(|old| old.end < new.start);
        let end = self.disjoint.partition_point(|old| old.start <= new.end);
        for old in self.disjoint.drain(first..end) {
            self.length -= old.end - old.start;
            new = old.start.min(new.start)..old.end.max(new.end);
        }
        self.length += new.end - new.start;
        self.disjoint.insert(first, new);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_instant_counts_once_and_as_an_upload_if_there_was_one() {
        let origin = Instant::now();
        let at = |second: usize| origin + Duration::from_secs(second as u64);
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let mut setup = Setup::default();
            // For each second: 0 if idle, 1 if preparing, 2 if uploading.
            let mut seconds = [0; 60];
            for _ in 0..12 {
                let start = rng.usize(..50);
                let end = start + rng.usize(..10);
                let is_upload = rng.bool();
                let kind = if is_upload { Setup::uploading } else { Setup::preparing };
                setup.add(&kind(at(start)..at(end)));
                seconds[start..end]
                    .iter_mut()
                    .for_each(|state| *state = (*state).max(1 + u8::from(is_upload)));
                let count = |wanted: u8| seconds.iter().filter(|&&state| state == wanted).count() as u64;
                assert_eq!(setup.start_time(), Duration::from_secs(count(1)));
                assert_eq!(setup.upload_time(), Duration::from_secs(count(2)));
            }
        }
    }
}
