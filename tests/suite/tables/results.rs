//! Results written as CSV.

use std::fs;

use fitgraph::table::{Ids, write_csv};

use super::read;

#[test]
fn users_text_stays_text() {
    let text = "@id,mu,x\n007,a,1\n=1+1,@b,1\n-12,\"say \"\"hi\"\", -x\",1\n,-c;=d,1\n";
    let table = read(&[text], &["x"], |options| options.id = vec!["@id".into(), "mu".into()]).unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    let columns = [("mu", &[0.1, f64::NAN, -2.0, 1e-300][..]), ("+s(a,b)", &[0.0; 4])];
    write_csv(file.path(), &table.into_ids(), &[0, 1, 2, 3], &columns).unwrap();
    let want = [
        "'@id,mu_id,row,mu,\"'+s(a,b)\"",
        "007,a,1,0.1,0.0",
        "'=1+1,'@b,2,NA,0.0",
        "-12,\"say \"\"hi\"\", -x\",3,-2.0,0.0",
        "NA,\"'-c;=d\",4,1e-300,0.0",
    ];
    assert_eq!(fs::read_to_string(file.path()).unwrap().lines().collect::<Vec<_>>(), want);
}

#[test]
fn a_file_is_replaced_whole_or_left_alone() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("out.csv");
    fs::write(&path, "old").unwrap();
    assert!(write_csv(&path, &Ids::default(), &[0, 1], &[("eta", &[1.0])]).is_err());
    assert_eq!(fs::read_to_string(&path).unwrap(), "old");

    let (rows, eta): (Vec<_>, Vec<_>) = (0..50_000).map(|i| (2 * i, (i as f64).sqrt())).unzip();
    write_csv(&path, &Ids::default(), &rows, &[("eta", &eta)]).unwrap();
    let table = read(&[fs::read(&path).unwrap()], &["row", "eta"], |_| {}).unwrap();
    assert!(table.numbers("row").unwrap().iter().map(|&row| row as usize - 1).eq(rows));
    assert!(table.numbers("eta").unwrap() == eta);
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
}
