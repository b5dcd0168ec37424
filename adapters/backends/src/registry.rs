//! Registers the devices that back ends bring, in the same registry that `pith device` edits.
//!
//! A change rewrites the registry, so the devices that wait meanwhile share the next one.

use std::{collections::HashSet, sync::Arc};

use pith_access::{
    DeviceId, Policy,
    devices::{Device, Devices, check_name},
};
use pith_model::NodeId;
use pith_plugin::{Context, Reason, Refusal, Server};
use tokio::sync::{mpsc, oneshot};

const MOST_AT_ONCE: usize = 1024;

pub struct Newcomer {
    pub id: DeviceId,
    /// The back end's name for it.
    pub name: Option<String>,
    /// The node that its compact frames name. Without one, it gets a free node.
    pub node: Option<NodeId>,
    pub max_devices: usize,
}

type Outcome = Result<(), Refusal>;
type Request = (Newcomer, oneshot::Sender<Outcome>);

pub struct Registry(mpsc::Sender<Request>);

impl Registry {
    /// Also gives the task that does the work.
    pub fn new(context: Context, server: Arc<dyn Server>) -> (Self, impl Future<Output = ()>) {
        let (requests, mut queue) = mpsc::channel::<Request>(MOST_AT_ONCE);
        let work = async move {
            let mut batch = Vec::new();
            while queue.recv_many(&mut batch, MOST_AT_ONCE).await > 0 {
                let (newcomers, replies): (Vec<_>, Vec<_>) = batch.drain(..).unzip();
                let outcomes = register_all(&context, &*server, newcomers).await;
                for (place, reply) in replies.into_iter().enumerate() {
                    let _ = reply.send(match &outcomes {
                        Ok(outcomes) => outcomes[place].clone(),
                        Err(why) => Err(unavailable(why)),
                    });
                }
            }
        };
        (Self(requests), work)
    }

    /// Resolves once the device is stored, and in the gateway's policy.
    pub async fn register(&self, newcomer: Newcomer) -> Outcome {
        let (reply, outcome) = oneshot::channel();
        let _ = self.0.send((newcomer, reply)).await;
        (outcome.await).unwrap_or_else(|_| Err(unavailable("the gateway is stopping")))
    }
}

fn unavailable(why: &str) -> Refusal {
    Refusal::new(
        Reason::Store,
        format!("the device cannot be registered: {why}"),
    )
}

async fn register_all(
    context: &Context,
    server: &dyn Server,
    newcomers: Vec<Newcomer>,
) -> Result<Vec<Outcome>, String> {
    let (place, policy) = (server.devices(), context.policy());
    let sessions = context.sessions().list().into_iter();
    let heard = context.log().node_states().into_iter().map(|it| it.0);
    let in_use = heard
        .chain(sessions.filter_map(|it| it.key.node()))
        .collect();
    let edit = move || {
        let mut outcomes = Vec::new();
        let edited = Devices::edit(&place, |devices| {
            let mut roll = Roll::new(devices, &policy, in_use);
            outcomes.extend(newcomers.into_iter().map(|newcomer| roll.add(newcomer)));
            // The error only spares the write.
            miette::ensure!(outcomes.iter().any(Result::is_ok), "all were refused");
            Ok(())
        });
        match edited {
            Err(error) if outcomes.is_empty() || outcomes.iter().any(Result::is_ok) => {
                Err(error.to_string())
            }
            _ => Ok(outcomes),
        }
    };
    let outcomes = (tokio::task::spawn_blocking(edit).await).map_err(|it| it.to_string())??;
    if outcomes.iter().any(Result::is_ok) {
        server.take_devices().await?;
    }
    Ok(outcomes)
}

/// The registry during one edit, with what its checks need at hand.
struct Roll<'a> {
    devices: &'a mut Devices,
    policy: &'a Policy,
    /// The nodes that speak without being registered.
    in_use: HashSet<NodeId>,
    ids: HashSet<DeviceId>,
    names: HashSet<String>,
}

impl<'a> Roll<'a> {
    fn new(devices: &'a mut Devices, policy: &'a Policy, in_use: HashSet<NodeId>) -> Self {
        let known = || devices.device.values();
        Self {
            ids: known().filter_map(|it| it.id.clone()).collect(),
            names: known().filter_map(|it| it.name.clone()).collect(),
            devices,
            policy,
            in_use,
        }
    }

    fn add(&mut self, newcomer: Newcomer) -> Outcome {
        let Newcomer {
            id,
            name,
            node,
            max_devices,
        } = newcomer;
        if self.ids.contains(&id) {
            return Ok(());
        }
        let refuse =
            |why: String| Refusal::new(Reason::Auth, format!("{id} is not registered: {why}"));
        if self.ids.len() >= max_devices {
            return Err(refuse(format!(
                "`max_devices` is {max_devices}; raise it, or run `pith device add --id {id}`"
            )));
        }
        let is_in_use = |node| self.in_use.contains(&node) || self.policy.is_claimed(node);
        let node = node.or_else(|| self.devices.free_node(&id, is_in_use));
        let node = node.ok_or_else(|| refuse("no node is free".into()))?;
        let known = self.devices.device.get(&node);
        if let Some(other) = known.and_then(|known| known.id.as_ref()) {
            return Err(refuse(format!(
                "its frames name node {node}, which is {other}"
            )));
        }
        // The caller has seen the seal of a node that has a key.
        if self.policy.is_claimed(node) && known.is_none_or(|known| known.key.is_none()) {
            let why = format!("its frames name node {node}, which is a user's or revoked");
            return Err(refuse(why));
        }
        let device = match known {
            Some(known) => known.clone(),
            None => Device {
                name: self.name_for(&id, name.as_deref()),
                ..Device::default()
            },
        };
        // With an id, the device becomes a user in rules. Unless it was named just now, its name
        // has not been checked for that.
        let is_checked = device.key.is_some() || known.is_none() && device.name.is_some();
        if !is_checked && self.policy.is_spoken_for(&device.user(node)) {
            return Err(refuse(format!(
                "a user or a rule has the name of node {node}"
            )));
        }
        tracing::info!(%id, %node, name = device.name, "registering a device");
        self.names.extend(device.name.clone());
        self.ids.insert(id.clone());
        let id = Some(id);
        self.devices.device.insert(node, Device { id, ..device });
        Ok(())
    }

    /// Whoever names devices at the back end must not gain the rights of a user or of a rule, nor
    /// the name that another device's id is to give that device.
    fn name_for(&self, id: &DeviceId, given: Option<&str>) -> Option<String> {
        let is_free = |name: &&str| {
            check_name(name).is_ok() && !self.names.contains(*name) && !self.policy.has_user(name)
        };
        let is_harmless = |name: &&str| {
            let is_another_id = name.parse().is_ok_and(|named: DeviceId| named != *id);
            !self.policy.is_spoken_for(name) && !is_another_id
        };
        let given = given.map(str::trim).filter(is_free).filter(is_harmless);
        (given.or(Some(id.as_str()).filter(is_free))).map(String::from)
    }
}
