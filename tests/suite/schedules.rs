//! A checker of schedules that shares no code with the planner, and the executors on random graphs.
//!
//! It takes from a plan only what an executor does: each entry's stream and waits, and the bytes that it
//! uses. What should happen comes from the random graph's own statements.

use std::collections::{BTreeSet, HashMap};

use fitgraph::{
    Engine,
    device::GpuSpec,
    engine::Builder,
    plan::{Entry, Kind, Target, Use},
};

use crate::{
    random::{Random, Statement, library},
    support::*,
};

/// `before[j]` holds each entry that is sure to end before entry j starts.
fn order(entries: &[Entry]) -> Vec<BTreeSet<usize>> {
    let mut before: Vec<BTreeSet<usize>> = Vec::new();
    for (j, entry) in entries.iter().enumerate() {
        let direct = (0..j).filter(|&i| entries[i].stream == entry.stream || entry.waits.contains(&i));
        before.push(direct.flat_map(|i| before[i].iter().copied().chain([i])).collect());
    }
    before
}

fn uses(entry: &Entry) -> Vec<&Use> {
    entry.uses.iter().chain(entry.blocks.iter().flatten().flat_map(uses)).collect()
}

fn overlap(a: &Use, b: &Use) -> bool {
    matches!((&a.place, &b.place), (Some(a), Some(b)) if a.start < b.end && b.start < a.end)
}

/// Its place in the graph as written. Uploads come before all else, and downloads after.
fn number(entry: &Entry) -> usize {
    match entry.kind {
        Kind::Upload => 0,
        Kind::Download => usize::MAX,
        _ => entry.name.rsplit('/').next().unwrap().parse().unwrap(),
    }
}

fn check_block(entries: &[Entry], statements: &[Statement]) -> Result<(), String> {
    let before = order(entries);
    for (j, later) in entries.iter().enumerate() {
        for (i, earlier) in entries[..j].iter().enumerate() {
            let later_uses = uses(later);
            for (a, b) in uses(earlier).into_iter().flat_map(|a| later_uses.iter().map(move |b| (a, *b))) {
                let same = a.buffer.is_some() && a.buffer == b.buffer;
                if (same || overlap(a, b)) && (a.writes || b.writes) && !before[j].contains(&i) {
                    return Err(format!("{} and {} race on {a:?} and {b:?}", earlier.name, later.name));
                }
                if same && (a.writes || b.writes) && number(earlier) > number(later) {
                    return Err(format!("{} has moved ahead of {}", earlier.name, later.name));
                }
            }
        }
    }
    if entries.iter().filter(|entry| !matches!(entry.kind, Kind::Upload | Kind::Download)).count()
        != statements.len()
    {
        return Err("a step is missing or repeated".into());
    }
    for statement in statements {
        let (own, buffers, blocks) = match statement {
            Statement::Mix { number, a, b, c } => (number, vec![(a, false), (b, false), (c, true)], vec![]),
            Statement::Decide { number, from, flag } => (number, vec![(from, false), (flag, true)], vec![]),
            Statement::If { number, flag, body, otherwise } => {
                (number, vec![(flag, false)], vec![body, otherwise])
            }
            Statement::While { number, flag, body, .. } => (number, vec![(flag, false)], vec![body]),
        };
        let entry = entries.iter().find(|entry| number(entry) == *own).ok_or("a step is missing")?;
        let has = |&(name, writes): &(&String, bool)| {
            entry.uses.iter().any(|used| (used.buffer.as_ref(), used.writes) == (Some(name), writes))
        };
        if !buffers.iter().all(has) {
            return Err(format!("{} does not use its buffers", entry.name));
        }
        entry
            .blocks
            .iter()
            .zip(blocks)
            .try_for_each(|(entries, statements)| check_block(entries, statements))?;
    }
    Ok(())
}

/// Ordered accesses are not enough: nothing else may touch a buffer's bytes between its first use and its
/// last. Returns the number of pairs of buffers that share bytes.
fn check_lifetimes(entries: &[Entry]) -> Result<usize, String> {
    let mut lives = HashMap::<&String, (&Use, usize, usize)>::new();
    let all = || {
        entries.iter().enumerate().flat_map(|(i, entry)| uses(entry).into_iter().map(move |used| (i, used)))
    };
    for (i, used) in all() {
        used.buffer.iter().for_each(|name| lives.entry(name).or_insert((used, i, i)).2 = i);
    }
    for (name, &(own, first, last)) in &lives {
        if let Some((_, other)) = all().find(|(i, other)| {
            (first..=last).contains(i) && other.buffer != own.buffer && overlap(own, other)
        }) {
            return Err(format!("{other:?} overwrites {name}"));
        }
    }
    Ok(lives
        .values()
        .flat_map(|a| lives.values().filter(|b| a.0.buffer < b.0.buffer && overlap(a.0, b.0)))
        .count())
}

