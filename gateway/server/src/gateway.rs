//! Puts the parts together, reloads them and stops them.

use std::{net::SocketAddr, num::NonZeroUsize, sync::Arc, thread, time::Duration};

use metrics_exporter_prometheus::PrometheusBuilder;
use miette::{IntoDiagnostic, Report, Result, WrapErr};
use pith_access::{Places, Policy};
use pith_broker::{Broker, Settings, Setup, Topics};
use pith_cluster::{JetStream, Retention};
use pith_console::Console;
use pith_model::Catalog;
use pith_rest::Api;
use pith_store::{Coordinator, Embedded, Standalone, Store, control};
use tokio::{
    sync::{SetOnce, mpsc, watch},
    task::JoinSet,
};

use crate::{
    config::{Config, Flags, Written},
    home_assistant, http,
    listeners::{self, Certificate, MqttListeners},
    log, meters,
    shared::{self, Member},
    transports::{self, frames, mavlink},
};

/// Every worker reads every entry, so more of them stop paying.
const MOST_WORKERS: usize = 8;
const STOP_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Copy)]
pub struct Addresses {
    pub mqtt: SocketAddr,
    pub compact: SocketAddr,
    pub http: SocketAddr,
}

pub struct Gateway {
    pub addresses: Addresses,
    pub broker: Arc<Broker>,
    pub compact: pith_compact::Adapter,
    /// What `pith user` and `pith restore` ask for.
    pub requests: mpsc::Receiver<control::Request>,
    api: Arc<Api>,
    /// As at the start. The keys that a reload applies are not kept up to date here.
    config: Config,
    written: Written,
    hosts: watch::Sender<Vec<String>>,
    home_assistant: watch::Sender<home_assistant::Config>,
    store: Arc<Embedded>,
    cluster: Option<Arc<JetStream>>,
    member: Option<Arc<Member>>,
    certificates: Vec<Certificate>,
    listeners: JoinSet<()>,
}

/// Reads the schemas, users and rules that `config` names, for the listeners of `running`.
fn setup(config: &Config, running: &Config, accepts_breaking: bool) -> Result<Setup> {
    let catalog = pith_compiler::load(&config.schemas)?;
    let places = Places::files(&config.auth, running.data());
    assemble(config, running, catalog, &places, accepts_breaking)
}

/// As [`setup`], with the schemas, users and devices from anywhere.
pub fn assemble(
    config: &Config,
    running: &Config,
    mut catalog: Catalog,
    places: &Places,
    accepts_breaking: bool,
) -> Result<Setup> {
    if running.mavlink.is_some() {
        mavlink::warn_without_set(&catalog);
    }
    let policy = Policy::load_from(&config.auth, places, running.is_exposed())?;
    catalog.name_nodes(policy.device_names());
    let catalog = Arc::new(catalog);
    Ok(Setup {
        policy: Arc::new(policy.with_catalog(catalog.clone())),
        catalog,
        views: config.view.clone(),
        topics: Topics {
            priorities: config.priority.clone(),
            history: config.history.clone(),
            decoders: Vec::new(),
        },
        accepts_breaking,
    })
}

pub fn causes(error: &Report) -> String {
    let causes = error.chain().map(ToString::to_string);
    causes.collect::<Vec<_>>().join(": ")
}

fn rest_setup(config: &Config, running: &Config, member: Option<&Member>) -> pith_rest::Setup {
    let file = || Places::files(&config.auth, running.data()).users;
    pith_rest::Setup {
        config: config.rest.clone(),
        users: member.map_or_else(file, Member::users),
        search_index: running.data().join("search.sqlite"),
    }
}

fn reload_by(requests: mpsc::Sender<control::Request>) -> pith_rest::Reload {
    Box::new(move || {
        let requests = requests.clone();
        Box::pin(async move {
            let (reply, outcome) = tokio::sync::oneshot::channel();
            let request = control::Request::Reload {
                accepts_breaking: false,
                reply,
            };
            requests.send(request).await.ok()?;
            outcome.await.ok()
        })
    })
}

impl Gateway {
    /// `None` if the gateway has lost its place in the cluster meanwhile, and must start again.
    pub async fn start(
        config: Config,
        written: Written,
        accepts_breaking: bool,
    ) -> Result<Option<Self>> {
        let joined = SetOnce::<Arc<JetStream>>::new();
        let started = tokio::select! {
            started = Self::try_start(config, written, accepts_breaking, &joined) => started,
            // Without a lease, NATS rejects our writes, so the start would hang.
            cause = async { joined.wait().await.ousted().await } => {
                tracing::error!(cause, "starting again");
                return Ok(None);
            }
        };
        if let (Err(_), Some(cluster)) = (&started, joined.get()) {
            // Or the others would wait for it until they find it dead.
            let _ = cluster.leave().await;
        }
        started.map(Some)
    }

