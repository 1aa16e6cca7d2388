//! A sentence model that runs inside weir, on the CPU.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use parking_lot::Mutex;
use rten::{Model, RunOptions, ThreadPool};
use rten_tensor::NdTensor;
use rten_tensor::prelude::*;
use rten_text::tokenizer::{EncodeOptions, Tokenizer};
use tokio::sync::{OnceCell, mpsc, oneshot};

use super::download;
use crate::upstream::Client;

/// The ONNX export of sentence-transformers/all-MiniLM-L6-v2 (Apache-2.0), at a fixed revision.
const USUAL_NAME: &str = "all-MiniLM-L6-v2";
const USUAL_SOURCE: &str =
    "Xenova/all-MiniLM-L6-v2/resolve/751bff37182d3f1213fa05d7196b954e230abad9";
const TOKENIZER: &str = "tokenizer.json";
/// The first is the one that is fetched.
const WEIGHTS: [&str; 3] = ["onnx/model_quantized.onnx", "onnx/model.onnx", "model.onnx"];
/// Such models are trained on no more.
const MOST_TOKENS: usize = 256;
const MOST_WAITING: usize = 64;

#[derive(Clone, Debug)]
pub struct LocalModel {
    pub(super) name: String,
    folder: PathBuf,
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

/// Each has a thread of its own, so that no request waits behind a backlog.
#[derive(Clone, Copy)]
pub enum Urgency {
    Request,
    Background,
}

type Task = (String, oneshot::Sender<Result<Vec<f32>>>);

/// A model that is loaded.
#[derive(Clone)]
pub struct Running([mpsc::Sender<Task>; 2]);

/// By their folders, which the config bounds.
#[derive(Default)]
pub struct LocalModels(Mutex<HashMap<PathBuf, Arc<OnceCell<Running>>>>);

impl LocalModels {
    /// `None` until it has been loaded.
    pub fn running(&self, model: &LocalModel) -> Option<Running> {
        self.0.lock().get(&model.folder)?.get().cloned()
    }

    /// Fetches and loads it, unless that is done.
    pub async fn load(
        &self,
        client: &Client,
        model: &LocalModel,
        shows_progress: bool,
    ) -> Result<Running> {
        let cell = self
            .0
            .lock()
            .entry(model.folder.clone())
            .or_default()
            .clone();
        let load = async || {
            for name in [TOKENIZER, WEIGHTS[0]]
                .into_iter()
                .filter(|name| model.is_fetched && !model.folder.join(name).exists())
            {
                download::fetch(
                    client,
                    &format!("{USUAL_SOURCE}/{name}"),
                    &model.folder.join(name),
                    shows_progress,
                )
                .await?;
            }
            let running = tokio::task::block_in_place(|| Running::start(&model.folder))?;
            running.embed("Ready.", Urgency::Request).await?;
            tracing::info!("the embedding model is ready");
            anyhow::Ok(running)
        };
        cell.get_or_try_init(load).await.cloned()
    }
}

impl Running {
    fn start(folder: &Path) -> Result<Self> {
        let weights = WEIGHTS
            .iter()
            .map(|name| folder.join(name))
            .find(|file| file.exists());
        let weights =
            weights.with_context(|| format!("{} holds no {}", folder.display(), WEIGHTS[1]))?;
        let model = Model::load_file(&weights)
            .map_err(|error| anyhow!("cannot load {}: {error}", weights.display()))?;
        let (model, vocabulary) = (
            Arc::new(model),
            crate::files::read_text(&folder.join(TOKENIZER)).map_err(anyhow::Error::msg)?,
        );
        let worker = || {
            let (sender, mut tasks) = mpsc::channel::<Task>(MOST_WAITING);
            let (model, vocabulary) = (model.clone(), vocabulary.clone());
            std::thread::Builder::new()
                .name("embeddings".into())
                .spawn(move || {
                    let (tokenizer, pool) = (
                        Tokenizer::from_json(&vocabulary),
                        Arc::new(ThreadPool::with_num_threads(1)),
                    );
                    while let Some((text, answer)) = tasks.blocking_recv() {
                        if !answer.is_closed() {
                            let tokenizer = tokenizer
                                .as_ref()
                                .map_err(|error| anyhow!("cannot read {TOKENIZER}: {error}"));
                            let run = std::panic::AssertUnwindSafe(|| {
                                embedding(&model, tokenizer?, &pool, &text)
                            });
                            let _ = answer.send(
                                std::panic::catch_unwind(run).unwrap_or_else(|_| Ok(Vec::new())),
                            );
                        }
                    }
                })?;
            anyhow::Ok(sender)
        };
        Ok(Self([worker()?, worker()?]))
    }

    pub async fn embed(&self, text: &str, urgency: Urgency) -> Result<Vec<f32>> {
        let (answer, answered) = oneshot::channel();
        self.0[urgency as usize]
            .send((text.to_owned(), answer))
            .await
            .ok()
            .context("the model has stopped")?;
        answered.await?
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
    let (ids, shape) = (
        encoded
            .token_ids()
            .iter()
            .map(|id| *id as i32)
            .collect::<Vec<_>>(),
        [1, encoded.token_ids().len()],
    );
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
