//! `actonce completions` and `actonce man`, which come from the same definition as `--help`.

use std::{fs, path::PathBuf, process::ExitCode};

use anyhow::Context;
use clap::CommandFactory;

use super::{Arguments, output};

#[derive(clap::Args)]
pub struct CompletionsArgs {
    shell: clap_complete::Shell,
}

impl CompletionsArgs {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        // The generator panics if its reader goes away.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Arguments::command(), "actonce", &mut script);
        output::say(String::from_utf8(script)?.trim_end())?;
        Ok(ExitCode::SUCCESS)
    }
}

#[derive(clap::Args)]
pub struct ManArgs {
    /// Where to write them, such as ~/.local/share/man/man1. It is made if it is missing.
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

impl ManArgs {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        fs::create_dir_all(&self.folder)
            .and_then(|()| clap_mangen::generate_to(Arguments::command(), &self.folder))
            .with_context(|| format!("{:?} cannot be written. Choose another folder", self.folder))?;
        Ok(ExitCode::SUCCESS)
    }
}
