//! Reads a model's arrays from a folder of NumPy files.

use std::{fs, path::Path};

use ndarray::{Array, Array1, ArrayD, Dimension};
use ndarray_npy::{ReadNpyError, ReadableElement, read_npy};

use super::Matrices;
use crate::{Error, Result};

impl Matrices {
    /// Reads `X.npy`, `y.npy`, and any of `weights.npy`, `offset.npy` and `S0.npy`, `S1.npy`, ….
    pub fn read(folder: &Path) -> Result<Self> {
        let entries = fs::read_dir(folder).and_then(|entries| entries.collect::<Result<Vec<_>, _>>());
        let entries = entries.map_err(|error| refused(folder, error.to_string()))?;
        let names: Vec<_> = entries.iter().filter_map(|entry| entry.file_name().into_string().ok()).collect();
        let optional =
            |name: &str| names.iter().any(|known| known == name).then(|| vector(&folder.join(name)));

        let mut matrices = Self::new(shaped(&folder.join("X.npy"), floats)?, vector(&folder.join("y.npy"))?);
        matrices.weights = optional("weights.npy").transpose()?;
        matrices.offset = optional("offset.npy").transpose()?;
        let numbers =
            names.iter().filter_map(|name| name.strip_prefix('S')?.strip_suffix(".npy")?.parse::<u32>().ok());
        for j in numbers.max().map(|last| 0..=last).into_iter().flatten() {
            let path = folder.join(format!("S{j}.npy"));
            if !path.exists() {
                return Err(refused(
                    &path,
                    "is missing, and penalties must be numbered from 0 with no gaps".into(),
                ));
            }
            let penalty = |path: &Path| {
                read_npy(path).map_err(|error| refused(path, format!("must be float64: {error}")))
            };
            matrices.penalties.push(shaped(&path, penalty)?);
        }
        Ok(matrices)
    }
}

fn refused(path: &Path, problem: String) -> Error {
    Error::File { path: path.into(), problem }
}

/// A column may be saved as n × 1.
fn vector(path: &Path) -> Result<Array1<f64>> {
    let squeezed = |array: ArrayD<f64>| {
        if array.shape().get(1) == Some(&1) { array.remove_axis(ndarray::Axis(1)) } else { array }
    };
    shaped(path, |path| floats(path).map(squeezed))
}

fn shaped<D: Dimension>(path: &Path, read: impl Fn(&Path) -> Result<ArrayD<f64>>) -> Result<Array<f64, D>> {
    let array = read(path)?;
    let problem = format!("has shape {:?}, but must be {}-dimensional", array.shape(), D::NDIM.unwrap_or(0));
    array.into_dimensionality().map_err(|_| refused(path, problem))
}

/// Reads any of NumPy's usual real types.
fn floats(path: &Path) -> Result<ArrayD<f64>> {
    type Read = Result<ArrayD<f64>, ReadNpyError>;
    fn widened<T: ReadableElement + Copy + Into<f64>>(path: &Path) -> Read {
        read_npy::<_, ArrayD<T>>(path).map(|array| array.mapv(T::into))
    }
    let readers: [fn(&Path) -> Read; 8] = [
        |path| read_npy(path),
        |path| read_npy::<_, ArrayD<i64>>(path).map(|array| array.mapv(|value| value as f64)),
        widened::<f32>,
        widened::<i32>,
        widened::<i16>,
        widened::<i8>,
        widened::<u8>,
        widened::<bool>,
    ];
    let mut tries = readers.iter().map(|read| read(path));
    match tries.find(|read| !matches!(read, Err(ReadNpyError::WrongDescriptor(_)))) {
        Some(read) => read.map_err(|error| refused(path, error.to_string())),
        None => Err(refused(path, "must hold float64, float32, signed integers, uint8 or booleans".into())),
    }
}
