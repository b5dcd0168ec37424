//! Files that mark a data directory as that of a cluster's gateway, or as one that was migrated into
//! a cluster. They keep commands from changing users and a store that no gateway uses any more.

use std::{
    fs,
    path::{Path, PathBuf},
};

use miette::{Result, bail, ensure, miette};
use pith_cluster::ClusterConfig;

const MIGRATED: &str = "migrated";

fn marker(data: &Path) -> PathBuf {
    data.join("cluster")
}

/// Refuses a single gateway in a marked directory: it would run without the cluster's users.
pub fn refuse_single(data: &Path) -> Result<()> {
    refuse_migrated(data)?;
    let advice = "to start it in its cluster, give --cluster, or `url` under [cluster]";
    refuse_marked(data).map_err(|error| miette!(help = advice, "{error}"))
}

pub fn mark(data: &Path) -> Result<()> {
    let path = marker(data);
    fs::write(&path, "This gateway keeps its data in a cluster.\n")
        .map_err(|error| miette!("cannot write {}: {error}", path.display()))
}

pub fn is_marked(data: &Path) -> bool {
    marker(data).is_file()
}

pub fn refuse_marked(data: &Path) -> Result<()> {
    ensure!(
        !is_marked(data),
        "the gateway of {} keeps its data in a cluster; for what the directory held before that, \
         stop it and delete {}",
        data.display(),
        marker(data).display()
    );
    Ok(())
}

/// Notes where the directory's users and devices have gone.
pub fn mark_migrated(data: &Path, cluster: &ClusterConfig) -> Result<()> {
    let path = data.join(MIGRATED);
    let place = format!("the cluster {:?} at {}\n", cluster.name, cluster.address());
    let write = || {
        fs::write(&path, place)?;
        fs::File::open(&path)?.sync_all()?;
        fs::File::open(data)?.sync_all()
    };
    write().map_err(|error| {
        miette!(
            "the cluster has the data, but {} cannot be written: {error}; use that directory no more",
            path.display()
        )
    })
}

/// A change in a migrated directory would not reach the cluster. A gateway there would let in
/// whoever the cluster has shut out since, and accept sealed frames that the cluster has seen.
pub fn refuse_migrated(data: &Path) -> Result<()> {
    let path = data.join(MIGRATED);
    if !path.is_file() {
        return Ok(());
    }
    let place = fs::read_to_string(&path).unwrap_or_else(|_| "a cluster".into());
    bail!(
        help = format!(
            "name that cluster with --cluster or --config. To go back to this directory instead, \
             delete {}, remove the users and devices that the cluster has shut out, and rotate \
             the other devices' keys",
            path.display()
        ),
        "{} was migrated into {}, which now has its users and devices",
        data.display(),
        place.trim()
    );
}
