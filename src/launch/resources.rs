//! Decides which of a node's ranks run an agent, and with which resources.
//!
//! Ranks that can open the same devices pool their GPUs and cores under one agent. If Slurm
//! confines each rank to its own devices, each rank needs its own agent.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

/// What Slurm gave one rank.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RankResources {
    pub rank: u32,
    /// The names of its GPUs; none if it may use all that it can open.
    pub gpus: Option<Vec<String>>,
    /// The GPU device files that it can open, in index order.
    pub devices: Vec<String>,
    pub cores: Vec<usize>,
    pub core_count: usize,
}

/// The resources of one agent. The first of `ranks` runs the agent.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AgentResources {
    pub ranks: Vec<u32>,
    pub gpus: Option<Vec<String>>,
    /// How many GPUs the node's earlier agents have; none if it is the only agent.
    pub first_gpu: Option<usize>,
    pub cores: Vec<usize>,
    pub core_count: usize,
}

/// The step's CPUs and GPUs on this node, according to Slurm.
#[derive(Debug, Clone, Copy)]
pub struct Holding {
    pub cpus: Option<usize>,
    pub gpus: Option<usize>,
}

pub fn divide(offers: &[RankResources], holding: Holding) -> Vec<AgentResources> {
    let mut offers = offers.to_vec();
    offers.sort_by_key(|offer| offer.rank);
    if are_confined_to_unknown_devices(&offers, holding) {
        for offer in &mut offers {
            let names = offer.gpus.iter().flatten();
            offer.devices = names.map(|name| format!("{name} of rank {}", offer.rank)).collect();
        }
    }
    let mut groups: Vec<Vec<&RankResources>> = Vec::new();
    for offer in &offers {
        match groups.iter_mut().find(|group| group[0].devices == offer.devices) {
            Some(group) => group.push(offer),
            None => groups.push(vec![offer]),
        }
    }

    let mut taken = BTreeSet::new();
    let (mut agents, mut idle) = (Vec::new(), Vec::new());
    for group in groups {
        match claim_gpus(&group, &mut taken) {
            Some(gpus) if gpus.is_empty() => idle.extend(group),
            gpus => agents.push((group, gpus)),
        }
    }
    match agents.first_mut() {
        Some((group, _)) => group.extend(idle),
        None if idle.is_empty() => {}
        None => agents.push((idle, Some(Vec::new()))),
    }

    let everyone: Vec<_> = agents.iter().flat_map(|(group, _)| group).copied().collect();
    let usable = core_count(&everyone).min(holding.cpus.unwrap_or(usize::MAX));
    let (mut counted, mut earlier_gpus, is_shared) = (0, 0, agents.len() > 1);
    let resources_by_rank = agents.into_iter().map(|(group, gpus)| {
        // Rounding the running total leaves no core out.
        let before = usable * counted / everyone.len();
        counted += group.len();
        let portion = usable * counted / everyone.len() - before;
        let first_gpu = is_shared.then_some(earlier_gpus);
        earlier_gpus += gpus.as_ref().map_or(group[0].devices.len(), Vec::len);
        AgentResources {
            first_gpu,
            ranks: group.iter().map(|offer| offer.rank).collect(),
            gpus,
            cores: cores(&group),
            core_count: portion.min(core_count(&group)).max(1),
        }
    });
    resources_by_rank.collect()
}

/// Whether the ranks use the same names for different GPUs whose device files are unknown. That is
/// so if their lists overlap although the step has one GPU for every entry.
fn are_confined_to_unknown_devices(offers: &[RankResources], holding: Holding) -> bool {
    let names: Vec<_> = offers.iter().flat_map(|offer| offer.gpus.iter().flatten()).collect();
    offers.iter().all(|offer| offer.devices.is_empty())
        && BTreeSet::from_iter(&names).len() < names.len()
        && holding.gpus == Some(names.len())
}

/// The group's GPUs that no earlier group took. `None` means all the GPUs that it can open.
fn claim_gpus(group: &[&RankResources], taken: &mut BTreeSet<String>) -> Option<Vec<String>> {
    let devices = &group[0].devices;
    let listed: Option<Vec<_>> = group.iter().map(|offer| offer.gpus.clone()).collect();
    if listed.is_none() && !devices.iter().any(|device| taken.contains(device)) {
        taken.extend(devices.iter().cloned());
        return None;
    }
    let all = || (0..devices.len()).map(|index| index.to_string()).collect();
    let mut names: Vec<String> = listed.map_or_else(all, |lists| lists.concat());
    // Under confinement every task calls its own GPU "0", so the device file tells them apart.
    names.retain(|name| {
        let device = name.parse().ok().and_then(|index: usize| devices.get(index));
        taken.insert(device.unwrap_or(name).clone())
    });
    Some(names)
}

