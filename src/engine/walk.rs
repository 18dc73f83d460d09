//! The host loop, which follows a plan's regions for any back end.

use crate::{
    Error, Result,
    device::Abandoned,
    plan::{Plan, Task, Work},
};

use super::Report;

pub(super) trait Backend {
    /// Runs or enqueues a node.
    fn node(&mut self, index: usize) -> Result<()>;

    /// Whether any element of a flag is set, once the nodes so far have run.
    fn flag(&mut self, buffer: usize) -> Result<bool>;

    fn report(&mut self) -> &mut Report;
}

/// Runs a whole plan, and counts its ops in the report.
pub(super) fn walk(plan: &Plan, backend: &mut impl Backend, abandoned: Abandoned) -> Result<()> {
    let mut runs = vec![0; plan.nodes.len()];
    block(&plan.body, backend, &mut runs, abandoned)?;
    for (node, runs) in plan.nodes.iter().zip(runs).filter(|(_, runs)| *runs > 0) {
        *backend.report().ops.entry(node.op_name.clone()).or_default() += runs;
    }
    Ok(())
}

fn block(tasks: &[Task], backend: &mut impl Backend, runs: &mut [u64], abandoned: Abandoned) -> Result<()> {
    if abandoned() {
        return Err(Error::Internal("the run was abandoned".into()));
    }
    for task in tasks {
        match &task.work {
            Work::Node(index) => {
                backend.node(*index)?;
                runs[*index] += 1;
            }
            Work::If { flag, body, otherwise, .. } => {
                block(if backend.flag(*flag)? { body } else { otherwise }, backend, runs, abandoned)?;
            }
            Work::While { flag, cap, at_least_once, body, .. } => {
                let mut trips = 0;
                while trips < *cap && ((trips == 0 && *at_least_once) || backend.flag(*flag)?) {
                    block(body, backend, runs, abandoned)?;
                    trips += 1;
                }
            }
        }
    }
    Ok(())
}
