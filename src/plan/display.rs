//! A plan as text: one line for each task, with the tasks that it follows.

use std::fmt::{self, Formatter};

use super::{Plan, Task, Work};

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}: {} nodes, an arena of {} bytes", self.name, self.nodes.len(), self.arena_bytes)?;
        self.block(f, &self.body, 0)
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Plan {
    fn block(&self, f: &mut Formatter<'_>, tasks: &[Task], indent: usize) -> fmt::Result {
        for (number, task) in tasks.iter().enumerate() {
            write!(f, "{:indent$}{number}. ", "")?;
            let name = |flag: &usize| &self.buffers[*flag].name;
            let (body, otherwise): (&[Task], &[Task]) = match &task.work {
                Work::Node(node) => {
                    write!(f, "{}: {}", self.nodes[*node].path, self.nodes[*node].op_name)?;
                    (&[], &[])
                }
                Work::If { path, flag, body, otherwise } => {
                    write!(f, "{path}: if {}", name(flag))?;
                    (body, otherwise)
                }
                Work::While { path, flag, cap, body, .. } => {
                    write!(f, "{path}: while {}, at most {cap} trips", name(flag))?;
                    (body, &[])
                }
            };
            if task.after.is_empty() { writeln!(f) } else { writeln!(f, ", after {:?}", task.after) }?;
            self.block(f, body, indent + 3)?;
            if !otherwise.is_empty() {
                writeln!(f, "{:indent$}else", "")?;
                self.block(f, otherwise, indent + 3)?;
            }
        }
        Ok(())
    }
}