    async fn try_start(
        config: Config,
        written: Written,
        accepts_breaking: bool,
        joined: &SetOnce<Arc<JetStream>>,
    ) -> Result<Self> {
        let metrics = PrometheusBuilder::new()
            .install_recorder()
            .into_diagnostic()?;
        meters::describe();
        for result in ["ok", "failed"] {
            metrics::counter!("pith_reloads_total", "result" => result).increment(0);
        }
        // The store comes first: it may hold a restore that brings the users.
        let store = Arc::new(Embedded::open(config.data(), &config.store).into_diagnostic()?);
        let (web, web_certificate) = http::Listener::bind(&config.http)?;
        if config.cluster.url.is_some() {
            let probes = web.clone().serve(http::routes(metrics.clone(), None), None);
            let stated = |key, value| written.has(key).then_some(value);
            let retention = Retention {
                max_age_s: stated("store.max_age_s", config.store.max_age_s),
                max_bytes: stated("store.max_bytes", config.store.max_bytes),
            };
            tokio::select! {
                cluster = JetStream::join(&config.cluster, retention) => {
                    let _ = joined.set(Arc::new(cluster.into_diagnostic()?));
                }
                () = probes => {}
            }
        }
        let cluster = joined.get().cloned();
        let (shared, coordinator): (Arc<dyn Store>, Arc<dyn Coordinator>) = match &cluster {
            Some(cluster) => (cluster.clone(), cluster.clone()),
            None => {
                let standalone = Arc::new(Standalone::new(store.clone()));
                (standalone.clone(), standalone)
            }
        };
        shared::mark(config.data(), cluster.is_some())?;
        let hosts = watch::Sender::new(config.rest.hosts.clone());
        let mqtt = MqttListeners::bind(&config.mqtt, hosts.subscribe())?;
        let (member, setup) = match cluster.clone() {
            Some(cluster) => {
                let (member, setup) = Member::join(cluster, &config, accepts_breaking).await?;
                (Some(member), setup)
            }
            None => (None, setup(&config, &config, accepts_breaking)?),
        };

        let cores = thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let workers = (cores / 2).clamp(1, MOST_WORKERS);
        let settings = Settings {
            limits: config.limits.clone(),
            overlap: config.mqtt.overlap,
            workers,
        };
        let broker = Broker::start(shared.clone(), settings, setup)
            .await
            .into_diagnostic()?;
        let context = broker.context(coordinator);
        let mut listeners = JoinSet::new();
        if let Some(member) = member.clone() {
            listeners.spawn(member.attach(broker.clone()).await?);
        }
        // Before any listener, so that its subscriptions miss nothing and cancellations hold.
        let (request, requests) = mpsc::channel(1);
        let api = Api::start(
            context.clone(),
            rest_setup(&config, &config, member.as_deref()),
            reload_by(request.clone()),
        )
        .await
        .into_diagnostic()?;
        let home_assistant =
            home_assistant::start(&context, &config.home_assistant, &mut listeners).await;
        let (listener, tier_certificate) = listeners::bind_tier(&config.tier)?;
        let relay = pith_relay::Setup {
            name: config.name.clone(),
            bridges: &config.bridge,
            tier: &config.tier,
            listener,
            max_age_s: (cluster.as_ref()).map_or(config.store.max_age_s, |it| it.max_age_s()),
        };
        let links = pith_relay::start(&context, relay, &mut listeners)
            .await
            .into_diagnostic()?;
        let mut compact = pith_compact::start(context.clone(), &config.compact)
            .await
            .into_diagnostic()?;
        let secured = transports::attach(&config, &mut compact).await?;

        let addresses = Addresses {
            mqtt: mqtt.main_address(),
            compact: compact.address(),
            http: web.address,
        };
        listeners.spawn(api.clone().run());
        let commands = control::serve(config.data(), store.clone(), request);
        listeners.spawn(
            commands
                .into_diagnostic()
                .wrap_err("cannot make the control socket in the data directory")?,
        );
        let mut certificates = mqtt.serve(&context, &mut listeners);
        certificates.extend(secured);
        certificates.extend(tier_certificate);
        certificates.extend(web_certificate);
        listeners::announce("compact", addresses.compact);
        let exposition = metrics.clone();
        let console = Console::new(
            &api,
            pith_console::Setup {
                mqtt: addresses.mqtt,
                metrics: Box::new(move || exposition.render()),
                links,
                log_level: log::level,
                set_log_level: log::set_level,
            },
        );
        listeners.spawn(console.clone().run());
        // Last, so that `/readyz` says yes only when every listener accepts.
        listeners.spawn(web.serve(
            http::routes(metrics, Some(shared)).merge(pith_rest::router(
                api.clone(),
                frames::routes(compact.ingress()).merge(console.routes()),
            )),
            Some(broker.clone()),
        ));
        listeners::announce("http", addresses.http);
        Ok(Self {
            addresses,
            broker,
            compact,
            requests,
            api,
            config,
            written,
            hosts,
            home_assistant,
            store,
            cluster,
            member,
            certificates,
            listeners,
        })
    }

