//! A matrix in a message between ranks, for `#[serde(with)]`.

use faer::{Mat, MatRef};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

pub fn serialize<S: Serializer>(matrix: &Mat<f64>, serializer: S) -> Result<S::Ok, S::Error> {
    let values = Vec::from_iter((0..matrix.ncols()).flat_map(|j| matrix.col_as_slice(j)));
    (matrix.shape(), values).serialize(serializer)
}

pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Mat<f64>, D::Error> {
    let ((rows, columns), values) = <((usize, usize), Vec<f64>)>::deserialize(deserializer)?;
    if rows.checked_mul(columns) != Some(values.len()) {
        return Err(D::Error::custom("a matrix does not have its shape"));
    }
    Ok(MatRef::from_column_major_slice(&values, rows, columns).to_owned())
}
