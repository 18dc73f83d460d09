//! What an op is handed: its shapes when planning, and its buffers when it runs on the CPU.
//!
//! Asking for a port or a dimension that the signature lacks, or for the wrong type of element, is a bug in the op.
//! It panics, and the engine returns that as an error that names the op.

use std::{mem, ops::Deref, sync::Arc};

use bytemuck::{cast_slice, cast_slice_mut};
use compact_str::CompactString;

use super::Signature;
use crate::{
    DType, Element,
    design::{Design, Structure},
    value::Layout,
};

/// The sizes at one node.
#[derive(Clone, Debug)]
pub struct Shapes {
    pub(crate) symbols: Vec<(CompactString, usize)>,
    /// The ports that have a buffer.
    pub(crate) ports: Vec<(&'static str, Layout)>,
    pub(crate) signature: Arc<Signature>,
    pub(crate) mask: Option<Mask>,
}

/// How the mask applies to a port that a signature [masks](Signature::masks). Element `i` of that port belongs to fit
/// `i / stride % fits`.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Mask {
    /// The port with a flag for each fit: `active`, or the masked port itself if the node writes its own mask.
    pub flags: &'static str,
    /// The number of flags.
    pub fits: usize,
    /// The elements from one fit to the next.
    pub stride: usize,
}

impl Shapes {
    /// The sizes of symbols in the op's signature.
    pub fn dims<const N: usize>(&self, symbols: [&str; N]) -> [usize; N] {
        symbols.map(|symbol| {
            let known = self.symbols.iter().find(|(name, _)| name == symbol);
            known.unwrap_or_else(|| panic!("no bound port has a dimension `{symbol}`")).1
        })
    }

    /// Whether an optional port has a buffer.
    pub fn has(&self, port: &str) -> bool {
        self.ports.iter().any(|(name, _)| *name == port)
    }

    /// For a signature that [masks](Signature::masks) a port, the mask, if one applies.
    pub fn mask(&self) -> Option<Mask> {
        self.mask
    }

    /// The type of a port's elements.
    pub fn dtype(&self, port: &str) -> DType {
        self.layout(port).dtype
    }

    /// The size of a port's buffer.
    pub fn bytes(&self, port: &str) -> usize {
        self.layout(port).bytes()
    }

    /// The number of elements in a port's buffer.
    pub fn elements(&self, port: &str) -> usize {
        self.layout(port).shape.iter().fold(1, |count, &size| size.saturating_mul(count))
    }

    /// The blocks of the design at a port.
    pub fn structure(&self, port: &str) -> &Structure {
        self.layout(port).structure.as_ref().unwrap_or_else(|| panic!("port `{port}` holds no design"))
    }

    pub(super) fn total_bytes(&self) -> usize {
        self.ports.iter().fold(0, |sum, (_, layout)| sum.saturating_add(layout.bytes()))
    }

    fn require_type<T: Element>(&self, port: &str) {
        let found = self.dtype(port);
        let wanted = T::DTYPE;
        assert!(
            found == wanted || wanted == DType::U8,
            "port `{port}` holds {found}, and was asked for as {wanted}"
        );
    }

    fn layout(&self, port: &str) -> &Layout {
        let known = self.ports.iter().find(|(name, _)| *name == port);
        &known.unwrap_or_else(|| panic!("port `{port}` has no buffer")).1
    }
}

pub(crate) enum Slot<'a> {
    Read(&'a [u8]),
    Write(&'a mut [u8]),
    Design(&'a Design),
}

/// The buffers of one node on the CPU, each flat and in C order. It derefs to the node's [`Shapes`].
///
/// A port is viewed as the type of its elements, or as bytes with `u8`. Any other type fails the run, as does a port
/// that the signature lacks.
pub struct CpuCall<'a> {
    pub(crate) shapes: &'a Shapes,
    pub(crate) slots: Vec<(&'static str, Slot<'a>)>,
    pub(crate) workspace: &'a mut [f64],
}

impl<'a> CpuCall<'a> {
    /// A port that is only read.
    pub fn read<T: Element>(&self, port: &str) -> &'a [T] {
        self.optional(port).unwrap_or_else(|| panic!("port `{port}` has no buffer to read"))
    }

    /// An optional port that is only read.
    pub fn optional<T: Element>(&self, port: &str) -> Option<&'a [T]> {
        if !self.has(port) {
            assert!(self.signature.has_port(port), "there is no port `{port}`");
            return None;
        }
        match self.slots.iter().find(|slot| slot.0 == port) {
            Some(&(_, Slot::Read(bytes))) => {
                self.require_type::<T>(port);
                Some(cast_slice(bytes))
            }
            _ => panic!("port `{port}` is written or holds a design, so it cannot be read as a slice"),
        }
    }

    /// Takes a port that is written or updated.
    pub fn write<T: Element>(&mut self, port: &str) -> &'a mut [T] {
        match self.slots.iter().position(|slot| slot.0 == port).map(|i| self.slots.swap_remove(i)) {
            Some((_, Slot::Write(bytes))) => {
                self.require_type::<T>(port);
                cast_slice_mut(bytes)
            }
            _ => panic!("port `{port}` has no buffer to write"),
        }
    }

    /// Reports the first element, if any, that breaks one of the op's [checks](super::Signature::checks).
    pub fn refuse(&mut self, verdict: &str, element: Option<usize>) {
        if let Some(element) = element {
            let Some((_, Slot::Write(bytes))) = self.slots.iter_mut().find(|slot| slot.0 == verdict) else {
                panic!("there is no verdict `{verdict}`");
            };
            let first = &mut cast_slice_mut::<u8, u64>(bytes)[0];
            *first = (*first).min(element as u64);
        }
    }

    /// The design at a port.
    pub fn design(&self, port: &str) -> &'a Design {
        match self.slots.iter().find(|slot| slot.0 == port) {
            Some(&(_, Slot::Design(design))) => design,
            _ => panic!("port `{port}` holds no design"),
        }
    }

    /// Takes the scratch that the op asked for. Its contents are arbitrary.
    pub fn workspace(&mut self) -> &'a mut [f64] {
        mem::take(&mut self.workspace)
    }

    /// Each index along `fits` that the port `active` does not mask.
    pub fn active_fits(&self) -> impl Iterator<Item = usize> + use<'a> {
        let [fits] = self.dims(["fits"]);
        let mask = self.has("active").then(|| self.read::<u8>("active"));
        (0..fits).filter(move |&fit| mask.is_none_or(|mask| mask[fit] != 0))
    }
}

impl Deref for CpuCall<'_> {
    type Target = Shapes;

    fn deref(&self) -> &Shapes {
        self.shapes
    }
}
