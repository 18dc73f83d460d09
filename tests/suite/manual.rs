//! The README and the pages in `docs/`. Their Rust runs as doctests.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use fitgraph::{
    graph::{Graph, Library},
    model::Formula,
};
use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

use crate::{
    cli::COHORT,
    support::{CACHE, MPI_ON_ONE_MACHINE},
};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

#[derive(Default)]
struct Page {
    path: PathBuf,
    /// Each with its language.
    blocks: Vec<(String, String)>,
    /// Code within a line.
    spans: Vec<String>,
    links: Vec<String>,
    anchors: Vec<String>,
}

impl Page {
    fn read(path: PathBuf) -> Self {
        let (source, mut text) = (fs::read_to_string(&path).unwrap(), String::new());
        let mut page = Self { path, ..Self::default() };
        for event in Parser::new_ext(&source, Options::ENABLE_TABLES) {
            match event {
                Event::Start(Tag::Heading { .. }) => text.clear(),
                Event::Start(Tag::CodeBlock(kind)) => {
                    let language = if let CodeBlockKind::Fenced(named) = kind { named } else { "".into() };
                    page.blocks.push((language.to_string(), String::new()));
                    text.clear();
                }
                Event::Start(Tag::Link { dest_url, .. }) => page.links.push(dest_url.to_string()),
                Event::Text(more) => text += &more,
                Event::Code(code) => text += page.spans.push_mut(code.to_string()),
                Event::End(TagEnd::CodeBlock) => page.blocks.last_mut().unwrap().1 = text.clone(),
                Event::End(TagEnd::Heading(_)) => {
                    text.retain(|letter| letter.is_alphanumeric() || " -_".contains(letter));
                    page.anchors.push(text.to_lowercase().replace(' ', "-"));
                }
                _ => {}
            }
        }
        page
    }

    fn named(name: &str) -> Self {
        Self::read(Path::new(ROOT).join(name))
    }
}

/// The README is first.
fn pages() -> Vec<Page> {
    let docs = fs::read_dir(Path::new(ROOT).join("docs")).unwrap().map(|entry| entry.unwrap().path());
    [Page::named("README.md")].into_iter().chain(docs.filter(|path| path.is_file()).map(Page::read)).collect()
}

fn blocks(language: &str) -> Vec<String> {
    let all = pages().into_iter().flat_map(|page| page.blocks);
    let blocks = Vec::from_iter(all.filter(|block| block.0 == language).map(|block| block.1));
    assert!(!blocks.is_empty(), "{language}");
    blocks
}