fn cores(group: &[&RankResources]) -> Vec<usize> {
    let cores: BTreeSet<_> = group.iter().flat_map(|offer| &offer.cores).copied().collect();
    cores.into_iter().collect()
}

fn core_count(group: &[&RankResources]) -> usize {
    group.iter().map(|offer| offer.core_count).sum::<usize>().min(cores(group).len())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list(text: &str) -> Vec<String> {
        text.split_terminator(',').map(String::from).collect()
    }

    /// Each task's GPUs (`*` for unlisted), device files and cores, by rank.
    fn resources_by_rank(tasks: &[(&str, &str, &[usize])], cpus: usize) -> Vec<String> {
        resources_within(tasks, Holding { cpus: Some(cpus), gpus: None })
    }

    fn resources_within(tasks: &[(&str, &str, &[usize])], holding: Holding) -> Vec<String> {
        let offers = (0..).zip(tasks).map(|(rank, &(gpus, devices, cores))| RankResources {
            rank,
            gpus: (gpus != "*").then(|| list(gpus)),
            devices: list(devices),
            cores: cores.into(),
            core_count: cores.len().min(holding.cpus.unwrap()),
        });
        let mut offers: Vec<_> = offers.collect();
        offers.reverse();
        let resources_by_rank = divide(&offers, holding).into_iter().map(|resources| {
            let gpus = resources.gpus.map_or("*".into(), |gpus| gpus.join(","));
            format!(
                "ranks {:?} gpus {gpus} {} of {:?}",
                resources.ranks, resources.core_count, resources.cores
            )
        });
        resources_by_rank.collect()
    }

    #[test]
    fn tasks_that_reach_the_same_devices_pool_everything() {
        let shared = resources_by_rank(&[("0,1", "a,b", &[0]), ("0,1", "a,b", &[1])], 2);
        assert_eq!(shared, ["ranks [0, 1] gpus 0,1 2 of [0, 1]"]);
        let separate =
            resources_by_rank(&[("2", "a,b,c,d", &[0, 1, 2]), ("3", "a,b,c,d", &[0, 1, 2])], 2);
        assert_eq!(separate, ["ranks [0, 1] gpus 2,3 2 of [0, 1, 2]"]);
        let none = resources_by_rank(&[("", "", &[0]), ("", "", &[1])], 2);
        assert_eq!(none, ["ranks [0, 1] gpus  2 of [0, 1]"]);
    }

    #[test]
    fn confined_tasks_that_all_see_gpu_0_each_get_an_agent() {
        let bound = resources_by_rank(&[("0", "a", &[0, 1]), ("0", "b", &[2, 3])], 4);
        assert_eq!(bound, ["ranks [0] gpus 0 2 of [0, 1]", "ranks [1] gpus 0 2 of [2, 3]"]);
        let unbound = resources_by_rank(&[("*", "a", &[0, 1, 2]), ("*", "b", &[0, 1, 2])], 3);
        assert_eq!(unbound, ["ranks [0] gpus * 1 of [0, 1, 2]", "ranks [1] gpus * 2 of [0, 1, 2]"]);
    }

    #[test]
    fn slurms_count_shows_confinement_where_no_device_file_does() {
        let tasks: [(_, _, &[usize]); 2] = [("0", "", &[0]), ("0", "", &[1])];
        let agents =
            |gpus| resources_within(&tasks, Holding { cpus: Some(2), gpus: Some(gpus) }).len();
        assert_eq!([1, 2].map(agents), [1, 2]);
    }

    #[test]
    fn a_gpu_that_two_confined_tasks_reach_goes_to_one() {
        for second in ["0,1", "*"] {
            let divided = resources_by_rank(&[("0,1", "a,b", &[0]), (second, "b,c", &[1])], 2);
            assert_eq!(divided, ["ranks [0] gpus 0,1 1 of [0]", "ranks [1] gpus 1 1 of [1]"]);
        }
    }

    #[test]
    fn the_cores_of_a_task_without_a_gpu_go_to_an_agent() {
        let divided = resources_by_rank(&[("", "", &[0]), ("0", "a", &[1])], 2);
        assert_eq!(divided, ["ranks [1, 0] gpus 0 2 of [0, 1]"]);
    }
}
