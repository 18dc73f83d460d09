//! Seeded random graphs with nested regions, and a plain interpreter that says what they should give.
//!
//! Their ops hash integers, so any misordered or overwritten value changes the result.

use std::collections::HashMap;

use fastrand::Rng;
use fitgraph::{
    Inputs,
    device::{Cost, GpuSpec, Source},
    graph::{CpuCall, Graph, Kernels, Library, Op, Shapes, Signature, Step},
};
use ndarray::Array2;
use serde::Deserialize;

const FITS: usize = 3;

#[derive(Clone)]
pub enum Statement {
    Mix {
        number: usize,
        a: String,
        b: String,
        c: String,
    },
    /// Sets a flag from a buffer.
    Decide {
        number: usize,
        from: String,
        flag: String,
    },
    If {
        number: usize,
        flag: String,
        body: Vec<Statement>,
        otherwise: Vec<Statement>,
    },
    While {
        number: usize,
        flag: String,
        cap: u32,
        at_least_once: bool,
        body: Vec<Statement>,
    },
}

/// A buffer's name starts with its role (input, output, local, flag or mask), and ends with its width.
pub struct Random {
    pub statements: Vec<Statement>,
    buffers: Vec<String>,
    rng: Rng,
    steps: usize,
}

fn width(buffer: &str) -> usize {
    buffer.rsplit('_').next().unwrap().parse().unwrap()
}

fn hash(a: i64, b: i64, salt: usize) -> i64 {
    let mixed = (a ^ b.rotate_left(23)).wrapping_add(salt as i64).wrapping_mul(0x2545_F491_4F6C_DD1D);
    mixed ^ (mixed >> 29)
}

impl Random {
    pub fn new(seed: u64) -> Self {
        let mut this =
            Self { statements: Vec::new(), buffers: Vec::new(), rng: Rng::with_seed(seed), steps: 0 };
        let mut ready: Vec<_> = (0..3).map(|_| this.buffer("input")).collect();
        this.statements = this.block(&mut ready, 0, false);
        // Each buffer that is left feeds an output.
        for a in ready.into_iter().rev().take(8) {
            let (number, c) = (this.number(), this.buffer("output"));
            this.statements.push(Statement::Mix { number, b: a.clone(), a, c });
        }
        this
    }

    fn number(&mut self) -> usize {
        self.steps += 1;
        self.steps
    }

    fn buffer(&mut self, role: &str) -> String {
        // The widest gets a copy of its own.
        let widths: &[usize] =
            if matches!(role, "flag" | "mask") { &[1] } else { &[1, 1, 7, 7, 60, 300, 300, 11_000] };
        self.buffers.push(format!("{role}{}_{}", self.buffers.len(), widths[self.rng.usize(..widths.len())]));
        self.buffers.last().unwrap().clone()
    }

    fn pick(&mut self, ready: &[String]) -> String {
        ready[ready.len() - 1 - self.rng.usize(..ready.len().min(6))].clone()
    }

    /// Under a mask a node skips some fits, so there it writes only buffers that have values already.
    fn block(&mut self, ready: &mut Vec<String>, depth: usize, masked: bool) -> Vec<Statement> {
        let mut statements = Vec::new();
        for _ in 0..self.rng.usize(if depth == 0 { 15..40 } else { 0..7 }) {
            let (a, b) = (self.pick(ready), self.pick(ready));
            if depth < 3 && self.rng.usize(..6) == 0 {
                let role = if self.rng.bool() { "flag" } else { "mask" };
                let (flag, masked) = (self.buffer(role), masked || role == "mask");
                statements.push(Statement::Decide { number: self.number(), from: a, flag: flag.clone() });
                let (number, mut inside) = (self.number(), ready.clone());
                let mut body = self.block(&mut inside, depth + 1, masked);
                body.push(Statement::Decide {
                    number: self.number(),
                    from: self.pick(&inside),
                    flag: flag.clone(),
                });
                statements.push(if self.rng.bool() {
                    Statement::While {
                        number,
                        flag,
                        cap: self.rng.u32(1..5),
                        at_least_once: self.rng.bool(),
                        body,
                    }
                } else {
                    let otherwise = if role == "flag" {
                        self.block(&mut ready.clone(), depth + 1, masked)
                    } else {
                        vec![]
                    };
                    Statement::If { number, flag, body, otherwise }
                });
                continue;
            }
            let old = Some(self.pick(ready)).filter(|c| c.starts_with("local") && *c != a && *c != b);
            let c = match old {
                Some(c) if depth > 0 || self.rng.usize(..4) == 0 => c,
                _ if masked => continue,
                _ => self.buffer("local"),
            };
            ready.retain(|other| *other != c);
            ready.push(c.clone());
            statements.push(Statement::Mix { number: self.number(), a, b, c });
        }
        statements
    }

