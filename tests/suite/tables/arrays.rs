//! NumPy arrays, and folders of them.

use std::fs;

use fitgraph::{Value, model::Matrices};
use ndarray::{Array1, Array2, array};
use ndarray_npy::write_npy;

#[test]
fn arrays_may_have_any_real_type_and_order() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    write_npy(path("X.npy"), &array![[1f32, 2.0, 3.0], [4.0, 5.0, 6.0]].t()).unwrap();
    write_npy(path("y.npy"), &array![[true], [false], [true]]).unwrap();
    write_npy(path("weights.npy"), &array![1i64, 2, 3]).unwrap();
    let matrices = Matrices::read(folder.path()).unwrap();
    assert_eq!((matrices.x, matrices.y), (array![[1.0, 4.0], [2.0, 5.0], [3.0, 6.0]], array![1.0, 0.0, 1.0]));
    assert_eq!((matrices.weights, matrices.offset), (Some(array![1.0, 2.0, 3.0]), None::<Array1<f64>>));

    write_npy(path("S1.npy"), &Array2::<f64>::eye(2)).unwrap();
    assert!(Matrices::read(folder.path()).unwrap_err().to_string().contains("S0.npy: is missing"));
    write_npy(path("y.npy"), &Array1::<f64>::zeros(1000)).unwrap();
    fs::write(path("y.npy"), &fs::read(path("y.npy")).unwrap()[..200]).unwrap();
    assert!(Matrices::read(folder.path()).unwrap_err().to_string().contains("y.npy: is too short"));
    fs::write(path("y.npy"), "1,0,1").unwrap();
    assert!(Matrices::read(folder.path()).unwrap_err().to_string().contains("y.npy: "));
}

/// The second name shows that the old file is replaced, and never written over.
#[test]
fn an_array_is_written_whole() {
    let folder = tempfile::tempdir().unwrap();
    let [path, old] = ["a.npy", "old.npy"].map(|name| folder.path().join(name));
    Value::from(array![1.0, 2.0]).write_npy(&path).unwrap();
    fs::hard_link(&path, &old).unwrap();
    Value::from(array![3.0]).write_npy(&path).unwrap();
    let read = [path, old].map(|path| ndarray_npy::read_npy::<_, Array1<f64>>(path).unwrap());
    assert_eq!(read, [array![3.0], array![1.0, 2.0]]);
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2);
}
