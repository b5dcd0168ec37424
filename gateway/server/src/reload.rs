//! `pith reload`: SIGHUP, with an answer.

use clap::Args;
use miette::{IntoDiagnostic, Result, WrapErr, bail};
use pith_store::control;

use crate::config::Location;

#[derive(Args)]
pub struct ReloadArgs {
    #[command(flatten)]
    location: Location,
    /// Take schemas that change what the bytes of a message in use mean
    #[arg(long)]
    accept_breaking: bool,
}

impl ReloadArgs {
    pub fn run(self) -> Result<()> {
        // The gateway is asked even if the file is wrong, so that it logs and counts the failure.
        let config = self.location.load();
        let data = match &config {
            Ok(config) => config.data().to_owned(),
            Err(_) => self.location.guess_data(),
        };
        let verdict = control::reload(&data, self.accept_breaking && config.is_ok());
        if let Ok(Some(Err(why))) = verdict {
            bail!("the reload failed: {why}");
        }
        config?;
        let data = data.display();
        let verdict = (verdict.into_diagnostic())
            .wrap_err_with(|| format!("cannot reach the gateway in {data}"))?;
        match verdict.and_then(Result::ok).as_deref() {
            Some([]) => eprintln!("Reloaded."),
            Some(waiting) => eprintln!(
                "Reloaded, except for these keys, which take effect at the next start: {}",
                waiting.join(", ")
            ),
            None => bail!("no gateway runs in {data}; give its --config or --data"),
        }
        Ok(())
    }
}