    pub fn graph(&self) -> Graph {
        self.graph_with(&mut |step, _| step)
    }

    /// `change` may alter each step, and is told whether it is a mix.
    pub fn graph_with(&self, change: &mut dyn FnMut(Step, bool) -> Step) -> Graph {
        let declare = |graph: Graph, name: &String| match (&name[..4], format!("i64[fits, {}]", width(name)))
        {
            ("inpu", of) => graph.input(name, &of),
            ("outp", of) => graph.output(name, &of),
            ("loca", of) => graph.local(name, &of),
            (role, _) => graph.local(name, if role == "flag" { "u8" } else { "u8[fits]" }),
        };
        steps(&self.statements, change)
            .into_iter()
            .fold(self.buffers.iter().fold(Graph::new("random"), declare), Graph::step)
    }

    fn start(&self, salt: usize) -> impl Iterator<Item = (&String, Vec<i64>)> {
        let values = move |name: &String| {
            (0..FITS * width(name)).map(|i| hash(i as i64, name.len() as i64, salt)).collect()
        };
        self.buffers.iter().filter(|name| name.starts_with("input")).map(move |name| (name, values(name)))
    }

    pub fn inputs(&self, salt: usize) -> Inputs {
        let array = |name: &str, values| Array2::from_shape_vec((FITS, width(name)), values).unwrap();
        self.start(salt).fold(Inputs::new(), |inputs, (name, values)| inputs.with(name, array(name, values)))
    }

    /// Every buffer's last value, and the number of mixes, from running the statements in order.
    pub fn interpret(&self, salt: usize) -> (HashMap<String, Vec<i64>>, u64) {
        let mut values = self.start(salt).map(|(name, values)| (name.clone(), values)).collect();
        let mixes = interpret(&self.statements, &mut values, None);
        (values, mixes)
    }
}

fn steps(statements: &[Statement], change: &mut dyn FnMut(Step, bool) -> Step) -> Vec<Step> {
    let bind = |port: &str, buffer: &str| format!("{port} = {buffer}");
    let step = |statement: &Statement| {
        let step = match statement {
            Statement::Mix { number, a, b, c } => {
                let step =
                    Step::op("mix").with("salt", *number as i64).reads([&*bind("a", a), &*bind("b", b)]);
                step.writes([&*bind("c", c)]).named(&number.to_string())
            }
            Statement::Decide { number, from, flag } => Step::op("decide")
                .reads([&*bind("from", from)])
                .writes([&*bind("flag", flag)])
                .named(&number.to_string()),
            Statement::If { number, flag, body, otherwise } => Step::when(flag, steps(body, change))
                .otherwise(steps(otherwise, change))
                .named(&number.to_string()),
            Statement::While { number, flag, cap, at_least_once, body } => {
                let step = Step::repeat(flag, *cap, steps(body, change)).named(&number.to_string());
                if *at_least_once { step.at_least_once() } else { step }
            }
        };
        change(step, matches!(statement, Statement::Mix { .. }))
    };
    statements.iter().map(step).collect()
}