fn planned(seed: u64, streams: usize, target: Target) -> (Random, Vec<Entry>) {
    let (random, engine) =
        (Random::new(seed), cpu_builder().library(library()).streams(streams).threads(1).build().unwrap());
    let entries = engine.plan(&random.graph(), &random.inputs(0), target).unwrap().entries();
    (random, entries)
}

fn a_gpu() -> Target {
    Target::Gpu(GpuSpec::new(90, 100))
}

#[test]
fn every_conflict_is_ordered_reused_memory_included() {
    let (mut shared, mut spread) = (0, 0);
    for seed in 0..300 {
        let (random, entries) =
            planned(seed, [1, 2, 3, 8][seed as usize % 4], if seed % 7 == 0 { Target::Cpu } else { a_gpu() });
        check_block(&entries, &random.statements).unwrap_or_else(|problem| panic!("seed {seed}: {problem}"));
        shared += check_lifetimes(&entries).unwrap_or_else(|problem| panic!("seed {seed}: {problem}"));
        spread += entries.iter().filter(|entry| entry.stream > 0).count();
    }
    assert!(
        shared > 3000 && spread > 1000,
        "the graphs are too tame: {shared} reuses, {spread} entries on other streams"
    );
}

/// Copies of a block, each with one wait removed from it or from a block inside it.
fn weakened(entries: &[Entry]) -> Vec<Vec<Entry>> {
    let mut copies = Vec::new();
    for (i, entry) in entries.iter().enumerate() {
        let mut change = |change: &dyn Fn(&mut Entry)| {
            copies.push(entries.to_vec());
            change(&mut copies.last_mut().unwrap()[i]);
        };
        (0..entry.waits.len()).for_each(|wait| change(&|entry| _ = entry.waits.remove(wait)));
        for (side, block) in entry.blocks.iter().enumerate() {
            weakened(block).iter().for_each(|weak| change(&|entry| entry.blocks[side] = weak.clone()));
        }
    }
    copies
}

#[test]
fn the_checker_catches_each_removed_dependency_and_a_misplaced_buffer() {
    let mut caught = 0;
    for seed in 0..20 {
        let (random, mut entries) = planned(seed, 4, a_gpu());
        for weak in weakened(&entries) {
            assert!(check_block(&weak, &random.statements).is_err(), "seed {seed}");
            caught += 1;
        }
        let mix = entries.iter_mut().find(|entry| entry.kind == Kind::Op("mix".into())).unwrap();
        mix.uses.last_mut().unwrap().place = mix.uses[0].place.clone();
        assert!(check_lifetimes(&entries).is_err(), "seed {seed}");
    }
    assert!(caught > 200, "only {caught} waits");
}

async fn random_graphs_give_what_their_statements_say(builder: Builder) {
    let engine: Engine = builder.library(library()).build().unwrap();
    let seeds = if engine.mode() == fitgraph::GpuMode::Off { 150 } else { 1000 };
    for seed in 0..seeds {
        println!("seed {seed}");
        let random = Random::new(seed);
        let program = engine.prepare(&random.graph(), random.inputs(0), 3).await.unwrap();
        let start = |salt: usize| {
            let (program, inputs) = (program.clone(), random.inputs(salt % 2));
            tokio::spawn(async move { program.run(inputs).await.unwrap() })
        };
        // Several at once, and then one more in an arena that has been used.
        let wanted = [0, 1].map(|salt| random.interpret(salt));
        for salts in [0..if seed % 30 == 0 { 40 } else { 2 }, 0..1] {
            for (salt, run) in salts.map(start).collect::<Vec<_>>().into_iter().enumerate() {
                let (outputs, (want, mixes)) = (run.await.unwrap(), &wanted[salt % 2]);
                assert_eq!(outputs.report().ops["mix"], *mixes, "seed {seed}");
                for (name, _) in outputs.iter() {
                    assert!(outputs.slice::<i64>(name).unwrap() == want[name], "seed {seed}: {name} differs");
                }
            }
        }
    }
}

on_every_executor!(random_graphs_give_what_their_statements_say);
