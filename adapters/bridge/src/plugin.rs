//! Checks every `[[bridge]]`, and starts each under a lease of its own.

use pith_plugin::{Declaration, Host, Plugin, PluginError, run_leased};
use pith_relay::{BridgeInterests, Site};

use crate::{backlogs::Backlogs, config::Bridge, rules::Rule, runner, setup};

/// It must be added before the tiers, which ask other gateways for what the bridges carry out.
#[derive(Default)]
pub struct BridgePlugin;

impl Plugin for BridgePlugin {
    const NAME: &'static str = "bridge";
    const PROVIDES: &'static str = "Bridges to other MQTT brokers";

    type Config = Vec<Bridge>;

    fn declare(
        bridges: &mut Vec<Bridge>,
        declaration: &mut Declaration,
    ) -> Result<(), PluginError> {
        declaration.paths(bridges.iter_mut().flat_map(Bridge::paths));
        Ok(())
    }

    async fn start(&mut self, bridges: &Vec<Bridge>, host: &mut Host) -> Result<(), PluginError> {
        let backlogs = Backlogs::find(host, bridges).await?;
        let mut interests = Vec::new();
        for (place, config) in bridges.iter().enumerate() {
            let own = Site::of(host).await?.name;
            if config.name == own || bridges[..place].iter().any(|it| it.name == config.name) {
                return Err(
                    config.error("its name is taken; name it after the broker at its other end")
                );
            }
            let (rules, ..) = setup::prepare(&own, config).map_err(|it| config.error(it))?;
            interests.extend(rules.outward.iter().map(Rule::interest));
        }
        host.offer(BridgeInterests(interests.into()));
        backlogs.save(&host.context).await;
        for (config, taken) in bridges.iter().zip(&backlogs.taken) {
            let (site, config, names) = (Site::of(host).await?, config.clone(), taken.clone());
            let begin = move || runner::begin(site.clone(), config.clone(), names.clone());
            for job in run_leased(&host.context, &taken.owner, begin).await? {
                host.spawn(job);
            }
        }
        // This comes last, so that a bridge that is refused costs no backlog.
        backlogs.park_the_rest(host).await
    }
}
