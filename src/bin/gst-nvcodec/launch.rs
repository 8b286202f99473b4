//! A pipeline as the words of a gst-launch line, which can be run or printed.

use std::fmt::{self, Display};
use std::path::Path;

use gst::prelude::*;
use gstnvcodec::command::error::Result;

use crate::output::error;

#[derive(Default)]
pub struct Line {
    /// The words of each chain of linked elements.
    chains: Vec<Vec<String>>,
}

impl Line {
    /// Starts a new row of the printed line.
    pub fn row(&mut self) -> &mut Self {
        self.chains.push(Vec::new());
        self
    }

    /// Adds text of our own, which is split at its spaces.
    pub fn words(&mut self, text: impl Display) -> &mut Self {
        for word in text.to_string().split_whitespace() {
            self.word(word.into());
        }
        self
    }

    /// Sets a property to any text. A backslash keeps the parser from reading a meaning into a character.
    pub fn text(&mut self, property: &str, value: &str) -> &mut Self {
        let word = match value.chars().all(is_plain) {
            true => format!("{property}={value}"),
            false => {
                let escaped = value.replace('\\', "\\\\").replace('"', "\\\"");
                format!("{property}=\"{escaped}\"")
            }
        };
        self.word(word);
        self
    }

    pub fn path(&mut self, property: &str, path: &Path) -> Result<&mut Self> {
        let text = path.to_str().ok_or_else(|| {
            let name = path.display();
            error!(
                NotFound,
                "GStreamer cannot open {name}, because the name is not UTF-8; rename it"
            )
        })?;
        Ok(self.text(property, text))
    }

    pub fn build(&self) -> Result<gst::Pipeline> {
        let words = Vec::from_iter(self.chains.iter().flatten().map(String::as_str));
        let built = gst::parse::launchv_full(&words, None, gst::ParseFlags::FATAL_ERRORS);
        let built = built.map_err(|cause| {
            error!(
                MissingPlugin,
                "cannot build the pipeline: {cause}; `gst-nvcodec doctor` checks the installation"
            )
        })?;
        Ok(built.downcast().expect("several elements make a pipeline"))
    }

    fn word(&mut self, word: String) {
        match self.chains.last_mut() {
            Some(chain) => chain.push(word),
            None => self.chains.push(vec![word]),
        }
    }
}

/// What to put before a printed line, so that these elements have the ranks there that they have here.
pub fn ranks(elements: &[&str]) -> String {
    const VARIABLE: &str = "GST_PLUGIN_FEATURE_RANK";
    let rank = |name: &&str| {
        let rank = i32::from(gst::ElementFactory::find(name)?.rank());
        Some(format!("{name}:{rank}"))
    };
    let given = std::env::var(VARIABLE).ok().filter(|it| !it.is_empty());
    let ranks = Vec::from_iter(given.into_iter().chain(elements.iter().filter_map(rank)));
    let ranks = glib::shell_quote(ranks.join(","));
    format!("{VARIABLE}={} ", ranks.display())
}

/// Whether a character means nothing to the shell or to gst-launch inside a value.
fn is_plain(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || "_-./:%".contains(letter)
}

/// The command for a POSIX shell.
impl Display for Line {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "gst-launch-1.0 -e")?;
        for chain in &self.chains {
            write!(out, " \\\n ")?;
            for word in chain {
                match word == "!" || word.chars().all(|it| is_plain(it) || "=,".contains(it)) {
                    true => write!(out, " {word}")?,
                    false => write!(out, " {}", glib::shell_quote(word).display())?,
                }
            }
        }
        writeln!(out)
    }
}
