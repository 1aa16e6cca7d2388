//! A sentence model that runs inside weir, on the CPU.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use parking_lot::Mutex;
use rten::{Model, RunOptions, ThreadPool};
use rten_tensor::NdTensor;
use rten_tensor::prelude::*;
use rten_text::tokenizer::{EncodeOptions, Tokenizer};
use tokio::sync::{OnceCell, mpsc, oneshot};

use super::download::{self, Progress};
use crate::upstream::Client;

/// The ONNX export of sentence-transformers/all-MiniLM-L6-v2 (Apache-2.0), at a fixed revision.
const USUAL_NAME: &str = "all-MiniLM-L6-v2";
const USUAL_SOURCE: &str =
    "Xenova/all-MiniLM-L6-v2/resolve/751bff37182d3f1213fa05d7196b954e230abad9";
const TOKENIZER: &str = "tokenizer.json";
/// The places where a model's folder may have its weights. weir fetches the first.
const WEIGHTS: [&str; 3] = ["onnx/model_quantized.onnx", "onnx/model.onnx", "model.onnx"];
/// Sentence models are trained on no longer texts, so the rest of one is cut off.
const MOST_TOKENS: usize = 256;
const MOST_WAITING: usize = 64;

#[derive(Clone, Debug)]
pub struct LocalModel {
    pub(super) name: String,
    folder: PathBuf,
    /// Whether weir downloads the files that the folder lacks.
    is_fetched: bool,
}

impl LocalModel {
    pub fn usual(data_dir: &Path) -> Self {
        Self {
            name: format!("local {USUAL_NAME}"),
            folder: data_dir.join("models").join(USUAL_NAME),
            is_fetched: true,
        }
    }

    pub fn in_folder(folder: PathBuf) -> Self {
        let name = format!("local {}", folder.file_name().unwrap_or_default().display());
        Self {
            name,
            folder,
            is_fetched: false,
        }
    }
}

/// Chooses one of a model's two threads, so that no request waits behind a backlog.
#[derive(Clone, Copy)]
pub enum Urgency {
    Request,
    Background,
}

struct Task {
    text: String,
    answer: oneshot::Sender<Result<Vec<f32>>>,
}

/// A model that is loaded.
#[derive(Clone)]
pub struct Running {
    for_requests: mpsc::Sender<Task>,
    for_background: mpsc::Sender<Task>,
}

/// The loaded models, by their folders. The config bounds them.
#[derive(Default)]
pub struct LocalModels(Mutex<HashMap<PathBuf, Arc<OnceCell<Running>>>>);

impl LocalModels {
    /// `None` until the model has been loaded.
    pub fn running(&self, model: &LocalModel) -> Option<Running> {
        self.0.lock().get(&model.folder)?.get().cloned()
    }

    /// Fetches and loads the model, unless that is done.
    pub async fn load(
        &self,
        client: &Client,
        model: &LocalModel,
        progress: Progress,
    ) -> Result<Running> {
        let cell = self
            .0
            .lock()
            .entry(model.folder.clone())
            .or_default()
            .clone();
        let running = cell.get_or_try_init(|| Running::load(client, model, progress));
        running.await.cloned()
    }
}

impl Running {
    pub async fn embed(&self, text: &str, urgency: Urgency) -> Result<Vec<f32>> {
        let thread = match urgency {
            Urgency::Request => &self.for_requests,
            Urgency::Background => &self.for_background,
        };
        let (answer, answered) = oneshot::channel();
        let text = text.to_owned();
        let sent = thread.send(Task { text, answer }).await;
        sent.ok().context("the model has stopped")?;
        answered.await?
    }

    async fn load(client: &Client, model: &LocalModel, progress: Progress) -> Result<Self> {
        for name in [TOKENIZER, WEIGHTS[0]] {
            let file = model.folder.join(name);
            if model.is_fetched && !file.exists() {
                download::fetch(client, &format!("{USUAL_SOURCE}/{name}"), &file, progress).await?;
            }
        }
        let running = tokio::task::block_in_place(|| Self::start(&model.folder))?;
        // A first text shows now whether the files can be used.
        running.embed("Ready.", Urgency::Request).await?;
        tracing::info!("the embedding model is ready");
        Ok(running)
    }

    fn start(folder: &Path) -> Result<Self> {
        let weights = WEIGHTS
            .iter()
            .map(|name| folder.join(name))
            .find(|file| file.exists())
            .with_context(|| format!("{} holds no {}", folder.display(), WEIGHTS[1]))?;
        let model = Model::load_file(&weights)
            .map_err(|error| anyhow!("cannot load {}: {error}", weights.display()))?;
        let model = Arc::new(model);
        let vocabulary =
            crate::files::read_text(&folder.join(TOKENIZER)).map_err(anyhow::Error::msg)?;
        Ok(Self {
            for_requests: start_thread(model.clone(), vocabulary.clone())?,
            for_background: start_thread(model, vocabulary)?,
        })
    }
}

fn start_thread(model: Arc<Model>, vocabulary: String) -> Result<mpsc::Sender<Task>> {
    let (sender, tasks) = mpsc::channel(MOST_WAITING);
    std::thread::Builder::new()
        .name("embeddings".into())
        .spawn(move || serve(&model, &vocabulary, tasks))?;
    Ok(sender)
}

/// Answers tasks until the model is dropped. A text that makes the runtime panic gets an empty
/// embedding.
fn serve(model: &Model, vocabulary: &str, mut tasks: mpsc::Receiver<Task>) {
    let tokenizer = Tokenizer::from_json(vocabulary);
    let pool = Arc::new(ThreadPool::with_num_threads(1));
    while let Some(task) = tasks.blocking_recv() {
        if task.answer.is_closed() {
            continue;
        }
        let embedded = match &tokenizer {
            Ok(tokenizer) => {
                let run = AssertUnwindSafe(|| embedding(model, tokenizer, &pool, &task.text));
                catch_unwind(run).unwrap_or_else(|_| Ok(Vec::new()))
            }
            Err(error) => Err(anyhow!("cannot read {TOKENIZER}: {error}")),
        };
        let _ = task.answer.send(embedded);
    }
}

/// The sum of the model's states for each token, which points where their mean does.
fn embedding(
    model: &Model,
    tokenizer: &Tokenizer,
    pool: &Arc<ThreadPool>,
    text: &str,
) -> Result<Vec<f32>> {
    let options = EncodeOptions {
        max_chunk_len: Some(MOST_TOKENS),
        ..EncodeOptions::default()
    };
    let Ok(encoded) = tokenizer.encode(text, Some(options)) else {
        return Ok(Vec::new());
    };
    let ids: Vec<i32> = encoded.token_ids().iter().map(|id| *id as i32).collect();
    let shape = [1, ids.len()];
    let inputs = [
        ("input_ids", NdTensor::from_data(shape, ids)),
        ("attention_mask", NdTensor::full(shape, 1)),
        ("token_type_ids", NdTensor::zeros(shape)),
    ];
    let inputs = inputs
        .into_iter()
        .filter_map(|(name, tensor)| Some((model.find_node(name)?, tensor.into())))
        .collect();
    let output = *model
        .output_ids()
        .first()
        .context("the model has no output")?;
    let [states] = model.run_n(
        inputs,
        [output],
        Some(RunOptions::default().with_thread_pool(Some(pool.clone()))),
    )?;
    let states: NdTensor<f32, 3> = states.try_into()?;
    Ok((0..states.size(2))
        .map(|dimension| states.slice((0, .., dimension)).iter().sum())
        .collect())
}
