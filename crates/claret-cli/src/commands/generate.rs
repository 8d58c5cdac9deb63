//! `claret generate`: streams a language model's reply to a prompt, or to each line of a chat.

use std::io::{self, IsTerminal, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Context, Result};
use claret::{Precision, SessionOptions};
use claret_generate::{Chat, Ending, GeneratorOptions, Reply, Settings};
use itertools::Itertools;

use crate::arguments::DeviceArguments;
use crate::report::printable;

#[derive(clap::Args)]
pub struct Arguments {
    /// A folder from onnxruntime-genai's builder or from optimum
    folder: PathBuf,
    /// What to answer [default: each line of standard input, as the turns of a chat]
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: Option<String>,
    /// A file that holds the prompt
    #[arg(long, value_name = "FILE", conflicts_with = "prompt")]
    prompt_file: Option<PathBuf>,
    /// An instruction to the model, which goes before the conversation
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    system: Option<String>,
    /// Continue the prompt's own text, with no chat template
    #[arg(long)]
    raw: bool,
    #[command(flatten)]
    reply: ReplyArguments,
    /// The ONNX file in the folder, such as onnx/model_q4.onnx [default: the one that
    /// genai_config.json names, or model.onnx, or the only one]
    #[arg(long)]
    file: Option<PathBuf>,
    /// The most tokens of a prompt that one run reads
    #[arg(long, value_name = "N", default_value_t = GeneratorOptions::DEFAULT_CHUNK)]
    chunk: NonZeroUsize,
    /// f32, or tf32, f16 or bf16 to trade accuracy for speed in matrix products
    #[arg(short, long, default_value_t)]
    precision: Precision,
    #[command(flatten)]
    device: DeviceArguments,
}

#[derive(clap::Args)]
struct ReplyArguments {
    /// Higher is more varied, and 0 takes the likeliest token [default: the folder's]
    #[arg(long, value_name = "T", allow_negative_numbers = true)]
    temperature: Option<f32>,
    /// Draw from this many of the likeliest tokens, or with 0 from all [default: the folder's]
    #[arg(long, value_name = "K")]
    top_k: Option<usize>,
    /// Draw from the likeliest tokens that have this share of the probability [default: the
    /// folder's]
    #[arg(long, value_name = "P", allow_negative_numbers = true)]
    top_p: Option<f32>,
    /// Make the draws repeatable
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// End a reply after this many tokens
    #[arg(long, value_name = "N")]
    max_tokens: Option<usize>,
    /// End a reply before this text or special token; may be repeated
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    stop: Vec<String>,
}

impl ReplyArguments {
    fn settings(&self) -> Settings {
        Settings::new()
            .temperature(self.temperature)
            .top_k(self.top_k)
            .top_p(self.top_p)
            .seed(self.seed)
            .max_tokens(self.max_tokens)
            .stop(&self.stop)
    }
}

impl Arguments {
    pub fn execute(self) -> Result<()> {
        let prompt = self.prompt()?;
        let settings = self.reply.settings();
        let mut chat = self.chat()?;
        match prompt {
            Some(prompt) => show(chat.send(&prompt, &settings)?),
            None => converse(&mut chat, &settings),
        }
    }

    fn prompt(&self) -> Result<Option<String>> {
        let Some(path) = &self.prompt_file else { return Ok(self.prompt.clone()) };
        let text = claret_files::read_text(path);
        text.map(Some).with_context(|| format!("cannot read {}", path.display()))
    }

    fn chat(&self) -> Result<Chat> {
        let session = self.device.configure(SessionOptions::new().precision(self.precision));
        let options = GeneratorOptions::new()
            .file(self.file.clone())
            .chunk(self.chunk)
            .session(self.device.tuned(session)?);
        let mut chat = options.open(&self.folder, &self.device.open()?)?.chat();
        if self.raw {
            chat = chat.raw();
        }
        if let Some(instruction) = &self.system {
            chat = chat.system(instruction);
        }
        Ok(chat)
    }
}

/// Answers each line of standard input.
fn converse(chat: &mut Chat, settings: &Settings) -> Result<()> {
    let mut lines = io::stdin().lines();
    loop {
        if io::stdin().is_terminal() {
            _ = write!(io::stderr(), "> ");
        }
        let Some(line) = lines.next() else { return Ok(()) };
        let line = line.context("cannot read standard input")?;
        if !line.trim().is_empty() {
            show(chat.send(&line, settings)?)?;
        }
    }
}

/// Streams `reply` to standard output, and then says on standard error how fast it came.
fn show(reply: &mut Reply) -> Result<()> {
    let mut out = io::stdout();
    let is_terminal = out.is_terminal();
    let streamed = reply.try_for_each(|piece| -> Result<()> {
        let piece = if is_terminal { harmless(&piece?) } else { piece? };
        out.write_all(piece.as_bytes())?;
        Ok(out.flush()?)
    });
    writeln!(out)?;
    streamed?;
    _ = writeln!(io::stderr(), "{}", summary(reply));
    Ok(())
}

/// The text with its lines and tabs, but no other control characters.
fn harmless(text: &str) -> String {
    text.split('\n').map(|line| line.split('\t').map(printable).join("\t")).join("\n")
}

fn summary(reply: &Reply) -> String {
    let usage = reply.usage();
    let seconds = usage.prompt_time.as_secs_f64();
    let mut summary = format!("prompt: {} tokens in {seconds:.2} s", usage.prompt_tokens);
    if usage.cached_tokens > 0 {
        summary += &format!(", after {} in the cache", usage.cached_tokens);
    }
    summary += &format!("; reply: {} tokens", usage.generated_tokens);
    if let Some(rate) = usage.tokens_per_second() {
        summary += &format!(" at {rate:.1} tokens/s");
    }
    if reply.ending() == Some(Ending::Length) {
        summary += ", cut short by --max-tokens";
    }
    summary
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_reply_cannot_steer_the_terminal() {
        assert_eq!(super::harmless("a\x1b[2J\n\té"), "a\\u{1b}[2J\n\té");
    }
}
