//! What a buffer holds, on the host: a typed array in C order, or a design.

#[cfg(feature = "files")]
pub(crate) mod npy;
pub(crate) mod window;

use std::{fmt, sync::Arc};

use bytemuck::Pod;
use ndarray::{ArcArray, Array, ArrayView, ArrayViewD, Dimension, IxDyn};
use smallvec::SmallVec;

use crate::{
    Status,
    design::{Design, Structure},
    util::parallel,
};

/// The type of a buffer's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DType {
    /// `f64`.
    F64,
    /// `i64`.
    I64,
    /// `i32`, for the columns of a sparse matrix.
    I32,
    /// `u8`, which is also the type of flags and masks.
    U8,
    /// [`Status`].
    Status,
    /// A [`Design`], which is always an input and has two dimensions.
    Design,
}

impl DType {
    pub(crate) const ALL: [Self; 6] = [Self::F64, Self::I64, Self::I32, Self::U8, Self::Status, Self::Design];

    fn size(self) -> usize {
        match self {
            Self::F64 | Self::I64 | Self::Design => 8,
            Self::I32 => 4,
            Self::U8 => 1,
            Self::Status => size_of::<Status>(),
        }
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::F64 => "f64",
            Self::I64 => "i64",
            Self::I32 => "i32",
            Self::U8 => "u8",
            Self::Status => "status",
            Self::Design => "design",
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A Rust type that a buffer can hold: `f64`, `i64`, `i32`, `u8` or [`Status`].
pub trait Element: Pod + Send + Sync + sealed::Stored {}

mod sealed {
    use super::*;

    #[derive(Clone, Debug)]
    pub enum Data {
        F64(ArcArray<f64, IxDyn>),
        I64(ArcArray<i64, IxDyn>),
        I32(ArcArray<i32, IxDyn>),
        U8(ArcArray<u8, IxDyn>),
        Status(ArcArray<Status, IxDyn>),
        Design(Arc<Design>),
    }

    pub trait Stored: Sized {
        const DTYPE: DType;
        fn wrap(array: ArcArray<Self, IxDyn>) -> Data;
        fn unwrap(data: &Data) -> Option<&ArcArray<Self, IxDyn>>;
    }
}
use sealed::Data;

macro_rules! elements {
    ($($element:ty => $variant:ident),*) => {$(
        impl Element for $element {}
        impl sealed::Stored for $element {
            const DTYPE: DType = DType::$variant;
            fn wrap(array: ArcArray<Self, IxDyn>) -> Data {
                Data::$variant(array)
            }
            fn unwrap(data: &Data) -> Option<&ArcArray<Self, IxDyn>> {
                if let Data::$variant(array) = data { Some(array) } else { None }
            }
        }
    )*};
}
elements!(f64 => F64, i64 => I64, i32 => I32, u8 => U8, Status => Status);

/// A host value, made with `From` from an ndarray array or view, an `f64` or a [`Design`].
///
/// Clones share their data. An owned array in C order is taken without a copy.
#[derive(Clone, Debug)]
pub struct Value(Data);

impl Value {
    /// The array, if its elements are `T`.
    pub fn view<T: Element>(&self) -> Option<ArrayViewD<'_, T>> {
        T::unwrap(&self.0).map(|array| array.view())
    }

    pub(crate) fn design(&self) -> Option<&Design> {
        if let Data::Design(design) = &self.0 { Some(design) } else { None }
    }

    /// A matrix as a design, with no copy.
    pub(crate) fn to_design(&self) -> Option<Design> {
        let Data::F64(array) = &self.0 else { return None };
        array.clone().into_dimensionality().ok().map(Design::sharing)
    }

    /// An array's elements, or a design's dense columns.
    pub(crate) fn bytes(&self) -> &[u8] {
        fn of<T: Pod>(array: &ArcArray<T, IxDyn>) -> &[u8] {
            bytemuck::cast_slice(array.as_slice().expect("values are kept in C order"))
        }
        match &self.0 {
            Data::F64(array) => of(array),
            Data::I64(array) => of(array),
            Data::I32(array) => of(array),
            Data::U8(array) => of(array),
            Data::Status(array) => of(array),
            Data::Design(design) => bytemuck::cast_slice(design.dense()),
        }
    }

    /// An array's elements, which are first copied if a clone shares them.
    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        fn of<T: Pod>(array: &mut ArcArray<T, IxDyn>) -> &mut [u8] {
            bytemuck::cast_slice_mut(array.as_slice_mut().expect("values are kept in C order"))
        }
        match &mut self.0 {
            Data::F64(array) => of(array),
            Data::I64(array) => of(array),
            Data::I32(array) => of(array),
            Data::U8(array) => of(array),
            Data::Status(array) => of(array),
            Data::Design(_) => &mut [],
        }
    }

