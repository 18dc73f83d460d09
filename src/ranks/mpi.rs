//! MPI as a [`Transport`].

use mpi::{
    Count, Threading,
    datatype::PartitionMut,
    environment::{self, Universe},
    topology::SimpleCommunicator,
    traits::{Communicator, CommunicatorCollectives},
};

use super::{Ranks, Transport};
use crate::{Error, Result};

/// The most bytes that a rank sends in one call. MPI counts those of all ranks together in 31 bits.
const MAX_BYTES_PER_CALL: usize = 1 << 18;

/// The processes that `mpirun` or `srun` started. It must outlive all use of its [`ranks`](Self::ranks).
pub struct Mpi {
    /// Finalises MPI when it is dropped. There is none if the program had started MPI itself.
    _universe: Option<Universe>,
}

/// `MPI_COMM_WORLD`.
struct World;

impl Mpi {
    /// Initialises MPI, unless the program has. It must allow calls from any thread, one at a time.
    pub fn start() -> Result<Self> {
        if environment::is_finalized() {
            return Err(Error::input("MPI", "has been finalised, and cannot start again"));
        }
        let universe = mpi::initialize_with_threading(Threading::Serialized).map(|(universe, _)| universe);
        if environment::threading_support() < Threading::Serialized {
            return Err(Error::input("MPI", "must support MPI_THREAD_SERIALIZED, and this one does not"));
        }
        Ok(Self { _universe: universe })
    }

    /// The name of this process's machine.
    pub fn host(&self) -> String {
        environment::processor_name().unwrap_or_default()
    }

    /// All the processes, with no meetings held yet. Only one such [`Ranks`] may be in use at a time.
    pub fn ranks(&self) -> Ranks {
        Ranks::new(World)
    }
}

impl Transport for World {
    fn place(&self) -> (usize, usize) {
        let world = SimpleCommunicator::world();
        (world.rank() as usize, world.size() as usize)
    }

    fn all_gather(&mut self, message: &[u8]) -> Vec<Vec<u8>> {
        let world = SimpleCommunicator::world();
        let (_, count) = self.place();
        let mut lengths = vec![0usize; count];
        let piece = MAX_BYTES_PER_CALL.min(Count::MAX as usize / count);
        world.all_gather_into(&message.len(), &mut lengths[..]);
        let mut messages = Vec::from_iter(lengths.iter().copied().map(Vec::with_capacity));
        let mut buffer = Vec::new();
        for first in (0..lengths.iter().copied().fold(0, usize::max)).step_by(piece) {
            let part = |length: usize| first.min(length)..(first + piece).min(length);
            let counts = Vec::from_iter(lengths.iter().map(|&length| part(length).len() as Count));
            let starts = counts.iter().scan(0, |end, count| Some(std::mem::replace(end, *end + count)));
            let starts = Vec::from_iter(starts);
            buffer.resize(counts.iter().sum::<Count>() as usize, 0u8);
            let mut parts = PartitionMut::new(&mut buffer[..], &counts[..], &starts[..]);
            world.all_gather_varcount_into(&message[part(message.len())], &mut parts);
            for ((received, start), count) in messages.iter_mut().zip(starts).zip(counts) {
                received.extend_from_slice(&buffer[start as usize..][..count as usize]);
            }
        }
        messages
    }
}
