//! Dense algebra on the host, beyond what faer has.

pub mod aliasing;
pub mod bits;
pub mod components;
pub mod cone;
pub mod products;
pub mod simd;
pub mod triangles;
