//! Decides whether a plan's rows or nodes are split, and describes the devices to the planner.

use crate::{
    DType, Engine, Error, GpuError, GpuMode, Inputs, Result,
    device::Rates,
    engine::inputs::Home,
    graph::{Graph, On},
    plan::{
        Buffer, Node, Placement, Plan, Target,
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
        self.check_pins(&plan)?;
        let on_cpu = |count| self.identical_members(count, &plan.placement, Target::Cpu, usize::MAX);
        let members = match (on_gpu, self.mode()) {
            (true, _) => {
                // Rows are shared by the cards' models, and a single device needs no rates at all.
                let is_by_nodes =
                    plan.stray().is_some() || self.each_device().len() > 1 && graph.with_rows().is_empty();
                if is_by_nodes && self.mode() == GpuMode::Auto {
                    self.cpu_device().await?;
                }
                self.gpu_members(is_by_nodes).await?
            }
            (false, GpuMode::Off) => on_cpu(self.each_device().len()),
            // The devices and the limit were meant for GPUs.
            (false, _) => vec![self.host()],
        };
        if !self.wants_split(&plan, inputs, &members) {
            return Ok(plan);
        }
        let engine = self.clone();
        let graph = graph.clone();
        let inputs = inputs.clone();
        self.compute_as("plan", move || engine.split(plan, &graph, &inputs, members)).await
    }

    pub(in crate::engine) fn check_pins(&self, plan: &Plan) -> Result<()> {
        let count = self.each_device().len();
        let absent = plan.nodes.iter().find_map(|node| match node.on? {
            on @ On::Device(position) if position >= count => Some((node, on)),
            On::Device(_) | On::Cpu => None,
        });
        let refused = |(node, on): (&Node, On)| {
            Error::graph(
                &node.path,
                format!("it is pinned to {on}, and the engine's last device is {}", count - 1),
            )
        };
        absent.map(refused).map_or(Ok(()), Err)
    }

    /// The CPU, by its measured rates if it has any.
    fn host(&self) -> Member {
        let rates =
            self.0.measured[0].get().map_or(Rates::nominal_cpu(self.0.cpu.threads()), |cpu| cpu.rates);
        Member {
            name: self.0.cpu.name(),
            target: Target::Cpu,
            rates,
            share: 1.0,
            limit: usize::MAX,
            is_capped: false,
        }
    }

    /// Describes the GPUs. Cards of one model are taken to be as fast as the first, so that they get equal shares.
    async fn gpu_members(&self, needs_rates: bool) -> Result<Vec<Member>> {
        let mut gpus = Vec::new();
        for engine in self.each_device() {
            gpus.push(engine.gpu().await?);
        }
        let mut members = Vec::new();
        let settings = &self.0.settings;
        let are_unlike = gpus.iter().any(|gpu| gpu.model != gpus[0].model);
        for (i, gpu) in gpus.iter().enumerate() {
            let rates = match gpus.iter().position(|other| other.model == gpu.model) {
                Some(first) if needs_rates || are_unlike => {
                    self.each_device()[first].gpu_device().await?.rates
                }
                _ => Rates::NOMINAL_GPU,
            };
            let speed = if are_unlike {
                (rates.dense_flops * rates.scattered_flops * rates.bandwidth).cbrt()
            } else {
                1.0
            };
            let sharers = settings.devices.iter().filter(|other| **other == settings.devices[i]).count();
            let memory = usable(Some(gpu.memory_bytes)) / sharers;
            members.push(self.member(
                i,
                (gpu.name(), rates),
                Target::Gpu(gpu.spec),
                speed / sharers as f64,
                memory,
            ));
        }
        Ok(members)
    }

    /// Devices that are all the same. They are named as a card's logical devices are.
    pub(in crate::engine) fn identical_members(
        &self,
        count: usize,
        Placement { device: name, rates, .. }: &Placement,
        target: Target,
        memory: usize,
    ) -> Vec<Member> {
        let (kind, model) = name.split_at(name.find(" (").unwrap_or(name.len()));
        let names = [name.clone()].into_iter().chain((2..).map(|number| format!("{kind}#{number}{model}")));
        (0..count).zip(names).map(|(i, name)| self.member(i, (name, *rates), target, 1.0, memory)).collect()
    }

    fn member(
        &self,
        index: usize,
        (name, rates): (String, Rates),
        target: Target,
        speed: f64,
        memory: usize,
    ) -> Member {
        let limit = self.memory_limit().map_or(memory, |limit| limit.min(memory));
        let share = self.0.settings.shares.get(index).copied().unwrap_or(speed);
        Member { name, target: self.with_libraries(target), rates, share, limit, is_capped: limit < memory }
    }

    fn wants_split(&self, plan: &Plan, inputs: &Inputs, members: &[Member]) -> bool {
        members.len() > 1
            || plan.target() != Target::Cpu && plan.stray().is_some()
            || self.ranks().count() > 1
            || plan.arena_bytes().saturating_add(plan.resident_bytes()) > members[0].limit
            || inputs.residents().any(|(_, resident)| resident.home().tiling().is_some())
    }

    /// A graph whose rows cannot be split has only its nodes placed, if that can give the same answer.
    pub(in crate::engine) fn split(
        &self,
        mut plan: Plan,
        graph: &Graph,
        inputs: &Inputs,
        mut members: Vec<Member>,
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
        let site = |home: &Home| match home {
            Home::Device(memory) => members.iter().position(|member| member.name == memory.gpu.name()),
            _ => None,
        };
        let residence =
            homes.iter().filter_map(|(name, home)| Some((name.to_string(), site(home)?))).collect();
        let is_shared = members.len() > 1 || plan.stray().is_some();
        members.extend((is_shared && plan.target() != Target::Cpu && self.has_host()).then(|| self.host()));
        let spread =
            Spread { sites: members, residence, rank, ranks, settled, streams: self.0.settings.streams };
        let stray = plan.stray().filter(|_| spread.sites.len() > 1).map(|node| node.path.clone());
        if let Some(error) = plan.nodes.iter().find_map(|node| lost_design(&plan, node, inputs)) {
            return Err(error);
        }
        let lent = homes.iter().find(|(_, home)| matches!(home, Home::Lent(_)));
        let obstacle = lent.map(|(name, _)| format!("`{name}` is a buffer that was lent"));
        let obstacle = obstacle.or_else(|| (ranks > 1).then(|| "there are several ranks".into()));
        if let (Some(node), Some(obstacle)) = (&stray, &obstacle) {
            return Err(Error::graph(node, format!("it cannot leave the first device, since {obstacle}")));
        }
        let with_rows = graph.with_rows();
        let is_fixed = |(name, home): &&(&str, Home)| match home {
            Home::Device(_) => with_rows.contains(name),
            home => matches!(home, Home::Lent(_)),
        };
        let outcome = match homes.iter().find(is_fixed) {
            Some((name, _)) => Err(format!("`{name}` is on one device already")),
            None => plan.split_rows((graph, self.library()), &inputs.given(), &spread)?,
        };
        if plan.split.as_ref().is_some_and(|split| split.tiling.streamed) {
            plan.placement.reason += "; the rows do not fit, and are streamed";
        }
        let Err(reason) = outcome else { return Ok(plan) };

        if spread.settled.is_some() || (ranks > 1 && !with_rows.is_empty()) {
            return Err(Error::graph(graph.name(), format!("its rows are split, but {reason}")));
        }
        let first = &spread.sites[0];
        let needed = plan.arena_bytes().saturating_add(plan.resident_bytes());
        let placed = match spread.sites.len() > 1 && obstacle.is_none() {
            true => plan.split_nodes((graph, self.library()), &inputs.given(), &spread),
            false => Ok(()),
        };
        if plan.split.is_some() {
            plan.placement.reason += &format!(
                "; its nodes are placed one by one, since {}",
                stray.map_or(reason, |node| format!("`{node}` must leave the first device"))
            );
        } else if needed > first.limit && stray.is_none() {
            return Err(first.too_small(needed, &format!(" and cannot stream, since {reason}")));
        } else {
            placed?;
            plan.placement.reason += &format!("; one device runs all of it, since {reason}");
        }
        Ok(plan)
    }
}

/// A design that has gone to a GPU cannot come back for a node on the host.
fn lost_design(plan: &Plan, node: &Node, inputs: &Inputs) -> Option<Error> {
    let mut buffers = node.ports.iter().map(|port| &plan.buffers[port.2]);
    let is_lost = |buffer: &Buffer| {
        buffer.layout.dtype == DType::Design
            && inputs
                .residents()
                .any(|(name, resident)| name == buffer.name && resident.home().is_for_a_gpu())
    };
    (node.on == Some(On::Cpu) && plan.target() != Target::Cpu && buffers.any(is_lost))
        .then(|| GpuError::NoGpuForm { node: node.path.clone(), op: node.op_name.to_string() }.into())
}
