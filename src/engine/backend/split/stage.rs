//! Takes every tile through a stage, and merges their results in order.

use std::ops::Range;

use futures_util::{StreamExt, stream::FuturesOrdered};
use ndarray::array;

use super::{run::Run, transfer::Payload};
use crate::{
    Error, Report, Result, Value,
    engine::{inputs::Home, profile::tape::Values},
    plan::split::{Cut, Store, groups_in, local_starts, place_layout},
    value::window::Window,
};

/// What a tile's [`Store::Place`] holds.
pub fn place(row: usize, group: usize, is_first: bool) -> Payload {
    Payload::of("place", array![row as i64, group as i64, is_first.into()].into())
}

impl Run<'_> {
    pub async fn stage(&self, index: usize, report: &mut Report) -> Result<()> {
        self.announce(index, report).await?;
        let tiling = &self.split.tiling;
        let mut working = FuturesOrdered::new();
        for tile in 0..tiling.workers.len() {
            working.push_back(self.work(index, tile));
        }
        for tile in 0..tiling.tiles.len() {
            report.add(&working.next().await.expect("each tile is started before its turn")?);
            let worker = &self.workers.holders[tiling.worker(tile)];
            let place = Payload::whole("place", worker.stores[&Store::Place].clone(), &place_layout());
            let place = Payload { device: worker.transfer.traced_as(), ..place };
            let parts = self.sums(index).map(|id| self.worked(id, tile)).collect();
            let is_last = tile + 1 == tiling.tiles.len() && self.engine.ranks().count() == 1;
            self.merge([index; 2], place, parts, is_last, report).await?;
            if tile + tiling.workers.len() < tiling.tiles.len() {
                working.push_back(self.work(index, tile + tiling.workers.len()));
            }
        }
        self.merge_ranks(index, report).await
    }

    /// The buffers with no rows that a stage writes.
    pub fn sums(&self, stage: usize) -> impl Iterator<Item = usize> {
        self.split.phases.stages[stage].writes.iter().copied().filter(|&id| self.split.cuts[id].is_led())
    }

    /// Runs one of the merging pieces. `parts` has one for each of the stage's sums.
    pub async fn merge(
        &self,
        [stage, piece]: [usize; 2],
        place: Payload,
        parts: Vec<Payload>,
        is_last: bool,
        report: &mut Report,
    ) -> Result<()> {
        if !parts.is_empty() {
            let leader = &self.workers.sites[0];
            let stores = self
                .sums(stage)
                .map(Store::Part)
                .chain([Store::Place])
                .map(|store| leader.stores[&store].clone());
            leader.transfer.deliver(parts.into_iter().chain([place]).zip(stores).collect(), report).await?;
            let changes = leader.changes(&self.split.merges[piece]);
            let values = if is_last { Values::Whole } else { Values::Partial };
            report.add(self.workers.merges[piece].start(changes, None, values).await?.report());
        }
        Ok(())
    }

    async fn work(&self, index: usize, tile: usize) -> Result<Report> {
        let split = self.split;
        let mut report = Report::default();
        let stage = &split.phases.stages[index];
        let key = split.key(index, tile);
        let worker = split.tiling.worker(tile);
        let holder = &self.workers.holders[worker];
        let piece = &split.tiled[&key];
        let is_used = |id: &usize| piece.stores.contains(&Store::Buffer(*id));
        let (led, rows): (Vec<_>, Vec<_>) =
            stage.needs.iter().copied().filter(is_used).partition(|&id| split.cuts[id].is_led());
        let mut loads = if split.tiling.streamed { self.rows(tile, rows) } else { Vec::new() };
        for id in led {
            let window = if let Cut::Groups(axis) = split.cuts[id] {
                Some(Window { axis, range: self.groups(tile) })
            } else {
                None
            };
            // The rest are still there from the worker's last tile.
            if window.is_some() || tile == worker {
                loads.push((Payload { window, ..self.at(0, id) }, holder.buffer(id)));
            }
        }
        holder.transfer.deliver(loads, &mut report).await?;
        report.add(self.workers.tiled[&key].run(holder.inputs(piece)).await?.report());

        for &id in stage.writes.iter().filter(|_| split.tiling.streamed) {
            if let (Cut::Rows(axis), Some(Home::Cell(cell))) = (split.cuts[id], self.hosted.get(&id)) {
                let window = Window { axis, range: split.tiling.tiles[tile].clone() };
                let staged = holder.transfer.stage(vec![self.worked(id, tile)], &mut report).await?;
                holder.transfer.paste(staged, vec![(cell.clone(), window)]).await?;
            }
        }
        Ok(report)
    }

    /// The loads that give a tile's worker its place, and its part of some buffers that the host has.
    pub fn rows(&self, tile: usize, ids: Vec<usize>) -> Vec<(Payload, Home)> {
        let holder = &self.workers.holders[self.split.tiling.worker(tile)];
        let rows = &self.split.tiling.tiles[tile];
        let groups = self.groups(tile);
        let payload = |id: usize| {
            let name = &self.plan.buffers[id].name;
            let layout = &self.plan.buffers[id].layout;
            match self.split.cuts[id] {
                Cut::Rows(axis) => Payload {
                    window: Some(Window { axis, range: rows.clone() }),
                    ..Payload::whole(name, self.hosted[&id].clone(), layout)
                },
                _ => {
                    let local =
                        self.with_starts(|_, starts| local_starts(&starts[groups.start..=groups.end], rows));
                    Payload::of(name, local.expect("only starts are neither led nor rows"))
                }
            }
        };
        let place = (place(rows.start, groups.start, tile == 0), holder.stores[&Store::Place].clone());
        [place].into_iter().chain(ids.into_iter().map(|id| (payload(id), holder.buffer(id)))).collect()
    }

    /// The groups that a tile sees. There are as many for each, so some may have none of its rows.
    fn groups(&self, tile: usize) -> Range<usize> {
        let first = |_, starts: &[i64]| {
            groups_in(starts, &self.split.tiling.tiles[tile]).start.min(starts.len() - 1 - self.split.window)
        };
        let first = self.with_starts(first).unwrap_or(0);
        first..first + self.split.window
    }

    /// A tile's starts are clamped to its rows, which would hide their faults from the ops.
    pub fn check_starts(&self) -> Result<()> {
        let check = |id: usize, starts: &[i64]| {
            let name = &self.plan.buffers[id].name;
            let rows = self.split.rows as i64;
            let min = |i: usize| {
                if i + 1 == starts.len() { rows } else { i.checked_sub(1).map_or(0, |before| starts[before]) }
            };
            let bad =
                (0..starts.len()).find(|&i| !(min(i)..=if i == 0 { 0 } else { rows }).contains(&starts[i]));
            let fits_window = |tile: &Range<usize>| groups_in(starts, tile).len() <= self.split.window;
            match (bad, self.plan.checks.iter().find(|check| check.input == *name)) {
                (Some(element), Some(check)) => Err(check.broken(element, &[starts.len()])),
                (Some(element), None) => {
                    Err(Error::input(name, format!("is out of order at element {element}")))
                }
                _ if self.split.tiling.tiles.iter().all(fits_window) => Ok(()),
                _ => Err(Error::input(name, "had other groups when the program was prepared")),
            }
        };
        self.with_starts(check).unwrap_or(Ok(()))
    }

    fn with_starts<T>(&self, visit: impl FnOnce(usize, &[i64]) -> T) -> Option<T> {
        let (&id, home) = self.hosted.iter().find(|&(&id, _)| self.split.cuts[id] == Cut::Starts)?;
        Some(visit(id, bytemuck::cast_slice(Value::bytes(&home.value()?))))
    }
}
