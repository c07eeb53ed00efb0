//! Finds the allocated GPUs, without starting CUDA in this process.

use std::{io, thread};

use super::nvml::{self, Card};
use super::probe::{self, Sight};
use super::share::CUDA;
use super::{Gpu, Share, amd, mps};

#[derive(Debug, Clone, PartialEq)]
pub struct Inventory {
    pub gpus: Vec<Gpu>,
    /// The version of NVIDIA's driver, or why no driver was found.
    pub driver: Result<String, String>,
    /// The site runs an MPS daemon, to which child processes would connect.
    pub site_mps: bool,
    /// The allocation's list of GPUs, from the first entry that names no GPU of this node.
    pub unknown: Vec<String>,
    /// The node has GPUs or the allocation names some, but CUDA programs cannot use any.
    pub is_unusable: bool,
}

impl Inventory {
    /// An empty inventory, for work that needs no GPU.
    pub fn not_taken() -> Self {
        let driver = Err("it was not looked for".into());
        Self { gpus: vec![], driver, site_mps: false, unknown: vec![], is_unusable: false }
    }

    /// The newest CUDA that the driver supports, such as `(13, 0)`.
    pub fn cuda_version(&self) -> Option<(u32, u32)> {
        let (major, minor) = self.driver.as_ref().ok()?.rsplit_once("CUDA ")?.1.split_once('.')?;
        Some((major.parse().ok()?, minor.parse().ok()?))
    }
}

