//! Several ranks against one process. Here threads stand for ranks, and in `launched` processes do.

#[cfg(feature = "files")]
mod files;
mod fits;
#[cfg(feature = "cli")]
mod launched;

use std::{
    sync::mpsc::{Receiver, Sender, channel},
    thread,
};

use fitgraph::{
    Result,
    ranks::{Ranks, Transport},
};

use crate::support::worded;

/// A channel to each rank, and one from each. A rank that leaves without a word makes the others panic.
struct Threads {
    rank: usize,
    to: Vec<Sender<Vec<u8>>>,
    from: Vec<Receiver<Vec<u8>>>,
}

impl Transport for Threads {
    fn place(&self) -> (usize, usize) {
        (self.rank, self.to.len())
    }

    fn all_gather(&mut self, message: &[u8]) -> Vec<Vec<u8>> {
        self.to.iter().for_each(|other| other.send(message.into()).unwrap());
        self.from.iter().map(|other| other.recv().unwrap()).collect()
    }
}

/// What each of `count` ranks makes of some work.
fn on_ranks<T: Send>(count: usize, work: impl Fn(&Ranks) -> Result<T> + Sync) -> Vec<Result<T, String>> {
    let mut all = Vec::from_iter((0..count).map(|rank| Threads { rank, to: vec![], from: vec![] }));
    for (from, to) in (0..count).flat_map(|from| (0..count).map(move |to| (from, to))) {
        let (sender, receiver) = channel();
        all[from].to.push(sender);
        all[to].from.push(receiver);
    }
    let run = |own: Threads| {
        // A rank waits on a thread of its pool, so ranks cannot share one.
        let (ranks, pool) =
            (Ranks::new(own), rayon::ThreadPoolBuilder::new().num_threads(2).build().unwrap());
        pool.install(|| ranks.finish(work(&ranks))).map_err(worded)
    };
    thread::scope(|scope| {
        let threads = Vec::from_iter(all.into_iter().map(|own| scope.spawn(|| run(own))));
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

#[test]
fn ranks_that_come_for_different_things_are_told_so() {
    for result in on_ranks(3, |ranks| ranks.gather(if ranks.rank() == 2 { "pears" } else { "apples" }, 1)) {
        assert_eq!(result.unwrap_err(), "rank 2 failed: it reached pears, and rank 0 apples");
    }
}
