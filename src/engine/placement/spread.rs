//! Decides whether a plan's rows are split, and describes the devices to the planner.

use crate::{
    Engine, Error, GpuMode, Inputs, Result,
    engine::inputs::Home,
    graph::Graph,
    plan::{
        Plan, Target,
        split::{Member, Spread},
    },
};

/// What plans may take of a GPU's memory, which by default is an H100's. Its context needs some of the rest.
pub(in crate::engine) fn usable(memory: Option<usize>) -> usize {
    memory.unwrap_or(80 << 30) / 10 * 9
}

impl Engine {
    /// Splits a plan among the devices of the kind that it was placed on.
    pub(in crate::engine) async fn spread(
        &self,
        plan: Plan,
        on_gpu: bool,
        graph: &Graph,
        inputs: &Inputs,
    ) -> Result<Plan> {
        let members = match (on_gpu, self.mode()) {
            (true, _) => self.gpu_members().await?,
            (false, GpuMode::Off) => self.identical_members(
                self.each_device().len(),
                &plan.placement.device,
                Target::Cpu,
                usize::MAX,
            ),
            // The devices and the limit were meant for GPUs.
            (false, _) => {
                vec![Member {
                    name: plan.placement.device.clone(),
                    target: Target::Cpu,
                    share: 1.0,
                    limit: usize::MAX,
                    is_capped: false,
                }]
            }
        };
        if !self.wants_split(&plan, inputs, &members) {
            return Ok(plan);
        }
        let engine = self.clone();
        let graph = graph.clone();
        let inputs = inputs.clone();
        self.compute_as("plan", move || engine.split(plan, &graph, &inputs, members)).await
    }

    /// Describes the GPUs. Cards of one model are taken to be as fast as the first, so that they get equal shares.
    async fn gpu_members(&self) -> Result<Vec<Member>> {
        let mut gpus = Vec::new();
        for engine in self.each_device() {
            gpus.push(engine.gpu().await?);
        }
        let mut members = Vec::new();
        let settings = &self.0.settings;
        for (i, gpu) in gpus.iter().enumerate() {
            let speed = match gpus.iter().position(|other| other.model == gpu.model) {
                Some(first)
                    if settings.shares.is_empty() && gpus.iter().any(|other| other.model != gpu.model) =>
                {
                    let rates = self.each_device()[first].gpu_device().await?.rates;
                    (rates.dense_flops * rates.scattered_flops * rates.bandwidth).cbrt()
                }
                _ => 1.0,
            };
            let sharers = settings.devices.iter().filter(|other| **other == settings.devices[i]).count();
            let memory = usable(Some(gpu.memory_bytes)) / sharers;
            members.push(self.member(i, gpu.name(), Target::Gpu(gpu.spec), speed / sharers as f64, memory));
        }
        Ok(members)
    }

    /// Devices that are all the same. They are named as a card's logical devices are.
    pub(in crate::engine) fn identical_members(
        &self,
        count: usize,
        name: &str,
        target: Target,
        memory: usize,
    ) -> Vec<Member> {
        let (kind, model) = name.split_at(name.find(" (").unwrap_or(name.len()));
        let names = [name.into()].into_iter().chain((2..).map(|number| format!("{kind}#{number}{model}")));
        (0..count).zip(names).map(|(i, name)| self.member(i, name, target, 1.0, memory)).collect()
    }

    fn member(&self, index: usize, name: String, target: Target, speed: f64, memory: usize) -> Member {
        let limit = self.memory_limit().map_or(memory, |limit| limit.min(memory));
        let share = self.0.settings.shares.get(index).copied().unwrap_or(speed);
        Member { name, target: self.with_libraries(target), share, limit, is_capped: limit < memory }
    }

    fn wants_split(&self, plan: &Plan, inputs: &Inputs, members: &[Member]) -> bool {
        members.len() > 1
            || self.ranks().count() > 1
            || plan.arena_bytes().saturating_add(plan.resident_bytes()) > members[0].limit
            || inputs.residents().any(|(_, resident)| resident.home().tiling().is_some())
    }

    /// A graph that cannot be split runs whole on the first device, if that can give the same answer.
    pub(in crate::engine) fn split(
        &self,
        mut plan: Plan,
        graph: &Graph,
        inputs: &Inputs,
        members: Vec<Member>,
    ) -> Result<Plan> {
        if !self.wants_split(&plan, inputs, &members) {
            return Ok(plan);
        }
        let homes = Vec::from_iter(inputs.residents().map(|(name, resident)| (name, resident.home())));
        let settled = homes.iter().find_map(|(name, home)| Some((name, home.tiling()?.clone())));
        if let Some((name, tiling)) =
            settled.as_ref().filter(|(_, tiling)| !tiling.streamed && tiling.workers.len() != members.len())
        {
            return Err(Error::input(
                **name,
                format!("is resident already, on {} devices", tiling.workers.len()),
            ));
        }
        let settled = settled.map(|(_, tiling)| tiling);
        let rank = self.ranks().rank();
        let ranks = self.ranks().count();
        let spread = Spread { members, rank, ranks, settled, streams: self.0.settings.streams };
        let with_rows = graph.with_rows();
        let is_fixed = |(name, home): &&(&str, Home)| match home {
            Home::Device(_) => with_rows.contains(name),
            home => matches!(home, Home::Lent(_)),
        };
        let outcome = match homes.iter().find(is_fixed) {
            Some((name, _)) => Err(format!("`{name}` is on one device already")),
            None => plan.split((graph, self.library()), &inputs.given(), &spread)?,
        };
        if plan.split.as_ref().is_some_and(|split| split.tiling.streamed) {
            plan.placement.reason += "; the rows do not fit, and are streamed";
        }
        let Err(reason) = outcome else { return Ok(plan) };

        let first = &spread.members[0];
        let needed = plan.arena_bytes().saturating_add(plan.resident_bytes());
        if spread.settled.is_some() || (ranks > 1 && !with_rows.is_empty()) {
            Err(Error::graph(graph.name(), format!("its rows are split, but {reason}")))
        } else if needed > first.limit {
            Err(first.too_small(needed, &format!(" and cannot stream, since {reason}")))
        } else {
            plan.placement.reason += &format!("; one device runs all of it, since {reason}");
            Ok(plan)
        }
    }
}