    /// Changes all or nothing, and says why not.
    pub async fn reload(&mut self, flags: &Flags, accepts_breaking: bool) -> control::Verdict {
        let ousted = self.ousted();
        let outcome = tokio::select! {
            outcome = self.try_reload(flags, accepts_breaking) => outcome.map_err(|error| causes(&error)),
            // Without a lease, NATS rejects our writes, so the reload would hang.
            cause = ousted => Err(cause.into()),
        };
        match &outcome {
            Ok(waiting) => {
                for key in waiting {
                    tracing::warn!(key, "this change takes effect at the next start");
                }
                tracing::info!("reloaded");
            }
            Err(error) => tracing::error!(error, "reload failed"),
        }
        let result = if outcome.is_ok() { "ok" } else { "failed" };
        metrics::counter!("pith_reloads_total", "result" => result).increment(1);
        outcome
    }

    /// Gives the changed keys that wait for the next start.
    async fn try_reload(&mut self, flags: &Flags, accepts_breaking: bool) -> Result<Vec<String>> {
        let (config, written) = flags.load_written()?;
        let mut renewed = Vec::new();
        let secured = |config: &Config| -> Vec<_> {
            config
                .listeners()
                .filter_map(|(listen, tls)| Some((listen, tls?.clone())))
                .collect()
        };
        let mut listed = secured(&config);
        for (certificate, (_, running)) in self.certificates.iter().zip(secured(&self.config)) {
            let place = listed
                .iter()
                .position(|(listen, _)| *listen == certificate.listen);
            let mut tls = place.map_or_else(|| running.clone(), |place| listed.remove(place).1);
            // Whether the gateway is open was judged by this, so it takes a restart.
            tls.require_client_cert |= running.require_client_cert;
            renewed.push(certificate.check_renewal(&tls)?);
        }
        match &self.member {
            Some(member) => member.reload(&config, accepts_breaking).await?,
            None => {
                let setup = setup(&config, &self.config, accepts_breaking)?;
                self.broker.reload(setup).await.into_diagnostic()?;
            }
        }
        self.api
            .adopt(rest_setup(&config, &self.config, self.member.as_deref()));
        for (certificate, renewed) in self.certificates.iter_mut().zip(renewed) {
            certificate.renew(renewed);
        }
        self.hosts.send_replace(config.rest.hosts.clone());
        self.home_assistant
            .send_replace(config.home_assistant.clone());
        log::configure(config.log.level);
        if let Some(member) = &self.member {
            member.spread().await?;
        }
        Ok(self.config.waiting_keys(config, [&self.written, &written]))
    }

    pub fn converse(&self, conversation: control::Conversation) {
        if let Some(member) = &self.member {
            member.converse(conversation);
        }
    }

    /// Resolves, with the cause, if the gateway must leave its cluster at once.
    pub fn ousted(&self) -> impl Future<Output = &'static str> + use<> {
        let cluster = self.cluster.clone();
        async move {
            match cluster {
                Some(cluster) => cluster.ousted().await,
                None => std::future::pending().await,
            }
        }
    }

    pub async fn stop(mut self) -> Result<()> {
        self.listeners.shutdown().await;
        let sessions = async {
            let (saved, ()) = tokio::join!(self.broker.stop(), self.compact.stop());
            self.api.clone().stop().await;
            saved
        };
        match tokio::time::timeout(STOP_TIMEOUT, sessions).await {
            Ok(Ok(())) => {}
            Ok(Err(error)) => {
                tracing::warn!(%error, "sessions were not saved; some deliveries will be repeated")
            }
            Err(_) => {
                tracing::warn!("sessions did not end in time; some deliveries will be repeated")
            }
        }
        if let Some(cluster) = &self.cluster
            && let Err(error) = cluster.leave().await
        {
            tracing::warn!(%error, "the other gateways will take this one for dead");
        }
        self.store.close().into_diagnostic()
    }
}
