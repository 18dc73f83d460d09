//! Decides how a mask applies to an op whose ports take any shape.

use super::{
    Access, Dim, Signature,
    flat::Masking,
    flatten::Flattener,
    scope::Place,
    step::{Step, split},
};
use crate::{DType, Result};

impl Flattener<'_> {
    /// Binds `active` for a node whose signature [masks](Signature::masks) a port, unless the mask does not apply to it.
    pub fn mask_port(
        &self,
        signature: &Signature,
        ports: &mut Vec<(&'static str, Access, usize)>,
        step: &Step,
        place: Place,
    ) -> Result<Option<Masking>> {
        let Some(masked) = signature.masked else { return Ok(None) };
        let bound = |wanted: &str| ports.iter().position(|port| port.0 == wanted);
        let named = bound("active").map(|position| ports[position].2);
        let (Some(mask), Some(position)) = (named.or(place.mask), bound(masked)) else { return Ok(None) };
        let id = ports[position].2;
        let makes_a_flag = self.flat.buffers[id].dtype == DType::U8
            && ports.iter().any(|port| port.1 == Access::Read && port.2 == mask);
        if named.is_none() && makes_a_flag {
            return Ok(None);
        }

        let mut written = step.writes.iter().chain(&step.updates).map(|binding| split(binding));
        let name = written.find(|binding| binding.0 == masked).map_or("", |binding| binding.1);
        let flags = &self.flat.buffers[mask];
        if flags.dtype != DType::U8 || flags.dims.len() > 1 {
            return Err(
                place.error(format!("buffer `{}` is a mask, so it must be u8 or u8[fits]", flags.name))
            );
        }
        let dims = self.dims(name, id, place);
        let buffer_dims = &self.flat.buffers[id].dims;
        let inner_dims = match (signature.dims_after_fits(masked), flags.dims.first()) {
            (Some(inner), fits) => {
                // A buffer or a mask that leaves out the fits is for one fit.
                let found = buffer_dims.iter().rev().nth(inner).unwrap_or(&Dim::Fixed(1));
                if found != fits.unwrap_or(&Dim::Fixed(1)) {
                    return Err(
                        place.error(format!("buffer `{name}` has other fits than the mask `{}`", flags.name))
                    );
                }
                Some(inner)
            }
            (None, None) => Some(buffer_dims.len()),
            // A number may be another dimension's size by chance, so only the usual place of the fits counts.
            (None, Some(fits @ Dim::Fixed(_))) => (dims.first() == Some(fits)).then(|| dims.len() - 1),
            (None, Some(fits)) => dims.iter().position(|dim| dim == fits).map(|axis| dims.len() - 1 - axis),
        };
        let Some(inner_dims) = inner_dims else {
            let refused = format!("buffer `{name}` has no value for each fit of the mask `{}`", flags.name);
            return if named.is_some() { Err(place.error(refused)) } else { Ok(None) };
        };
        if id == mask {
            ports[position].1 = Access::Update;
            return Ok(Some(Masking { flags: masked, masked, inner_dims }));
        }
        ports.extend(named.is_none().then_some(("active", Access::Read, mask)));
        Ok(Some(Masking { flags: "active", masked, inner_dims }))
    }
}