fn interpret(statements: &[Statement], values: &mut HashMap<String, Vec<i64>>, mask: Option<&str>) -> u64 {
    let any = |values: &HashMap<String, Vec<i64>>, flag: &str| values[flag].contains(&1);
    let mut mixes = 0;
    for statement in statements {
        match statement {
            Statement::Mix { number, a, b, c } => {
                let (mut new, k) = (values.get(c).cloned().unwrap_or(vec![0; FITS * width(c)]), width(c));
                for fit in (0..FITS).filter(|&fit| mask.is_none_or(|mask| values[mask][fit] == 1)) {
                    let [a, b] =
                        [a, b].map(|name| values[name].chunks(width(name)).nth(fit).unwrap().iter().cycle());
                    new[fit * k..][..k]
                        .iter_mut()
                        .zip(a.zip(b))
                        .for_each(|(c, (a, b))| *c = hash(*a, *b, *number));
                }
                values.insert(c.clone(), new);
                mixes += 1;
            }
            Statement::Decide { from, flag, .. } => {
                let fits = 0..if flag.starts_with("mask") { FITS } else { 1 };
                values.insert(
                    flag.clone(),
                    fits.map(|fit| i64::from(values[from][fit * width(from)] % 3 != 0)).collect(),
                );
            }
            Statement::If { flag, body, otherwise, .. } => {
                let inside = Some(flag.as_str()).filter(|flag| flag.starts_with("mask")).or(mask);
                mixes += if any(values, flag) {
                    interpret(body, values, inside)
                } else {
                    interpret(otherwise, values, mask)
                };
            }
            Statement::While { flag, cap, at_least_once, body, .. } => {
                for trip in 0..*cap {
                    if !(any(values, flag) || (trip == 0 && *at_least_once)) {
                        break;
                    }
                    mixes += interpret(
                        body,
                        values,
                        Some(flag.as_str()).filter(|flag| flag.starts_with("mask")).or(mask),
                    );
                }
            }
        }
    }
    mixes
}

pub fn library() -> Library {
    Library::standard().with_op_type::<Mix>("mix").with_op("decide", Decide)
}

/// Hashes into its workspace, and copies from there.
#[derive(Deserialize)]
struct Mix {
    salt: usize,
    /// What it claims to cost.
    #[serde(default)]
    flops: f64,
    #[serde(default)]
    has_no_kernel: bool,
}

struct Decide;

fn source() -> Source {
    Source::new("random", include_str!("random.cu"))
}

impl Op for Mix {
    fn signature(&self) -> Signature {
        let reads = Signature::new()
            .reads("a", "i64[fits, i]")
            .reads("b", "i64[fits, j]")
            .reads("active", "u8[fits]?");
        reads.writes("c", "i64[fits, k]")
    }

    fn cost(&self, _: &Shapes) -> Cost {
        Cost { dense_flops: self.flops, ..Cost::default() }
    }

    fn cpu_workspace(&self, shapes: &Shapes) -> usize {
        shapes.dims(["k"])[0]
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        let ([i, j, k], a, b) = (call.dims(["i", "j", "k"]), call.read::<i64>("a"), call.read::<i64>("b"));
        let (c, scratch) = (call.write::<i64>("c"), bytemuck::cast_slice_mut::<f64, i64>(call.workspace()));
        for fit in call.active_fits() {
            (0..k).for_each(|x| scratch[x] = hash(a[fit * i + x % i], b[fit * j + x % j], self.salt));
            c[fit * k..][..k].copy_from_slice(scratch);
        }
    }

    fn cuda(&self, shapes: &Shapes, _: &GpuSpec) -> Option<Kernels> {
        let [fits, i, j, k] = shapes.dims(["fits", "i", "j", "k"]);
        let launch = |entry| {
            source().launch(entry, [fits, 1, 1], 128).args([fitgraph::device::Arg::Workspace(0)]).args([k])
        };
        let hash = launch("hash").args(["a", "b"]).args([i, j, self.salt]);
        (!self.has_no_kernel).then(|| Kernels::new([hash, launch("keep").args(["active", "c"])], fits * k))
    }
}

impl Op for Decide {
    fn signature(&self) -> Signature {
        Signature::new().reads("from", "i64[fits, k]").writes("flag", "u8[..]")
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        let ([k], from) = (call.dims(["k"]), call.read::<i64>("from"));
        call.write::<u8>("flag")
            .iter_mut()
            .enumerate()
            .for_each(|(fit, flag)| *flag = u8::from(from[fit * k] % 3 != 0));
    }

    fn cuda(&self, shapes: &Shapes, _: &GpuSpec) -> Option<Kernels> {
        Some(
            source()
                .launch("decide", [shapes.bytes("flag"), 1, 1], 1)
                .args(["from", "flag"])
                .args(shapes.dims(["k"]))
                .into(),
        )
    }
}
