//! Makes one device's stores, and carries data into and out of them.

use std::sync::Arc;

use crate::{
    Engine, Report, Result, Value,
    device::cuda::{Context, Event, Gpu, Memory, Owned, Stream},
    engine::{
        inputs::{Cell, Home},
        lock,
    },
    trace::{Kind, Label, Lane},
    value::{
        Layout,
        window::{Window, parts},
    },
};

/// Some of a buffer, wherever that lies.
pub struct Payload {
    pub name: String,
    pub from: Home,
    /// The layout of what lies there.
    pub layout: Layout,
    pub window: Option<Window>,
}

/// Copies into and out of one device's stores. On a GPU it has a stream of its own, so that several can work.
#[derive(Clone)]
pub enum Transfer {
    Cpu(Engine),
    Gpu(Arc<Owned<CopyStreams>>),
}

pub struct CopyStreams {
    stream: Stream,
    /// The stream that a device's transfers share, so that their tiles arrive in turn and not all at the end.
    uploads: Arc<Stream>,
    uploaded: Event,
    number: usize,
}

impl Payload {
    pub fn whole(name: &str, from: Home, layout: &Layout) -> Self {
        Self { name: name.into(), from, layout: layout.clone(), window: None }
    }

    pub fn of(name: &str, value: Value) -> Self {
        Self { name: name.into(), layout: value.layout(), from: Home::Unplaced(value), window: None }
    }

    /// Its value, if the host has that, with the window still to be applied.
    fn on_host(&self) -> Option<(Value, Option<&Window>)> {
        match (&self.from, &self.window) {
            // Other tiles are being written meanwhile, and a clone of the whole would make each copy it.
            (Home::Cell(cell), Some(window)) => Some((window.cut(lock(cell).as_ref()?), None)),
            (home, window) => Some((home.value()?, window.as_ref())),
        }
    }
}

impl Transfer {
    /// `beside` is another transfer of the same device.
    pub async fn new(
        engine: &Engine,
        gpu: Option<Arc<Gpu>>,
        beside: Option<&Self>,
        number: usize,
    ) -> Result<Self> {
        let Some(gpu) = gpu else { return Ok(Self::Cpu(engine.clone())) };
        let uploads =
            if let Some(Self::Gpu(streams)) = beside { Some(streams.uploads.clone()) } else { None };
        let streams = gpu.run(async move |context: &Context| {
            let uploads = uploads.map_or_else(|| Stream::new(context).map(Arc::new), Ok)?;
            Ok(CopyStreams { stream: Stream::new(context)?, uploads, uploaded: Event::new(context)?, number })
        });
        let streams = streams.await?;
        Ok(Self::Gpu(Arc::new(Owned::new(gpu, streams))))
    }

    pub fn gpu(&self) -> Option<Arc<Gpu>> {
        if let Self::Gpu(streams) = self { Some(streams.gpu.clone()) } else { None }
    }

    /// Stores of these sizes in bytes.
    pub async fn allocate(&self, sizes: Vec<usize>) -> Result<Vec<Home>> {
        let Self::Gpu(streams) = self else {
            return Ok(sizes.iter().map(|_| Home::Cell(Arc::default())).collect());
        };
        let copies = streams.clone();
        let allocate = async move |context: &Context| {
            let _work = context.recorder.work("allocate");
            let mut stores = Vec::new();
            for bytes in sizes {
                let memory = Memory::new(context, bytes)?;
                copies.stream.fill(&memory, 0..bytes, 0xFF)?;
                stores.push(Home::Device(Arc::new(Owned::new(copies.gpu.clone(), memory))));
            }
            context.idle(&copies.stream, || ()).await?;
            Ok(stores)
        };
        streams.gpu.run(allocate).await
    }

    /// Fills some of its device's stores.
    pub async fn deliver(&self, loads: Vec<(Payload, Home)>, report: &mut Report) -> Result<()> {
        match self {
            _ if loads.is_empty() => {}
            Self::Cpu(engine) => {
                let deliver = move || {
                    for (payload, to) in loads {
                        let value = payload
                            .on_host()
                            .map(|(value, window)| window.map_or(value.clone(), |window| window.cut(&value)));
                        let Home::Cell(cell) = to else { unreachable!("the CPU's stores are cells") };
                        *lock(&cell) = value;
                    }
                    Ok(())
                };
                engine.compute_as("move rows", deliver).await?;
            }
            Self::Gpu(streams) => {
                let copies = streams.clone();
                let deliver = async move |context: &Context| copies.deliver(context, loads).await;
                report.add(&streams.gpu.run(deliver).await?);
            }
        }
        Ok(())
    }

