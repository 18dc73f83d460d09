//! An engine that lasts from one request to the next.

use std::{env, path::PathBuf};

use fitgraph::{
    Engine, GpuMode,
    fit::Predictor,
    graph::{Graph, Library},
    trace::Recorder,
};
use serde::Deserialize;

use crate::{Answer, Failure, Guarded, Host, Result, check_process, fits, models, request::parse};

pub struct Session(Guarded<Engine>);

#[derive(Default, Deserialize)]
#[serde(default)]
struct Settings {
    gpu: Option<String>,
    devices: Vec<usize>,
    shares: Vec<f64>,
    memory_limit: Option<String>,
    precision: Option<String>,
    threads: u16,
    cache: Option<PathBuf>,
    trace: bool,
    /// The text of graphs that others may call.
    graphs: Vec<String>,
}

impl Session {
    /// The settings and their variables are those of the command line.
    pub fn new(settings: &str) -> Result<Self> {
        check_process()?;
        let settings: Settings = parse(settings)?;
        let mode =
            settings.gpu.or(env::var("FITGRAPH_GPU").ok()).map_or(Ok(GpuMode::Auto), |mode| mode.parse())?;
        let add =
            |library: Library, text: &String| text.parse::<Graph>().map(|graph| library.with_graph(graph));
        let mut builder = Engine::builder(mode)
            .library(settings.graphs.iter().try_fold(Library::standard(), add)?)
            .threads(settings.threads.into())
            .shares(settings.shares)
            .recorder(if settings.trace { Recorder::new() } else { Recorder::default() });
        if !settings.devices.is_empty() {
            builder = builder.devices(settings.devices);
        }
        if let Some(precision) = settings.precision {
            builder = builder.precision(precision.parse()?);
        }
        if let Some(size) = settings.memory_limit {
            let refused = |_| {
                Failure::Option(format!("`memory_limit` is `{size}`: write a size such as 500MB or 8GiB"))
            };
            builder = builder.memory_limit(parse_size::parse_size(&size).map_err(refused)? as usize);
        }
        if let Some(folder) = settings.cache.or(env::var_os("FITGRAPH_CACHE").map(PathBuf::from)) {
            builder = builder.cache(Some(folder));
        }
        Ok(Self(Guarded::new(builder.build()?)))
    }

    pub fn engine(&self) -> Result<&Engine> {
        check_process().map(|()| &*self.0)
    }

    /// `models` are those that the request is about or, for a fit, any that it starts from.
    pub fn ask(
        &self,
        verb: &str,
        request: &str,
        models: &[Predictor],
        host: &mut dyn Host,
    ) -> Result<Answer> {
        let engine = self.engine()?;
        match (verb, models) {
            ("fit", _) => fits::formula(engine, parse(request)?, models.first(), host),
            ("traits", _) => crate::traits::once(self, request, models.first(), host),
            ("load", []) => models::load(parse(request)?, host),
            ("save", [model]) => models::save(model, parse(request)?, host),
            ("predict", [model]) => models::predict(engine, model, parse(request)?, host),
            ("check", [model]) => models::check(engine, model, parse(request)?, host),
            ("contrast", [model]) => models::contrast(model, parse(request)?, host),
            ("compare", [a, b]) => models::compare(a, b, host),
            ("plot", [model]) => models::plot(model, parse(request)?, host),
            ("export", [model]) => models::export(model, parse(request)?, host),
            ("effects", [model]) => Ok(models::effects(model, host)),
            ("case", []) => Ok(fits::case(parse(request)?, host)),
            ("reach", []) => fits::reach(parse(request)?, host),
            _ => Err(Failure::Option(format!("there is no request `{verb}` of {} models", models.len()))),
        }
    }

    /// Fits a design and penalties that are given as arrays.
    pub fn fit_matrices(
        &self,
        matrices: fitgraph::model::Matrices,
        request: &str,
        host: &mut dyn Host,
    ) -> Result<Answer> {
        fits::matrices(self.engine()?, matrices, parse(request)?, host)
    }
}
