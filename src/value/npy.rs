//! Values as NumPy files.

use std::{
    fs::{self, File},
    io::{self, BufWriter, Read, Seek, SeekFrom},
    path::Path,
};

use ndarray::{Array, ArrayD, ArrayViewD, Dimension, IxDyn, ShapeBuilder};
use ndarray_npy::{ReadableElement, WritableElement, WriteNpyError, WriteNpyExt, npy::header::Header};

use crate::{
    DType, Error, Result, Status, Value,
    design::Design,
    ranks::Ranks,
    util::{
        atomic_file::write_atomically,
        limits::{MAX_DIMENSIONS, MAX_ELEMENTS, MAX_HEADER_BRACKETS, MAX_HEADER_BYTES, is_too_large},
    },
};

impl Value {
    /// Reads an array of any of NumPy's usual real types, if its values suit `dtype`. A matrix can be
    /// read as a dense design.
    pub fn read_npy(path: &Path, dtype: DType) -> Result<Self> {
        let file = Npy::open(path)?;
        let one_rank = Ranks::default();
        let max_exact = 2f64.powi(53) - 1.0;
        let integers = |low: f64, high: f64| {
            let array = file.floats(&one_rank)?;
            let stray =
                array.iter().copied().find(|value| value.fract() != 0.0 || !(low..=high).contains(value));
            stray.map_or(Ok(array), |value| Err(file.refuse(format!("has {value}, but must hold {dtype}"))))
        };
        Ok(match dtype {
            DType::F64 => file.floats(&one_rank)?.into(),
            DType::U8 => integers(0.0, 255.0)?.mapv(|value| value as u8).into(),
            DType::I32 => integers(i32::MIN.into(), i32::MAX.into())?.mapv(|value| value as i32).into(),
            // Read as they are where possible, since a float cannot hold them all.
            DType::I64 if file.holds::<i64>() => file.part::<i64>(&one_rank)?.into(),
            DType::I64 => integers(-max_exact, max_exact)?.mapv(|value| value as i64).into(),
            DType::Design => Design::new(file.shaped(file.floats(&one_rank)?)?).into(),
            DType::Status => return Err(file.refuse("cannot be read as a status")),
        })
    }

    /// Writes an array, whole or not at all. A status becomes its three [fields](Status::fields), along a last axis.
    pub fn write_npy(&self, path: &Path) -> Result<()> {
        let array = (self.view::<f64>().map(|array| write(path, array)))
            .or_else(|| self.view::<i64>().map(|array| write(path, array)))
            .or_else(|| self.view::<i32>().map(|array| write(path, array)))
            .or_else(|| self.view::<u8>().map(|array| write(path, array)))
            .or_else(|| self.view::<Status>().map(|array| write(path, fields(array).view())));
        array.unwrap_or_else(|| Err(Error::file(path, "cannot hold a design")))
    }
}

fn write<T: WritableElement>(path: &Path, array: ArrayViewD<T>) -> Result<()> {
    let written = write_atomically(path, |file| {
        array.write_npy(BufWriter::new(file)).map_err(|error| match error {
            WriteNpyError::Io(error) => error,
            other => io::Error::other(other),
        })
    });
    written.map_err(|error| Error::file(path, error))
}

fn fields(statuses: ArrayViewD<Status>) -> ArrayD<i64> {
    let fields = statuses.iter().flat_map(Status::fields).collect();
    ArrayD::from_shape_vec([statuses.shape(), &[3]].concat(), fields).expect("three for each status")
}

/// A file whose header has been read, and is within the limits.
pub(crate) struct Npy<'a> {
    path: &'a Path,
    file: File,
    header: Header,
    /// The bytes before the elements, and those that the elements take.
    start: u64,
    length: u64,
}

impl<'a> Npy<'a> {
    pub fn open(path: &'a Path) -> Result<Self> {
        let refused = |problem: String| Error::file(path, problem);
        let unreadable = |error: io::Error| Error::file(path, error);
        let metadata = fs::metadata(path).map_err(unreadable)?;
        if !metadata.is_file() {
            return Err(refused("must be a plain file".into()));
        }
        let file = File::open(path).map_err(unreadable)?;
        let mut head = Vec::new();
        (&file).take(12 + MAX_HEADER_BYTES as u64).read_to_end(&mut head).map_err(unreadable)?;
        let (header, start) = header(&head).map_err(refused)?;
        Ok(Self { path, file, header, start, length: metadata.len().saturating_sub(start) })
    }

    pub fn shape(&self) -> &[usize] {
        &self.header.shape
    }

    pub fn refuse(&self, problem: impl ToString) -> Error {
        Error::file(self.path, problem.to_string())
    }

    pub fn holds<T: ReadableElement>(&self) -> bool {
        T::read_to_end_exact_vec(&[][..], &self.header.type_descriptor, 0).is_ok()
    }

