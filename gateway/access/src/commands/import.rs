//! `pith import`.

use std::{
    fs::{self, File},
    io::Write,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use encoding_rs::Encoding;
use miette::{IntoDiagnostic, Result, ensure};

use super::{mosquitto, print};
use crate::AccessError;

#[derive(Debug, clap::Subcommand)]
pub enum ImportCommand {
    /// Make pith.toml and users.toml from Mosquitto's listeners, passwords and ACL file
    Mosquitto {
        /// The site's mosquitto.conf
        conf: PathBuf,
        /// The folder to write to; files that exist are never replaced
        #[arg(long, value_name = "DIR", default_value = ".")]
        out: PathBuf,
        /// The encoding of the site's files, such as windows-1252 or latin1
        #[arg(long, value_name = "NAME", default_value = "utf-8", value_parser = encoding)]
        encoding: &'static Encoding,
    },
}

impl ImportCommand {
    pub fn run(self) -> Result<()> {
        print(self.write_files()?).map(drop)
    }

    /// Gives the report that [`Self::run`] prints.
    pub fn write_files(self) -> Result<String> {
        let Self::Mosquitto {
            conf,
            out,
            encoding,
        } = self;
        let (config_file, users_file) = (out.join("pith.toml"), out.join(mosquitto::USERS_FILE));
        for path in [&config_file, &users_file] {
            ensure!(
                path.symlink_metadata().is_err(),
                "{} exists; move it, or give --out another folder",
                path.display()
            );
        }
        let site = mosquitto::convert(&conf, encoding)?;
        ensure!(
            site.obstacles.is_empty(),
            help = "nothing was written; if the site can do without these lines, comment them out \
                    in a copy and import that",
            "without these lines, Pith would be more open than Mosquitto:\n{}",
            site.obstacles.join("\n")
        );
        let config = toml::to_string(&site.config).into_diagnostic()?;
        fs::create_dir_all(&out).map_err(|error| AccessError::file(&out, error))?;
        create(&users_file, &site.users.to_toml().into_diagnostic()?, 0o600)?;
        create(&config_file, &config, 0o644)?;

        let mut lines = vec![
            format!(
                "Wrote {} (rules: {})",
                config_file.display(),
                site.config.auth.rule.len()
            ),
            format!(
                "Wrote {} (users: {})",
                users_file.display(),
                site.users.user.len()
            ),
        ];
        for (heading, notes) in [("Skipped:", site.skipped), ("Differs:", site.differences)] {
            lines.extend((!notes.is_empty()).then(|| format!("\n{heading}")));
            lines.extend(notes.iter().map(|note| format!("  {note}")));
        }
        lines.push(format!(
            "\nStart it with: pith serve --config {}\n",
            config_file.display()
        ));
        Ok(lines.join("\n"))
    }
}

fn encoding(name: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label_no_replacement(name.as_bytes())
        .ok_or("name an encoding as the web does, such as windows-1252, latin1 or utf-16le")
}

fn create(path: &Path, text: &str, mode: u32) -> Result<(), AccessError> {
    let file = (File::options().write(true).create_new(true).mode(mode)).open(path);
    file.and_then(|mut file| {
        file.write_all(text.as_bytes())
            .and_then(|()| file.sync_all())
    })
    .map_err(|error| AccessError::file(path, error))
}