    /// A value with every bit set, which for a float is a NaN.
    pub(crate) fn poisoned(layout: &Layout) -> Self {
        fn of<T: Element>(shape: &[usize]) -> Value {
            Array::from_elem(shape, bytemuck::pod_read_unaligned::<T>(&vec![0xFF; size_of::<T>()])).into()
        }
        match layout.dtype {
            DType::F64 | DType::Design => of::<f64>(&layout.shape),
            DType::I64 => of::<i64>(&layout.shape),
            DType::I32 => of::<i32>(&layout.shape),
            DType::U8 => of::<u8>(&layout.shape),
            DType::Status => of::<Status>(&layout.shape),
        }
    }

    pub(crate) fn from_bytes(layout: &Layout, bytes: &[u8]) -> Self {
        fn of<T: Element>(shape: &[usize], bytes: &[u8]) -> Value {
            let elements = match bytemuck::try_cast_slice::<u8, T>(bytes) {
                // Outside an engine's pool, rayon would start one of its own.
                Ok(elements) if rayon::current_thread_index().is_some() => {
                    parallel::map(elements, |&element| element)
                }
                Ok(elements) => elements.to_vec(),
                Err(_) => bytemuck::pod_collect_to_vec(bytes),
            };
            Array::from_shape_vec(shape, elements).expect("the bytes fill the layout").into()
        }
        match layout.dtype {
            DType::F64 => of::<f64>(&layout.shape, bytes),
            DType::I64 => of::<i64>(&layout.shape, bytes),
            DType::I32 => of::<i32>(&layout.shape, bytes),
            DType::U8 => of::<u8>(&layout.shape, bytes),
            DType::Status => of::<Status>(&layout.shape, bytes),
            DType::Design => unreachable!("validation keeps designs among the inputs"),
        }
    }

    /// Whether the two are arrays over the very same elements.
    pub(crate) fn is(&self, other: &Self) -> bool {
        self.design().is_none() && other.design().is_none() && std::ptr::eq(self.bytes(), other.bytes())
    }

    pub(crate) fn layout(&self) -> Layout {
        match &self.0 {
            Data::F64(array) => Layout::array(DType::F64, array.shape()),
            Data::I64(array) => Layout::array(DType::I64, array.shape()),
            Data::I32(array) => Layout::array(DType::I32, array.shape()),
            Data::U8(array) => Layout::array(DType::U8, array.shape()),
            Data::Status(array) => Layout::array(DType::Status, array.shape()),
            Data::Design(design) => Layout {
                structure: Some(Arc::new(design.structure())),
                ..Layout::array(DType::Design, &[design.rows(), design.columns()])
            },
        }
    }
}

impl<T: Element, D: Dimension> From<Array<T, D>> for Value {
    fn from(array: Array<T, D>) -> Self {
        let array = if array.is_standard_layout() { array } else { array.as_standard_layout().into_owned() };
        Self(T::wrap(array.into_dyn().into_shared()))
    }
}

impl<T: Element, D: Dimension> From<ArrayView<'_, T, D>> for Value {
    fn from(view: ArrayView<'_, T, D>) -> Self {
        view.as_standard_layout().into_owned().into()
    }
}

impl From<f64> for Value {
    fn from(scalar: f64) -> Self {
        ndarray::arr0(scalar).into()
    }
}

impl From<Arc<Design>> for Value {
    fn from(design: Arc<Design>) -> Self {
        Self(Data::Design(design))
    }
}

impl From<Design> for Value {
    fn from(design: Design) -> Self {
        Arc::new(design).into()
    }
}

/// All that planning needs to know of a value.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Layout {
    pub dtype: DType,
    pub shape: SmallVec<[usize; 4]>,
    pub structure: Option<Arc<Structure>>,
}

impl Layout {
    pub fn array(dtype: DType, shape: &[usize]) -> Self {
        Self { dtype, shape: SmallVec::from_slice(shape), structure: None }
    }

    pub fn dense_design(rows: usize, columns: usize) -> Self {
        Self {
            structure: Some(Arc::new(Structure::dense(rows, columns))),
            ..Self::array(DType::Design, &[rows, columns])
        }
    }

    /// This layout with another size along one axis, which for a design must be the rows.
    pub fn resized(&self, axis: usize, size: usize) -> Self {
        let structure = self.structure.as_deref().map(|old| Arc::new(old.clone().with_rows(size)));
        let mut layout = Self { structure, ..self.clone() };
        layout.shape[axis] = size;
        layout
    }

    /// Saturates, so that an absurd shape fails as an allocation and does not wrap round.
    pub fn bytes(&self) -> usize {
        match &self.structure {
            Some(structure) => structure.bytes(),
            None => self.shape.iter().fold(self.dtype.size(), |bytes, &dim| bytes.saturating_mul(dim)),
        }
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.shape)
    }
}
