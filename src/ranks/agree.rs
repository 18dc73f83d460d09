//! The ways in which ranks agree on something. Each is a meeting, or several, and costs a lone process nothing.

use std::{
    borrow::Cow,
    ops::{AddAssign, Range},
    path::PathBuf,
};

use rayon::prelude::*;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::Ranks;
use crate::{Error, Message, Result};

/// The most values in one meeting, where there is one for each row. No rank then holds the others' rows.
const MAX_VALUES_PER_MEETING: usize = 1 << 16;

/// What can be sent to another rank.
pub(crate) trait Sendable: Serialize + DeserializeOwned {}

impl<T: Serialize + DeserializeOwned> Sendable for T {}

/// Where this rank's rows lie among all. The default is that of a lone process.
#[derive(Clone, Debug, Default)]
pub(crate) struct Share {
    pub ranks: Ranks,
    /// The number of rows that earlier ranks hold.
    pub first: usize,
}

/// An error that is the data's fault, and so no one rank's.
#[derive(Serialize, Deserialize)]
enum Refusal {
    Input(String, Message),
    File(PathBuf, Message),
}

impl Ranks {
    /// Every rank's value, in order of rank. It blocks until all have come with the same topic.
    pub fn gather<T: Serialize + DeserializeOwned>(&self, topic: &str, local: T) -> Result<Vec<T>> {
        if self.is_alone() {
            return Ok(vec![local]);
        }
        let garbled = |error| Error::Internal(format!("the message on {topic} is garbled: {error}"));
        let messages = self.exchange(topic, &postcard::to_allocvec(&local).map_err(garbled)?)?;
        messages.into_iter().map(|bytes| postcard::from_bytes(&bytes).map_err(garbled)).collect()
    }

    pub(crate) fn is_alone(&self) -> bool {
        self.count() == 1
    }

    /// This rank's part of so many things, which are dealt evenly and in order.
    #[cfg_attr(not(feature = "files"), expect(dead_code))]
    pub(crate) fn part_of(&self, count: usize) -> Range<usize> {
        let edge = |rank: usize| (count as u128 * rank as u128 / self.count() as u128) as usize;
        edge(self.rank())..edge(self.rank() + 1)
    }

    pub(crate) fn share(&self, rows: usize) -> Result<Share> {
        let first = self.gather("the shares", rows)?[..self.rank()].iter().sum();
        Ok(Share { ranks: self.clone(), first })
    }

    /// Combines the ranks' values in order, so that all get the same bits.
    pub(crate) fn reduce<T: Sendable>(&self, topic: &str, local: T, add: impl FnMut(T, T) -> T) -> Result<T> {
        Ok(self.gather(topic, local)?.into_iter().reduce(add).expect("there is a rank"))
    }

    pub(crate) fn sum<T: Sendable + std::iter::Sum>(&self, topic: &str, local: T) -> Result<T> {
        Ok(self.gather(topic, local)?.into_iter().sum())
    }

    /// The elementwise sums of the ranks' lists, which have one length.
    pub(crate) fn sums<T: Sendable + AddAssign>(&self, topic: &str, local: Vec<T>) -> Result<Vec<T>> {
        self.reduce(topic, local, |mut sums, more| {
            sums.iter_mut().zip(more).for_each(|(sum, more)| *sum += more);
            sums
        })
    }

    pub(crate) fn any(&self, topic: &str, local: bool) -> Result<bool> {
        self.reduce(topic, local, |a, b| a | b)
    }

    /// Whether each flag is set on some rank.
    pub(crate) fn any_of_each(&self, topic: &str, local: Vec<bool>) -> Result<Vec<bool>> {
        self.reduce(topic, local, |a, b| a.into_iter().zip(b).map(|(a, b)| a | b).collect())
    }

    /// The value of the first rank that has one, which is the first in the order of the rows.
    pub(crate) fn first<T: Sendable>(&self, topic: &str, local: Option<T>) -> Result<Option<T>> {
        self.reduce(topic, local, Option::or)
    }

    /// The first rank whose value is not rank 0's, with both.
    pub(crate) fn dissent<T: Sendable + PartialEq>(
        &self,
        topic: &str,
        local: T,
    ) -> Result<Option<(usize, [T; 2])>> {
        let mut values = self.gather(topic, local)?.into_iter().enumerate();
        let (_, first) = values.next().expect("there is a rank");
        Ok(values.find(|(_, value)| *value != first).map(|(rank, value)| (rank, [first, value])))
    }