    /// This rank's part of the first axis, from any of NumPy's usual real types.
    pub fn floats(&self, ranks: &Ranks) -> Result<ArrayD<f64>> {
        let widest = self.holds::<f64>().then(|| self.part(ranks));
        let read = widest
            .or_else(|| self.widened(ranks, |value: i64| value as f64))
            .or_else(|| self.widened(ranks, |value: u64| value as f64))
            .or_else(|| self.widened::<f32>(ranks, f64::from))
            .or_else(|| self.widened::<i32>(ranks, f64::from))
            .or_else(|| self.widened::<u32>(ranks, f64::from))
            .or_else(|| self.widened::<i16>(ranks, f64::from))
            .or_else(|| self.widened::<u16>(ranks, f64::from))
            .or_else(|| self.widened::<i8>(ranks, f64::from))
            .or_else(|| self.widened::<u8>(ranks, f64::from))
            .or_else(|| self.widened::<bool>(ranks, f64::from));
        read.unwrap_or_else(|| Err(self.refuse("must hold float64, float32, integers or booleans")))
    }

    fn widened<T: ReadableElement + Copy>(
        &self,
        ranks: &Ranks,
        widen: impl Fn(T) -> f64,
    ) -> Option<Result<ArrayD<f64>>> {
        self.holds::<T>().then(|| Ok(self.part(ranks)?.mapv(widen)))
    }

    /// This rank's part of the first axis. The file must [hold](Self::holds) `T`.
    fn part<T: ReadableElement>(&self, ranks: &Ranks) -> Result<ArrayD<T>> {
        let Header { type_descriptor, layout, shape } = &self.header;
        let mut file = &self.file;
        // The reader allocates whatever it is asked for, before it finds the file's end.
        let (count, bytes) = (shape.iter().product(), |count: usize| (count * size_of::<T>()) as u64);
        if self.length != bytes(count) {
            let side = if self.length < bytes(count) { "short" } else { "long" };
            return Err(self.refuse(format!("is too {side} for its shape, {shape:?}")));
        }
        let mut read = |first: usize, count: usize| {
            file.seek(SeekFrom::Start(self.start + bytes(first))).map_err(|error| self.refuse(error))?;
            T::read_to_end_exact_vec(file.take(bytes(count)), type_descriptor, count)
                .map_err(|error| self.refuse(error))
        };
        let mut shape = shape.clone();
        let values = match shape.split_first_mut() {
            Some((rows, other_axes)) if !ranks.is_alone() => {
                let total_rows = *rows;
                let local = ranks.part_of(*rows);
                let across = other_axes.iter().product();
                *rows = local.len();
                // In Fortran order, each column has a run of the rank's rows.
                let (runs, width) = if layout.is_fortran() && count > 0 { (across, 1) } else { (1, across) };
                let mut values = read(local.start * width, local.len() * width)?;
                for run in 1..runs {
                    values.extend(read(run * total_rows + local.start, local.len())?);
                }
                values
            }
            _ => read(0, count)?,
        };
        Ok(ArrayD::from_shape_vec(IxDyn(&shape).set_f(layout.is_fortran()), values)
            .expect("the runs fill it"))
    }

    /// Gives one of its arrays the number of dimensions that it must have.
    pub fn shaped<D: Dimension>(&self, array: ArrayD<f64>) -> Result<Array<f64, D>> {
        let problem =
            || format!("has shape {:?}, but must be {}-dimensional", self.shape(), D::NDIM.unwrap_or(0));
        array.into_dimensionality().map_err(|_| self.refuse(problem()))
    }
}

/// The header at the start of a file, and its length. The parser allocates the length that it is told, and takes
/// a time that is exponential in the depth of brackets, so both are checked first.
fn header(head: &[u8]) -> Result<(Header, u64), String> {
    let (length, rest) = match head.strip_prefix(b"\x93NUMPY") {
        Some(&[1, _, a, b, ref rest @ ..]) => (u16::from_le_bytes([a, b]).into(), rest),
        Some(&[_, _, a, b, c, d, ref rest @ ..]) => (u32::from_le_bytes([a, b, c, d]) as usize, rest),
        _ => return Err("is not an array that numpy.save wrote".into()),
    };
    if length > MAX_HEADER_BYTES {
        return Err(format!("has a header of {length} bytes, and the limit is {MAX_HEADER_BYTES}"));
    }
    let text = rest.get(..length).ok_or("is cut short, within its header")?;
    if text.iter().filter(|byte| b"([{".contains(byte)).count() > MAX_HEADER_BRACKETS {
        return Err(format!(
            "has over {MAX_HEADER_BRACKETS} brackets in its header, so it is no plain array"
        ));
    }
    let header = Header::from_reader(&mut &*head).map_err(|error| error.to_string())?;
    if header.shape.len() > MAX_DIMENSIONS {
        return Err(format!("has {} dimensions, and the limit is {MAX_DIMENSIONS}", header.shape.len()));
    } else if is_too_large(&header.shape) {
        return Err(format!("has shape {:?}, and the limit is {MAX_ELEMENTS} elements", header.shape));
    }
    Ok((header, (head.len() - rest.len() + length) as u64))
}