    /// Reads the whole of some of its device's stores.
    pub async fn fetch(&self, stores: Vec<Payload>, report: &mut Report) -> Result<Vec<Value>> {
        let (Self::Gpu(streams), false) = (self, stores.is_empty()) else {
            return Ok(stores
                .iter()
                .map(|store| store.from.value().unwrap_or_else(|| Value::poisoned(&store.layout)))
                .collect());
        };
        stores.iter().for_each(|store| report.downloaded(&store.name, store.layout.bytes()));
        report.host_syncs += stores.len() as u64;
        let copies = streams.clone();
        let fetch = |payload: &Payload, stream: &Stream| {
            let mut value = Value::poisoned(&payload.layout);
            stream.download(memory(&payload.from), 0, value.bytes_mut())?;
            Ok(value)
        };
        streams
            .gpu
            .run(async move |_: &Context| {
                stores.iter().map(|payload| fetch(payload, &copies.stream)).collect()
            })
            .await
    }

    /// Reads one of its device's stores into a window of a value on the host.
    pub async fn save(&self, store: Payload, cell: Cell, window: Window, report: &mut Report) -> Result<()> {
        let streams = match self {
            Self::Gpu(streams) => streams.clone(),
            Self::Cpu(engine) => {
                let paste = move || {
                    lock(&cell)
                        .iter_mut()
                        .zip(store.from.value())
                        .for_each(|(value, part)| window.paste(&part, value));
                    Ok(())
                };
                return engine.compute_as("move rows", paste).await;
            }
        };
        report.downloaded(&store.name, store.layout.bytes());
        report.host_syncs += 1;
        let gpu = streams.gpu.clone();
        let download = async move |_: &Context| {
            for value in lock(&cell).iter_mut() {
                for (i, run) in window.runs(&value.layout()).enumerate() {
                    streams.stream.download(
                        memory(&store.from),
                        i * run.len(),
                        &mut value.bytes_mut()[run],
                    )?;
                }
            }
            Ok(())
        };
        gpu.run(download).await
    }
}

impl Owned<CopyStreams> {
    async fn deliver(&self, context: &Context, loads: Vec<(Payload, Home)>) -> Result<Report> {
        let mut report = Report { host_syncs: 1, ..Report::default() };
        let device = context.traced_as;
        let size = |payload: &Payload| match &payload.window {
            Some(window) => payload.layout.resized(window.axis, window.range.len()).bytes(),
            None => payload.layout.bytes(),
        };
        let _span = context.recorder.open(|| {
            let largest = loads
                .iter()
                .map(|load| &load.0)
                .max_by_key(|payload| size(payload))
                .expect("there are loads");
            let name = format!("bring {}", largest.name);
            let bytes = loads.iter().map(|load| size(&load.0) as u64).sum();
            (
                Lane { device: Some(device), name: format!("copies {}", self.number) },
                Label { device, bytes, ..Label::new(Kind::Transfer, name) },
            )
        });
        for (payload, to) in &loads {
            if let Some((value, window)) = payload.on_host() {
                parts(&value, window)
                    .iter()
                    .try_for_each(|(offset, bytes)| self.uploads.upload(memory(to), *offset, bytes))?;
                report.uploaded(&payload.name, size(payload));
                continue;
            }
            let from = memory(&payload.from);
            let mut filled = 0;
            context.reach(from);
            let full = payload.window.is_none().then(|| 0..payload.layout.bytes());
            for run in payload.window.iter().flat_map(|window| window.runs(&payload.layout)).chain(full) {
                self.stream.copy(
                    memory(to).address(filled..filled + run.len()),
                    from.address(run.clone()),
                    run.len(),
                )?;
                filled += run.len();
            }
            if matches!(&payload.from, Home::Device(source) if !Arc::ptr_eq(&source.gpu, &self.gpu)) {
                report.bytes_between_devices += filled as u64;
            }
        }
        if !report.transfers.is_empty() {
            self.uploads.record(&self.uploaded)?;
            self.stream.wait(&self.uploaded)?;
        }
        context.idle(&self.stream, || ()).await?;
        Ok(report)
    }
}

fn memory(home: &Home) -> &Memory {
    let Home::Device(memory) = home else { unreachable!("a GPU's stores are its memory") };
    memory
}
