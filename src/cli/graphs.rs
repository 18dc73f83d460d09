//! `fitgraph run` and `fitgraph plan`.

use std::{fs, path::Path};

use fitgraph::{
    Engine, Error, Inputs, Outputs, Resident, Result, Value,
    device::GpuSpec,
    graph::{Graph, Library},
    plan::Target,
};

use super::{Failure, OTHER, args, print, tell, unwritten, warn};

pub async fn run(args: args::Run) -> Result<(), Failure> {
    let (engine, graph, inputs) = load(&args.job)?;
    if args.outputs.exists() && !args.outputs.is_dir() {
        return Err(refused(&args.outputs, "is not a folder").into());
    }
    let outputs = engine.run(&graph, inputs).await?;
    for (region, &times) in &outputs.report().capped {
        let how_often = if times > 1 { format!(" {times} times") } else { String::new() };
        warn(&[format!("the loop `{region}` stopped at its cap{how_often}, with its flag still set")]);
    }
    let _work = engine.recorder().work("write the outputs");
    write(&outputs, &args.outputs)?;
    Ok(print(&format!("{:#}", serde_json::json!(outputs.report())))?)
}

pub async fn plan(args: args::Plan) -> Result<(), Failure> {
    let (engine, graph, inputs) = load(&args.job)?;
    let simulated = |capability| GpuSpec::new(capability, 132);
    let plan = match args.simulate {
        Some(capability) => engine.plan(&graph, &inputs, Target::Gpu(simulated(capability)))?,
        None => engine.explain(&graph, &inputs, args.runs).await?,
    };
    if args.dot {
        return Ok(print(plan.to_dot().trim_end())?);
    } else if args.json {
        return Ok(print(&format!("{:#}", plan.to_json()))?);
    }
    // A plan for the CPU starts no GPU.
    let simulated = args.simulate.or((plan.target() == Target::Cpu).then_some(90)).map(simulated);
    print(&plan.to_string())?;
    match engine.forecast(&graph, &inputs, &[1, 2, 4, 8], simulated).await {
        Ok(forecast) => print(&format!("\n{forecast}"))?,
        Err(error) => tell(&format!("warning: there is no prediction for GPUs: {error}")),
    }
    Ok(())
}

fn load(job: &args::Job) -> Result<(Engine, Graph, Inputs)> {
    let _work = job.compute.recording.recorder().work("read the inputs");
    let mut library = Library::standard();
    for path in &job.with {
        library = library.with_graph(Graph::read(path)?);
    }
    let path = Path::new(&job.graph);
    let is_file = path.is_file() || path.extension().is_some() || path.components().count() > 1;
    let mut graph = if is_file { Graph::read(path)? } else { library.graph(&job.graph)? };
    for setting in &job.set {
        let malformed =
            || Error::Input { name: setting.clone(), problem: "is not of the form NAME=VALUE".into() };
        let (name, text) = setting.split_once('=').ok_or_else(malformed)?;
        // What is not a TOML value, such as a word with no quotes, is a string.
        graph = graph
            .set(name.trim(), text.trim().parse::<toml::Value>().unwrap_or_else(|_| text.trim().into()))?;
    }

    let files = fs::read_dir(&job.inputs).map_err(|error| refused(&job.inputs, error))?;
    let files: Vec<_> = files.filter_map(|file| file.ok()?.file_name().into_string().ok()).collect();
    let mut inputs = Inputs::new();
    for (name, dtype, optional) in graph.inputs() {
        let file = file_name(name)?;
        if optional && !files.contains(&file) {
            let near = files.iter().find(|present| {
                strsim::osa_distance(&present.to_lowercase(), &file.to_lowercase()) <= name.len() / 4
            });
            near.iter().for_each(|near| {
                tell(&format!("warning: there is no {file}, and {near} is not read instead"))
            });
            continue;
        }
        // A malformed type is left for validation to explain.
        if let Some(dtype) = dtype {
            inputs = inputs.with(name, &Resident::new(Value::read_npy(&job.inputs.join(file), dtype)?));
        }
    }
    Ok((job.compute.builder().library(library).build()?, graph, inputs))
}

/// Writes beside the folder's other files only once every output is whole.
fn write(outputs: &Outputs, folder: &Path) -> Result<(), Failure> {
    let names = outputs.iter().map(|(name, _)| file_name(name)).collect::<Result<Vec<_>>>()?;
    if let Some(path) = names.iter().map(|name| folder.join(name)).find(|path| path.is_dir()) {
        return Err(refused(&path, "is a folder").into());
    }
    let drafts = fs::create_dir_all(folder).and_then(|()| tempfile::tempdir_in(folder));
    let drafts = drafts.map_err(|error| refused(folder, error.kind()))?;
    for ((_, value), name) in outputs.iter().zip(&names) {
        value.write_npy(&drafts.path().join(name)).map_err(|error| Failure(OTHER, error.to_string()))?;
    }
    let keep = |name: &String| {
        fs::rename(drafts.path().join(name), folder.join(name)).map_err(unwritten(&folder.join(name)))
    };
    names.iter().try_for_each(keep)
}

/// A graph from elsewhere must not reach outside the folders that it is given.
fn file_name(buffer: &str) -> Result<String> {
    if buffer.contains(['/', '\\', ':']) {
        return Err(Error::Input { name: buffer.into(), problem: "cannot be the name of a file".into() });
    }
    Ok(format!("{buffer}.npy"))
}

fn refused(path: &Path, problem: impl ToString) -> Error {
    Error::File { path: path.into(), problem: problem.to_string().into() }
}
