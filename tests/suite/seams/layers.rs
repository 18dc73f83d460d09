//! The order of the modules, as docs/architecture.md lists them.

use std::{fs, path::Path};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// The text of each Rust file at or below a path, without its comments and its own tests.
fn sources(path: &Path) -> Vec<(String, String)> {
    if let Ok(entries) = fs::read_dir(path) {
        return entries.flat_map(|entry| sources(&entry.unwrap().path())).collect();
    }
    let text = fs::read_to_string(path).ok().filter(|_| path.extension() == Some("rs".as_ref()));
    let code = |text: String| {
        let lines = text.split("#[cfg(test)]\nmod ").next().unwrap().lines();
        (path.display().to_string(), lines.filter(|line| !line.trim().starts_with("//")).collect())
    };
    text.map(code).into_iter().collect()
}

/// The first name of each path that starts with `prefix`, which may be followed by a list in braces.
fn named_after(code: &str, prefix: &str) -> Vec<String> {
    let word = |text: &str| {
        text.trim_start().split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap().into()
    };
    let mut names = Vec::new();
    for rest in code.split(prefix).skip(1) {
        names.push(word(rest));
        let mut depth = 0;
        for (at, letter) in rest.char_indices() {
            depth += i32::from(letter == '{') - i32::from(letter == '}');
            match (depth, letter) {
                (0, _) => break,
                (1, '{' | ',') => names.push(word(&rest[at + 1..])),
                _ => {}
            }
        }
    }
    names
}

#[test]
fn a_module_uses_only_those_above_it() {
    let page = fs::read_to_string(format!("{ROOT}/docs/architecture.md")).unwrap();
    let table = page.split("## Modules").nth(1).unwrap().split("\n## ").next().unwrap();
    let cells = table.lines().filter_map(|line| line.strip_prefix("| `")?.split(" |").next());
    let order =
        Vec::from_iter(cells.skip(1).flat_map(|cell| cell.split(", ")).map(|name| name.trim_matches('`')));
    let mut upward = Vec::new();
    for entry in fs::read_dir(format!("{ROOT}/src")).unwrap().map(|entry| entry.unwrap().path()) {
        let name = entry.file_stem().unwrap().to_str().unwrap();
        let Some(place) = order.iter().position(|listed| *listed == name) else {
            assert!(["lib", "main"].contains(&name), "the page does not list {name}");
            continue;
        };
        // That folder holds only tests, which run whole fits on a failing device.
        for (file, code) in sources(&entry).into_iter().filter(|(file, _)| !file.contains("engine/faults")) {
            let used = named_after(&code, "crate::").into_iter().map(|name| home(&name).to_owned());
            upward.extend(
                used.filter(|used| order[place + 1..].contains(&&**used)).map(|used| (file.clone(), used)),
            );
        }
    }
    assert_eq!(upward, []);
}

/// The module of a name that the crate's root exports.
fn home(name: &str) -> &str {
    match name {
        "Engine" | "GpuMode" | "Input" | "Inputs" | "Outputs" | "Program" | "Report" | "Resident"
        | "block_on" => "engine",
        "Family" => "likelihood",
        "DType" | "Element" | "Value" => "value",
        "Precision" => "device",
        other => other,
    }
}

#[test]
fn the_parts_of_a_fit_use_only_those_before_them() {
    let order = ["problem", "evaluate", "optimize", "summarise", "solve", "traits"];
    for (place, name) in order.into_iter().enumerate() {
        let paths = ["", ".rs"].map(|end| format!("{ROOT}/src/fit/{name}{end}"));
        let files = Vec::from_iter(paths.iter().flat_map(|path| sources(Path::new(path))));
        assert!(!files.is_empty(), "{name}");
        for (file, code) in files {
            let used = [named_after(&code, "fit::"), named_after(&code, "super::")].concat();
            assert_eq!(used.iter().find(|used| order[place + 1..].contains(&&***used)), None, "{file}");
        }
    }
}