    /// If any rank refuses its rows, all give the first's error, as one process would.
    pub(crate) fn check<T>(&self, topic: &str, local: Result<T>) -> Result<T> {
        let refusal = match &local {
            Ok(_) => None,
            Err(Error::Input { name, problem }) => Some(Refusal::Input(name.clone(), problem.clone())),
            Err(Error::File { path, problem }) => Some(Refusal::File(path.clone(), problem.clone())),
            Err(_) => return local,
        };
        match self.first(topic, refusal)? {
            Some(Refusal::Input(name, problem)) => Err(Error::Input { name, problem }),
            Some(Refusal::File(path, problem)) => Err(Error::File { path, problem }),
            None => local,
        }
    }

    /// What rank 0 alone works out. Another processor might round differently, or turn an eigenvector.
    pub(crate) fn lead<T: Sendable>(&self, topic: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let local = self.check(topic, (self.rank() == 0).then(work).transpose())?;
        Ok(self.first(topic, local)?.expect("rank 0 has it"))
    }

    /// Hands `take`, on rank 0 only, each piece of each rank in turn.
    pub(crate) fn funnel<T: Sendable, E: From<Error>>(
        &self,
        topic: &str,
        mut pieces: impl Iterator<Item = T>,
        mut take: impl FnMut(T) -> Result<(), E>,
    ) -> Result<(), E> {
        for turn in 0..self.count() {
            while let Some(piece) =
                self.first(topic, (turn == self.rank()).then(|| pieces.next()).flatten())?
            {
                (self.rank() == 0).then(|| take(piece)).transpose()?;
            }
        }
        Ok(())
    }

    /// All ranks' values on rank 0, and none on the others.
    pub(crate) fn on_first<'a>(&self, topic: &str, local: &'a [f64]) -> Result<Cow<'a, [f64]>> {
        if self.is_alone() {
            return Ok(local.into());
        }
        let count = self.sum(topic, local.len())?;
        let mut gathered = Vec::new();
        gathered.reserve_exact(if self.rank() == 0 { count } else { 0 });
        self.funnel(topic, local.chunks(MAX_VALUES_PER_MEETING).map(Vec::from), |piece| {
            gathered.extend(piece);
            Ok::<_, Error>(())
        })?;
        Ok(gathered.into())
    }

    /// Puts each of this rank's `count` questions to every rank, and keeps the first answer that it gets.
    #[cfg_attr(not(feature = "files"), expect(dead_code))]
    pub(crate) fn ask<Q: Sendable + Send + Sync, A: Sendable + Send>(
        &self,
        topic: &str,
        count: usize,
        question: impl Fn(usize) -> Option<Q> + Sync,
        answer: impl Fn(&Q) -> Option<A> + Sync,
    ) -> Result<Vec<Option<A>>> {
        if self.is_alone() {
            return Ok((0..count).into_par_iter().map(|i| answer(&question(i)?)).collect());
        }
        let mut answers = Vec::from_iter((0..count).map(|_| None));
        let step = MAX_VALUES_PER_MEETING.div_ceil(self.count());
        for first in (0..self.reduce(topic, count, usize::max)?).step_by(step) {
            let asked = self.gather(topic, Vec::from_iter((first..count).take(step).map(&question)))?;
            let replies = asked.iter().map(|questions| -> Vec<(usize, A)> {
                let numbered = questions.par_iter().enumerate();
                numbered.filter_map(|(i, question)| Some((i, answer(question.as_ref()?)?))).collect()
            });
            for mut replies in self.gather(topic, Vec::from_iter(replies))? {
                for (i, reply) in replies.swap_remove(self.rank()) {
                    answers[first + i].get_or_insert(reply);
                }
            }
        }
        Ok(answers)
    }

    /// Does two pieces of work that hold meetings: at once in a lone process, and otherwise in their order.
    pub(crate) fn both<A: Send, B: Send>(
        &self,
        first: impl FnOnce() -> A + Send,
        second: impl FnOnce() -> B + Send,
    ) -> (A, B) {
        if self.is_alone() { rayon::join(first, second) } else { (first(), second()) }
    }

    /// Does work that holds meetings, and returns its first error. Meetings need a fixed order, so only a lone
    /// process takes several items `at_once`.
    pub(crate) fn in_order<T: Send, U: Send>(
        &self,
        items: impl IntoIterator<Item = T>,
        at_once: usize,
        work: impl Fn(T) -> Result<U> + Sync,
    ) -> Result<Vec<U>> {
        let mut items = items.into_iter().peekable();
        let mut done = Vec::new();
        while items.peek().is_some() {
            let batch = Vec::from_iter(items.by_ref().take(if self.is_alone() { at_once.max(1) } else { 1 }));
            for result in batch.into_par_iter().map(&work).collect::<Vec<_>>() {
                done.push(result?);
            }
        }
        Ok(done)
    }
}
