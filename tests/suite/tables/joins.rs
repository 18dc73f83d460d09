//! Files joined on an ID.

use fitgraph::table::Options;

use super::{assert_says, model, read, values};

use crate::support::warnings;

const PHENOTYPES: &str = "#FID IID y\nf 1 1.5\nf 2 2.5\ng 3 0.5\ng NA 4\nh 5 3\n";

fn on(id: &str) -> impl FnOnce(&mut Options) {
    move |options| options.id = id.split(',').map(Into::into).collect()
}

#[test]
fn joined_rows_follow_the_main_file() {
    let files =
        [PHENOTYPES, "Ages\neid,age\n5,inf\n9,90\n1,10\nNA,0\n2,20\n", "site;iid\ne;5\nb;2\nc;3\na;1\n"];
    let table = read(&files, &["y", "site", "age"], on("IID=eid")).unwrap();
    assert_eq!([values(&table, "age"), values(&table, "site")], ["10 20 NA NA inf", "'a' 'b' 'c' NA 'e'"]);
    assert_eq!(
        (0..5).map(|row| table.is_unmatched(row)).collect::<Vec<_>>(),
        [false, false, true, false, false]
    );
    assert_says(&warnings(&table), "b has no partner for 1 of the 5 rows of …a, such as `3`");
    assert_says(&model(&table, "y ~ age", "gaussian").unwrap_err(), "`age` is inf in line 3 of …/b, but");
    // As in an inner join, a file drops the rows that it lacks even if none of its columns is used.
    assert_eq!(model(&table, "y ~ 1", "gaussian").unwrap().rows(), [0, 1, 4]);
}

#[test]
fn an_id_may_be_a_pair_of_columns() {
    let files = ["#FID IID y\na 11 1\na1 1 2\nb 1 3\n", "IID,FID,x\n1,b,30\n11,a,10\n1,a1,20\n"];
    assert_eq!(values(&read(&files, &["x"], on("FID,IID")).unwrap(), "x"), "10 20 30");
    assert_says(
        &read(&files, &["x"], on("IID")).unwrap_err(),
        "a: line 3 and line 4 both have the ID `1`…FID,IID",
    );
}

#[test]
fn ids_that_only_look_alike_are_pointed_out_and_matched_on_request() {
    let files = [
        "id\n007\n100000\n12\nab\n8\n9007199254740993\n",
        "id,x\n7,1\n1e+05,2\n12.0,3\nAB,4\n8,5\n9007199254740992,6\n",
    ];
    let table = read(&files, &["x"], on("id")).unwrap();
    assert_eq!(values(&table, "x"), "NA NA NA NA 5 NA");
    assert_says(&warnings(&table), "5 of the 6 rows…--loose-ids would match 4 more, by taking `007` for `7`");
    let loosely = |options: &mut Options| (options.id, options.loose_ids) = (vec!["id".into()], true);
    assert_eq!(values(&read(&files, &["x"], loosely).unwrap(), "x"), "1 2 3 4 5 NA");
}

#[test]
fn repeated_measures_are_joined_if_the_model_or_the_user_expects_them() {
    let files = ["id,y\n1,1\n2,2\n1,3\n", "id,x\n2,20\n1,10\n"];
    assert_says(&read(&files, &["x"], on("id")).unwrap_err(), "line 2 and line 4…--repeated-ids");
    let table = read(&files, &["x", "id"], on("id")).unwrap();
    assert_eq!([values(&table, "x"), values(&table, "id")], ["10 20 10", "1 2 1"]);
    let repeated = |options: &mut Options| (options.id, options.repeated_ids) = (vec!["id".into()], true);
    assert_eq!(values(&read(&files, &["x"], repeated).unwrap(), "x"), "10 20 10");
}

#[test]
fn a_word_in_a_row_without_a_partner_does_not_make_a_factor() {
    let table = read(&[PHENOTYPES, "IID,x\n1,0\n2,1\n4,?\n3,2\n5,1\n"], &["x"], on("IID")).unwrap();
    assert_eq!(values(&table, "x"), "0 1 2 NA 1");
    assert_says(&warnings(&table), "`x` is read as numbers, since `?` in line 4");
}

#[test]
fn a_join_that_cannot_be_right_is_refused_with_the_cause() {
    for (other, want) in [
        ("IID,x\n1,1\n2,2\n1,3\n", "b: line 2 and line 4 both have the ID `1`"),
        ("IID,x\np1,1\np2,2\n", "b: has no ID in common with …(`p1`, `p2` against `1`, `2`, `3`)"),
        ("IID,x\n01,1\n02,2\n", "no ID in common…--loose-ids would match 2 more"),
        ("IID,x,y\n1,1,1\n", "`y` is in both …a and …b"),
        ("person,x\n1,1\n", "b: has no ID column `IID` (line 1 has: person, x)…--id eid=IID"),
        ("IID,z\n1,1\n", "a: has no column `x`…nor has …b (line 1 has: IID, z)"),
    ] {
        assert_says(&read(&[PHENOTYPES, other], &["y", "x"], on("IID")).unwrap_err(), want);
    }
    assert_says(&read(&[PHENOTYPES; 2], &["y"], |_| {}).unwrap_err(), "needs --id");
}

#[test]
fn a_joined_file_whose_fields_are_padded_with_nuls_is_text() {
    let table = read(&["id,y\n1,5\n2,6\n", "id,site\n2,b\0\0\n1,a\0\n"], &["y", "site"], on("id")).unwrap();
    assert_eq!(values(&table, "site"), "'a' 'b'");
}
