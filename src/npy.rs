//! Values as NumPy files.

use std::{
    fs::File,
    io::{BufReader, Read, Seek, SeekFrom},
    path::Path,
};

use ndarray::{ArrayD, Dimension, IxDyn, ShapeBuilder};
use ndarray_npy::{ReadNpyError, ReadableElement, npy::header::Header, read_npy, write_npy};

use crate::{DType, Error, Result, Status, Value, design::Design, ranks::Ranks};

impl Value {
    /// Reads an array of any of NumPy's usual real types, if its values suit `dtype`. A matrix can be
    /// read as a dense design.
    pub fn read_npy(path: &Path, dtype: DType) -> Result<Self> {
        let whole = |low: f64, high: f64| {
            let array = floats(path)?;
            let stray =
                array.iter().copied().find(|value| value.fract() != 0.0 || !(low..=high).contains(value));
            stray.map_or(Ok(array), |value| Err(refused(path, format!("has {value}, but must hold {dtype}"))))
        };
        Ok(match dtype {
            DType::F64 => floats(path)?.into(),
            DType::U8 => whole(0.0, 255.0)?.mapv(|value| value as u8).into(),
            DType::I32 => whole(i32::MIN.into(), i32::MAX.into())?.mapv(|value| value as i32).into(),
            // Read as they are where possible, since a float cannot hold them all.
            DType::I64 => match check_length(path).map(|()| read_npy::<_, ArrayD<i64>>(path))? {
                Ok(array) => array.into(),
                Err(_) => whole(-(2f64.powi(53)), 2f64.powi(53))?.mapv(|value| value as i64).into(),
            },
            DType::Design => Design::new(shaped(path, floats(path)?)?).into(),
            DType::Status => return Err(refused(path, "cannot be read as a status".into())),
        })
    }

    /// Writes an array. A status becomes three int64s along a last axis: its code (0 fine, 1 not positive
    /// definite, 2 not finite, 3 not converged, 4 singular), its block, and its pivot.
    pub fn write_npy(&self, path: &Path) -> Result<()> {
        let written = match (self.view::<f64>(), self.view::<i64>(), self.view::<u8>(), self.view::<Status>())
        {
            (Some(array), ..) => write_npy(path, &array),
            (_, Some(array), ..) => write_npy(path, &array),
            (_, _, Some(array), _) => write_npy(path, &array),
            (.., Some(array)) => {
                let fields = array.iter().flat_map(Status::fields).collect();
                let fields = ArrayD::from_shape_vec(IxDyn(&[array.shape(), &[3]].concat()), fields);
                write_npy(path, &fields.expect("three for each status"))
            }
            _ => write_npy(
                path,
                &self.view::<i32>().ok_or_else(|| refused(path, "cannot hold a design".into()))?,
            ),
        };
        written.map_err(|error| refused(path, error.to_string()))
    }
}

pub(crate) fn refused(path: &Path, problem: String) -> Error {
    Error::File { path: path.into(), problem }
}

/// The reader allocates whatever a header claims, so a damaged one could exhaust the memory.
pub(crate) fn check_length(path: &Path) -> Result<()> {
    let mut file = File::open(path).map_err(|error| refused(path, error.to_string()))?;
    let shape = Header::from_reader(&mut file).map_err(|error| refused(path, error.to_string()))?.shape;
    let elements = shape.iter().fold(1u64, |count, &size| count.saturating_mul(size as u64));
    if file.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.len() < elements) {
        return Err(refused(path, format!("is too short for its shape, {shape:?}")));
    }
    Ok(())
}

pub(crate) fn shaped<D: Dimension>(path: &Path, array: ArrayD<f64>) -> Result<ndarray::Array<f64, D>> {
    let problem = format!("has shape {:?}, but must be {}-dimensional", array.shape(), D::NDIM.unwrap_or(0));
    array.into_dimensionality().map_err(|_| refused(path, problem))
}

/// Reads any of NumPy's usual real types.
fn floats(path: &Path) -> Result<ArrayD<f64>> {
    part_of_floats(path, &Ranks::default())
}

/// This rank's part of an array's first axis.
fn part<T: ReadableElement>(path: &Path, ranks: &Ranks) -> Result<ArrayD<T>, ReadNpyError> {
    let mut file = BufReader::new(File::open(path)?);
    let Header { type_descriptor, layout, mut shape } = Header::from_reader(&mut file)?;
    if ranks.is_alone() || shape.is_empty() {
        return read_npy(path);
    }
    let (rows, across, start) = (shape[0], shape[1..].iter().product(), file.stream_position()?);
    let (own, mut values) = (ranks.part_of(rows), T::read_to_end_exact_vec(&[][..], &type_descriptor, 0)?);
    // In Fortran order, each column has a run of the rank's rows.
    let (runs, width) = if layout.is_fortran() { (across, 1) } else { (1, across) };
    for run in 0..runs {
        let bytes = |rows: usize| (rows * width * size_of::<T>()) as u64;
        file.seek(SeekFrom::Start(start + bytes(run * rows + own.start)))?;
        let more = T::read_to_end_exact_vec(
            (&mut file).take(bytes(own.len())),
            &type_descriptor,
            own.len() * width,
        )?;
        if run == 0 { values = more } else { values.extend(more) }
    }
    shape[0] = own.len();
    Ok(ArrayD::from_shape_vec(IxDyn(&shape).set_f(layout.is_fortran()), values).expect("the runs fill it"))
}

pub(crate) fn part_of_floats(path: &Path, ranks: &Ranks) -> Result<ArrayD<f64>> {
    check_length(path)?;
    type Read = Result<ArrayD<f64>, ReadNpyError>;
    fn widened<T: ReadableElement + Copy + Into<f64>>(path: &Path, ranks: &Ranks) -> Read {
        part::<T>(path, ranks).map(|array| array.mapv(T::into))
    }
    let readers: [fn(&Path, &Ranks) -> Read; 8] = [
        part,
        |path, ranks| part::<i64>(path, ranks).map(|array| array.mapv(|value| value as f64)),
        widened::<f32>,
        widened::<i32>,
        widened::<i16>,
        widened::<i8>,
        widened::<u8>,
        widened::<bool>,
    ];
    let mut tries = readers.iter().map(|read| read(path, ranks));
    match tries.find(|read| !matches!(read, Err(ReadNpyError::WrongDescriptor(_)))) {
        Some(read) => read.map_err(|error| refused(path, error.to_string())),
        None => Err(refused(path, "must hold float64, float32, signed integers, uint8 or booleans".into())),
    }
}