#[derive(Debug, thiserror::Error)]
#[error("cannot list the GPUs: {0}. If `nvidia-smi` fails too, tell the node's administrator")]
pub struct DiscoveryError(#[from] io::Error);

pub fn discover(share: &Share) -> Result<Inventory, DiscoveryError> {
    let entries = share.entries();
    let site_mps = mps::is_listening(&share.mps_directory);
    let listing = nvml::list();
    let has_cards = listing.as_ref().is_some_and(|listing| !listing.cards.is_empty());
    let expects_gpus = match &entries {
        Some(entries) => !entries.is_empty(),
        None => has_cards || probe::has_kernel_module(),
    };
    let (driver, gpus, is_unusable) = match nvidia(share, listing, entries.as_deref(), site_mps)? {
        Ok(sight) => {
            let names_nothing = entries.is_some() && expects_gpus && sight.gpus.is_empty();
            (Ok(sight.driver), sight.gpus, names_nothing)
        }
        Err(why) => {
            // Without the library at all, the GPUs may be another vendor's.
            let has_failed = !amd::has_driver() && probe::load_driver().is_ok();
            (Err(why), without_nvidia(entries.as_deref()), has_failed && expects_gpus)
        }
    };
    let unknown =
        entries.unwrap_or_default().into_iter().skip(gpus.len()).map(Into::into).collect();
    tracing::debug!(?driver, ?gpus, site_mps, "looked for GPUs");
    Ok(Inventory { gpus, driver, site_mps, unknown, is_unusable })
}

fn without_nvidia(entries: Option<&[&str]>) -> Vec<Gpu> {
    let known = if amd::has_driver() { amd::list() } else { Vec::new() };
    let find = |name: &&str| known.iter().find(|gpu| gpu.name == *name).cloned();
    match entries {
        Some(names) => names.iter().map(|name| find(name).unwrap_or(Gpu::named(*name))).collect(),
        None => known,
    }
}

fn nvidia(
    share: &Share,
    listing: Option<nvml::Listing>,
    entries: Option<&[&str]>,
    site_mps: bool,
) -> io::Result<Result<Sight, String>> {
    // Under gres/mps the entry may be an index into the GPUs of the site's daemon.
    if site_mps
        && share.shared_gres
        && probe::load_driver().is_ok()
        && let Ok(sight) = ask_cuda(share, entries, true)?
        && !sight.gpus.is_empty()
    {
        return Ok(Ok(sight));
    }
    let Some(listing) = listing else {
        return match probe::load_driver() {
            Ok(_) => ask_cuda(share, entries, false),
            Err(why) => Ok(Err(why)),
        };
    };
    // The management library works even where a stub hides the real libcuda.
    let resolved = resolve(&listing.cards, entries, share.pci_order);
    let gpus = match resolved.filter(|_| !probe::may_be_stub()) {
        Some(gpus) => Ok(gpus),
        None => ask_cuda(share, entries, false)?.map(|sight| sight.gpus),
    };
    let with_index = |gpu: Gpu| {
        let card = listing.cards.iter().find(|card| card.gpu.uuid == gpu.uuid);
        Gpu { index: card.and_then(|card| card.gpu.index), ..gpu }
    };
    let gpus = gpus.map(|gpus| gpus.into_iter().map(with_index).collect());
    Ok(gpus.map(|gpus| Sight { driver: listing.driver, gpus }))
}

/// Resolves the entries to GPUs as CUDA would. Returns `None` if CUDA itself must be asked.
fn resolve(cards: &[Card], entries: Option<&[&str]>, pci_order: bool) -> Option<Vec<Gpu>> {
    let has_mig = cards.iter().any(|card| card.instances.is_some());
    let devices = cards.iter().flat_map(|card| match &card.instances {
        Some(instances) => instances.as_slice(),
        None => std::slice::from_ref(&card.gpu),
    });
    let named = |gpu: &Gpu, name: &str| Gpu { name: name.into(), ..gpu.clone() };
    let Some(entries) = entries else {
        let name =
            |at: usize, gpu: &Gpu| if has_mig { gpu.identity().into() } else { at.to_string() };
        return Some(devices.enumerate().map(|(at, gpu)| named(gpu, &name(at, gpu))).collect());
    };
    let mut gpus: Vec<Gpu> = Vec::new();
    for entry in entries {
        let found = match entry.parse::<usize>() {
            Ok(_) if has_mig || (!pci_order && cards.len() > 1) => return None,
            Ok(index) => cards.get(index).map(|card| &card.gpu),
            Err(_) => {
                let mut matches = devices.clone().filter(|gpu| gpu.identity().starts_with(entry));
                Some(matches.next().filter(|_| matches.next().is_none())?)
            }
        };
        match found.filter(|found| gpus.iter().all(|gpu| gpu.uuid != found.uuid)) {
            Some(gpu) => gpus.push(named(gpu, entry)),
            None => break,
        }
    }
    Some(gpus)
}

fn ask_cuda(
    share: &Share,
    entries: Option<&[&str]>,
    through_site_mps: bool,
) -> io::Result<Result<Sight, String>> {
    let look = |list: Option<String>| {
        let mut environment = vec![(CUDA.to_owned(), list)];
        if share.pci_order || entries.is_none() {
            environment.push(("CUDA_DEVICE_ORDER".into(), Some("PCI_BUS_ID".into())));
        }
        if !through_site_mps {
            environment.push(mps::bypass());
        }
        probe::look(&environment)
    };
    // A process sees only one MIG instance.
    let lists: Vec<Option<String>> = match entries {
        Some(names) if names.iter().any(|name| name.starts_with("MIG-")) => {
            names.iter().map(|name| Some((*name).into())).collect()
        }
        _ => vec![entries.map(|names| names.join(","))],
    };
    let sights: Vec<_> = thread::scope(|scope| {
        let asking: Vec<_> = lists.into_iter().map(|list| scope.spawn(|| look(list))).collect();
        asking.into_iter().filter_map(|thread| thread.join().ok()).collect()
    });
    let mut all = Sight { driver: String::new(), gpus: Vec::new() };
    for sight in sights {
        let sight = match sight? {
            Ok(sight) => sight,
            Err(why) => return Ok(Err(why)),
        };
        all.driver = sight.driver;
        if sight.gpus.is_empty() {
            break;
        }
        all.gpus.extend(sight.gpus);
    }
    for (at, gpu) in all.gpus.iter_mut().enumerate() {
        let entry = entries.and_then(|names| names.get(at));
        gpu.name = entry.map_or(at.to_string(), |name| (*name).into());
        if gpu.name.starts_with("MIG-") || gpu.model.contains(" MIG ") {
            gpu.uuid = gpu.uuid.take().map(|uuid| uuid.replacen("GPU-", "MIG-", 1));
        }
    }
    Ok(Ok(all))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn device(uuid: &str) -> Gpu {
        Gpu { uuid: Some(uuid.into()), ..Gpu::named("") }
    }

    fn cards() -> Vec<Card> {
        ["GPU-aa", "GPU-ab", "GPU-cc"]
            .map(|uuid| Card { gpu: device(uuid), instances: None })
            .into()
    }

    fn found(cards: &[Card], entries: Option<&[&str]>, pci_order: bool) -> Option<String> {
        let gpus = resolve(cards, entries, pci_order)?;
        let pairs: Vec<_> =
            gpus.iter().map(|gpu| format!("{}={}", gpu.name, gpu.identity())).collect();
        Some(pairs.join(" "))
    }

    #[test]
    fn indices_and_prefixes_become_uuids() {
        assert_eq!(
            found(&cards(), Some(&["2", "GPU-ab"]), true).unwrap(),
            "2=GPU-cc GPU-ab=GPU-ab"
        );
        assert_eq!(found(&cards(), Some(&["GPU-c"]), false).unwrap(), "GPU-c=GPU-cc");
        assert_eq!(found(&cards(), None, false).unwrap(), "0=GPU-aa 1=GPU-ab 2=GPU-cc");
    }

    #[test]
    fn the_list_ends_at_a_missing_or_repeated_gpu() {
        assert_eq!(found(&cards(), Some(&["1", "7", "0"]), true).unwrap(), "1=GPU-ab");
        assert_eq!(found(&cards(), Some(&["2", "GPU-cc"]), true).unwrap(), "2=GPU-cc");
    }

    #[test]
    fn doubtful_entries_are_left_to_cuda() {
        assert_eq!(found(&cards(), Some(&["1"]), false), None);
        assert_eq!(found(&cards(), Some(&["GPU-a"]), true), None);
        assert_eq!(found(&cards(), Some(&["MIG-GPU-aa/1/0"]), true), None);
    }

    #[test]
    fn mig_instances_stand_in_their_cards_place() {
        let mut cards = cards();
        cards.truncate(2);
        cards[0].instances = Some(vec![device("MIG-1"), device("MIG-2")]);
        assert_eq!(found(&cards, None, true).unwrap(), "MIG-1=MIG-1 MIG-2=MIG-2 GPU-ab=GPU-ab");
        assert_eq!(found(&cards, Some(&["MIG-2"]), true).unwrap(), "MIG-2=MIG-2");
        assert_eq!(found(&cards, Some(&["0"]), true), None);
    }
}
