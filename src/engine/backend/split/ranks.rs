//! What crosses between ranks. Rank 0 is to the others as a first device is to its workers.

use super::{run::Run, stage::place, transfer::Payload};
use crate::{Report, Result, Value};

impl Run<'_> {
    /// Rank 0's values of some buffers with no rows, which a site has.
    pub async fn agreed(&self, site: usize, ids: &[usize], report: &mut Report) -> Result<Vec<Value>> {
        let ranks = self.engine.ranks();
        let stores = ids.iter().filter(|_| ranks.rank() == 0).map(|&id| self.at(site, id));
        let values = self.workers.sites[site].transfer.fetch(stores.collect(), report).await?;
        if ranks.count() == 1 {
            return Ok(values);
        }
        Ok(self.exchange(ids, &values).await?.swap_remove(0).1)
    }

    /// Gives the other ranks what a stage needs, and the verdicts that they add to.
    pub async fn announce(&self, stage: usize, report: &mut Report) -> Result<()> {
        if self.engine.ranks().count() > 1 {
            let needs = self.split.phases.stages[stage]
                .needs
                .iter()
                .copied()
                .filter(|&id| self.split.cuts[id].is_led());
            let verdicts =
                self.sums(stage).filter(|&id| self.plan.checks.iter().any(|check| check.verdict == id));
            let ids = Vec::from_iter(needs.chain(verdicts));
            let leader = &self.workers.sites[0];
            let values = ids
                .iter()
                .zip(self.agreed(0, &ids, report).await?)
                .filter(|_| self.engine.ranks().rank() > 0);
            let loads = values
                .map(|(&id, value)| (Payload::of(&self.plan.buffers[id].name, value), leader.buffer(id)));
            leader.transfer.deliver(loads.collect(), report).await?;
        }
        Ok(())
    }

    /// Adds the other ranks' totals to rank 0's.
    pub async fn merge_ranks(&self, stage: usize, report: &mut Report) -> Result<()> {
        let ranks = self.engine.ranks();
        let ids = Vec::from_iter(self.sums(stage));
        let mut row = 0;
        if ranks.count() == 1 || ids.is_empty() {
            return Ok(());
        }
        let totals = ids.iter().filter(|_| ranks.rank() > 0).map(|&id| self.at(0, id)).collect();
        let totals = self.workers.sites[0].transfer.fetch(totals, report).await?;
        for (rank, (rows, totals)) in self.exchange(&ids, &totals).await?.into_iter().enumerate() {
            if ranks.rank() == 0 && rank > 0 {
                let parts = ids
                    .iter()
                    .zip(totals)
                    .map(|(&id, total)| Payload::of(&self.plan.buffers[id].name, total));
                self.merge(
                    [stage, self.split.phases.stages.len() + stage],
                    place(row, 0, false),
                    parts.collect(),
                    rank + 1 == ranks.count(),
                    report,
                )
                .await?;
            }
            row += rows;
        }
        Ok(())
    }

    /// Each rank's number of rows, and its values of some buffers if it gave them.
    async fn exchange(&self, ids: &[usize], sent: &[Value]) -> Result<Vec<(usize, Vec<Value>)>> {
        let buffers = Vec::from_iter(ids.iter().map(|&id| &self.plan.buffers[id]));
        // The shapes are part of the topic, so ranks that disagree on them are told so.
        let names =
            Vec::from_iter(buffers.iter().map(|buffer| format!("{}: {}", buffer.name, buffer.layout)));
        let topic = format!("[{}] of `{}`", names.join(", "), self.plan.name);
        let ranks = self.engine.ranks().clone();
        let mut message = self.split.rows.to_le_bytes().to_vec();
        sent.iter().for_each(|value| message.extend(value.bytes()));
        let messages =
            self.engine.compute_as("meet the other ranks", move || ranks.exchange(&topic, &message)).await?;
        let read = |message: &Vec<u8>| {
            let (rows, mut rest) = message.split_first_chunk().expect("it starts with the rows");
            let values = buffers.iter().map_while(|buffer| {
                Some(Value::from_bytes(&buffer.layout, rest.split_off(..buffer.layout.bytes())?))
            });
            (usize::from_le_bytes(*rows), values.collect())
        };
        Ok(messages.iter().map(read).collect())
    }
}