#[test]
fn every_link_and_path_leads_somewhere() {
    let (pages, mut broken) = (pages(), Vec::new());
    for page in &pages {
        for link in page.links.iter().filter(|link| !link.starts_with("https://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.path.clone() } else { page.path.with_file_name(file) };
            let has_anchor = || Page::read(target.clone()).anchors.iter().any(|own| own == anchor);
            if !(target.exists() && (anchor.is_empty() || has_anchor())) {
                broken.push((&page.path, link.as_str()));
            }
        }
        let is_ours = |word: &&str| {
            let folders = ["src/", "tests/", "benches/", "examples/", "graphs/", "fuzz/"];
            folders.iter().any(|folder| word.starts_with(folder))
        };
        let paths = page.spans.iter().flat_map(|span| span.split(' ')).filter(is_ours);
        broken
            .extend(paths.filter(|path| !Path::new(ROOT).join(path).exists()).map(|path| (&page.path, path)));
    }
    assert_eq!(broken, []);
}

#[test]
fn the_readme_lists_every_page() {
    let pages = pages();
    for page in &pages[1..] {
        assert!(pages[0].links.iter().any(|link| page.path.ends_with(link)), "{:?}", page.path);
    }
}

#[test]
fn every_op_and_graph_is_described() {
    let library = Library::standard();
    let of_ops =
        ["ops", "arrow-schur", "cubic-cells"].map(|name| Page::named(&format!("docs/{name}.md")).spans);
    let (of_ops, of_graphs) = (of_ops.concat(), Page::named("docs/graphs.md").spans);
    let is_in = |spans: &[String], name: &str| spans.iter().any(|span| span == name);
    let ops = library.ops().filter(|op| !is_in(&of_ops, op));
    assert_eq!(Vec::from_iter(ops.chain(library.graphs().filter(|name| !is_in(&of_graphs, name)))), [""; 0]);
}

#[test]
fn the_graphs_are_valid() {
    // The buffers of the blocks that show only steps.
    let buffers = r#"
        format = 1
        name = "fragment"
        inputs = { matrix = "f64[p, p]", right = "f64[p]", diagonal = "f64[p]", step = "f64[f, p]", scale = "f64[f]" }
        locals = { solution = "f64[p]", status = "status", direction = "f64[p]", image = "f64[p]", largest = "f64[f]" }
    "#;
    for block in blocks("toml").into_iter().filter(|block| !block.starts_with("fitgraph_likelihood")) {
        let text = if block.starts_with("format") { block } else { format!("{buffers}{block}") };
        text.parse::<Graph>().and_then(|graph| graph.validate(&Library::standard())).expect(&text);
    }
}

#[test]
fn the_formula_parses() {
    let formula: Formula = Page::named("docs/formulas.md").blocks[0].1.parse().unwrap();
    assert!(formula.columns().any(|column| column == "centre"));
}

/// The files that the manual's commands name. A reader goes by a file's content, so text can stand for each.
fn write_files(folder: &Path) {
    let cohort = fs::read_to_string(COHORT).unwrap();
    let (header, rows) = cohort.split_once('\n').unwrap();
    let table = |header: &str, row: &dyn Fn(usize, &str) -> String| {
        format!("{header}\n")
            + &String::from_iter(rows.lines().enumerate().map(|(i, own)| row(i, own) + "\n"))
    };
    let covariates = table(&format!("eid,{header}"), &|i, row| format!("{i},{row}"));
    let diagnoses =
        table("eid,icd_1,icd_2,asthma", &|i, row| format!("{i},{},{},{}", &row[..1], i % 2, i % 3 % 2));
    let pheno = table("FID IID status", &|i, _| format!("{i} {i} {}", ["1", "2", "1", "-9"][i % 4]));
    for name in ["cohort.csv", "cohort.parquet", "new.csv", "covariates.csv.gz", "covariates.parquet"] {
        fs::write(folder.join(name), &covariates).unwrap();
    }
    fs::write(folder.join("diagnoses.parquet"), diagnoses).unwrap();
    fs::write(folder.join("diabetes.pheno"), pheno).unwrap();
    let likelihood = Page::named("docs/likelihoods.md").blocks.swap_remove(0).1;
    fs::write(folder.join("lognormal.toml"), likelihood).unwrap();
    std::os::unix::fs::symlink(Path::new(ROOT).join("examples"), folder.join("examples")).unwrap();
}

#[test]
fn the_commands_run() {
    let (folder, mut count) = (tempfile::tempdir().unwrap(), 0);
    write_files(folder.path());
    let bin = Path::new(env!("CARGO_BIN_EXE_fitgraph")).parent().unwrap();
    let path = format!("{}:{}", bin.display(), std::env::var("PATH").unwrap());
    let script = blocks("sh").concat().replace("\\\n", "").replace("cargo run --release --", "fitgraph");
    let is_ours =
        |line: &&str| line.starts_with("fitgraph ") || cfg!(feature = "mpi") && line.starts_with("mpirun");
    // `compile` needs NVRTC, and has a test of its own.
    for line in script.lines().filter(is_ours).filter(|line| !line.starts_with("fitgraph compile")) {
        let mut shell = Command::new("sh");
        shell.args(["-c", line]).current_dir(&folder).envs(MPI_ON_ONE_MACHINE);
        let output =
            shell.envs([("PATH", &*path), ("FITGRAPH_GPU", "off"), ("FITGRAPH_CACHE", CACHE)]).output();
        let output = output.unwrap();
        assert!(output.status.success(), "{line}\n{}", String::from_utf8_lossy(&output.stderr));
        count += 1;
    }
    assert!(count >= 7, "{count}");
}
