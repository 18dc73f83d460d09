//! The steps that give some nodes of a tape. The CPU takes each for a run of values, which hides the cost of walking them.

use std::fmt::Write;

use foldhash::HashMap;

use super::{Id, Node, Tape};

/// The most values that are worth taking at once, since the registers should stay in the nearest cache.
pub const RUN: usize = 256;

#[derive(Clone)]
pub struct Program {
    /// Each node with the register that it is put in. Its arguments are registers too, and never that one.
    steps: Vec<(usize, Node)>,
    /// The register of each root.
    results: Vec<usize>,
    registers: usize,
    /// For each step, whether it is known to have one value for a whole run.
    is_uniform: Vec<bool>,
}

impl Tape {
    pub fn program(&self, roots: &[Id]) -> Program {
        let order = self.needed(roots, |_| false);
        let arguments =
            |id: Id| if let Node::Apply(_, arguments) = self.node(id) { Some(arguments) } else { None };
        let mut last_reader = HashMap::default();
        for &id in &order {
            last_reader.extend(arguments(id).into_iter().flatten().map(|argument| (argument, id)));
        }
        for root in roots {
            last_reader.remove(root);
        }

        let mut program = Program {
            steps: Vec::new(),
            results: Vec::new(),
            registers: 0,
            is_uniform: vec![false; order.len()],
        };
        let mut homes = HashMap::<Id, usize>::default();
        let mut free = Vec::new();
        for id in order {
            let register = free.pop().unwrap_or(program.registers);
            program.registers = program.registers.max(register + 1);
            program.steps.push(match self.node(id) {
                Node::Apply(function, ids) => {
                    (register, Node::Apply(function, ids.map(|id| Id(homes[&id] as u32))))
                }
                leaf => (register, leaf),
            });
            homes.insert(id, register);
            for argument in
                arguments(id).into_iter().flatten().filter(|argument| last_reader.get(argument) == Some(&id))
            {
                free.extend(homes.remove(&argument));
            }
        }
        Program { results: roots.iter().map(|root| homes[root]).collect(), ..program }
    }
}

impl Program {
    /// The same, for inputs that have one value for a whole run from this one on. What rests on those alone is found once.
    pub fn uniform_from(mut self, first: usize) -> Self {
        let mut holds_uniform = vec![false; self.registers];
        for (&(register, node), is_uniform) in self.steps.iter().zip(&mut self.is_uniform) {
            *is_uniform = match node {
                Node::Constant(_) => true,
                Node::Input(input) => input >= first,
                Node::Apply(_, arguments) => arguments.iter().all(|id| holds_uniform[id.0 as usize]),
            };
            holds_uniform[register] = *is_uniform;
        }
        self
    }

    pub fn reads(&self, input: usize) -> bool {
        self.steps.iter().any(|step| step.1 == Node::Input(input))
    }

    /// The number of functions that it applies.
    pub fn size(&self) -> usize {
        self.steps.iter().filter(|step| matches!(step.1, Node::Apply(..))).count()
    }

    /// The `count` values of each root, given a way to `load` those of an input. `scratch` grows as it needs.
    pub fn evaluate<'a>(
        &self,
        count: usize,
        scratch: &'a mut Vec<f64>,
        load: &dyn Fn(usize, &mut [f64]),
    ) -> impl Iterator<Item = &'a [f64]> {
        scratch.resize(scratch.len().max(self.registers * count), 0.0);
        for (&(register, node), &is_uniform) in self.steps.iter().zip(&self.is_uniform) {
            let (before, rest) = scratch.split_at_mut(register * count);
            let (values, after) = rest.split_at_mut(count);
            let read = |Id(other)| match (other as usize).checked_sub(register + 1) {
                Some(later) => &after[later * count..][..count],
                None => &before[other as usize * count..][..count],
            };
            match node {
                Node::Constant(bits) => values.fill(f64::from_bits(bits)),
                Node::Input(input) => load(input, values),
                Node::Apply(function, arguments) if is_uniform => {
                    let mut value = [0.0];
                    function.evaluate(arguments.map(read), &mut value);
                    values.fill(value[0]);
                }
                Node::Apply(function, arguments) => function.evaluate(arguments.map(read), values),
            }
        }
        let scratch = &*scratch;
        self.results.iter().map(move |register| &scratch[register * count..][..count])
    }

    /// One line of CUDA statements, given the code of each input, and then the variable that holds each root.
    /// They need `functions.cuh`.
    pub fn to_cuda(&self, input: &dyn Fn(usize) -> String) -> (String, Vec<String>) {
        let mut code = String::from_iter((0..self.registers).map(|i| format!("double r{i};")));
        for &(register, node) in &self.steps {
            let value = match node {
                Node::Constant(bits) => format!("__longlong_as_double({bits:#x}ll)"),
                Node::Input(index) => input(index),
                Node::Apply(function, arguments) => (0..3).fold(function.cuda().into(), |text: String, i| {
                    text.replace(&format!("#{i}"), &format!("r{}", arguments[i].0))
                }),
            };
            write!(code, " r{register} = {value};").expect("a string takes any text");
        }
        (code, self.results.iter().map(|register| format!("r{register}")).collect())
    }
}
