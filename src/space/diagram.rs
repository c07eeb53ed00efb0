//! A set of configurations, stored as a layered graph in which equal subtrees are shared.
//!
//! Each path from the root picks one value per level. Each edge stores the number of paths before
//! it, so one descent converts a configuration to its rank, or a rank to its configuration.

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::task::Config;

pub type NodeId = u32;

/// Where every path ends.
pub const LEAF: NodeId = 0;

pub struct Diagram {
    /// The parameter that each level chooses.
    order: Vec<usize>,
    /// A node's edges start where those of the node before it end.
    ends: Vec<u32>,
    edges: Vec<Edge>,
    counts: Vec<u64>,
    root: NodeId,
}

struct Edge {
    choice: u32,
    child: NodeId,
    /// The paths through the node's earlier edges.
    before: u64,
}

pub struct Builder {
    diagram: Diagram,
    by_hash: FxHashMap<u64, NodeId>,
}

impl Diagram {
    /// There must be at least one configuration.
    pub fn of_configs(parameters: usize, mut configs: Vec<Config>) -> Self {
        fn node(builder: &mut Builder, configs: &[Config], level: usize) -> NodeId {
            if level == builder.diagram.order.len() {
                return LEAF;
            }
            let runs = configs.chunk_by(|a, b| a.0[level] == b.0[level]);
            let edges: Vec<_> =
                runs.map(|run| (run[0].0[level], node(builder, run, level + 1))).collect();
            // No count here can exceed the length of a list in memory.
            builder.node(&edges).unwrap_or(LEAF)
        }
        configs.sort_unstable();
        let mut builder = Builder::new((0..parameters).collect());
        let root = node(&mut builder, &configs, 0);
        builder.finish(root)
    }

    pub fn count(&self) -> u64 {
        self.counts[self.root as usize]
    }

    pub fn rank(&self, config: &Config) -> Option<u64> {
        let (mut node, mut rank) = (self.root, 0);
        for &parameter in &self.order {
            let edges = self.edges_of(node);
            let at = edges.binary_search_by_key(&config.0[parameter], |edge| edge.choice).ok()?;
            (node, rank) = (edges[at].child, rank + edges[at].before);
        }
        Some(rank)
    }

    /// Sets this diagram's parameters to those of the configuration with this rank.
    pub fn unrank(&self, rank: u64, config: &mut Config) {
        self.descend(self.root, 0, rank, config);
    }

    fn descend(&self, mut node: NodeId, level: usize, mut rank: u64, config: &mut Config) {
        for &parameter in &self.order[level..] {
            let edges = self.edges_of(node);
            let edge = &edges[edges.partition_point(|edge| edge.before <= rank) - 1];
            config.0[parameter] = edge.choice;
            (node, rank) = (edge.child, rank - edge.before);
        }
    }

    fn edges_of(&self, node: NodeId) -> &[Edge] {
        let node = node as usize;
        &self.edges[self.ends[node - 1] as usize..self.ends[node] as usize]
    }
}

impl Builder {
    pub fn new(order: Vec<usize>) -> Self {
        let diagram = Diagram { order, ends: vec![0], edges: vec![], counts: vec![1], root: LEAF };
        Self { diagram, by_hash: FxHashMap::default() }
    }

    /// Returns the node with these edges, which must be sorted by choice. `None` if its count
    /// overflows.
    pub fn node(&mut self, edges: &[(u32, NodeId)]) -> Option<NodeId> {
        let diagram = &mut self.diagram;
        let hash = FxBuildHasher.hash_one(edges);
        if let Some(&duplicate) = self.by_hash.get(&hash) {
            let stored = diagram.edges_of(duplicate).iter().map(|edge| (edge.choice, edge.child));
            if stored.eq(edges.iter().copied()) {
                return Some(duplicate);
            }
        }
        let mut count = 0;
        for &(choice, child) in edges {
            diagram.edges.push(Edge { choice, child, before: count });
            count = diagram.counts[child as usize].checked_add(count)?;
        }
        let node = diagram.ends.len() as NodeId;
        diagram.ends.push(diagram.edges.len() as u32);
        diagram.counts.push(count);
        self.by_hash.insert(hash, node);
        Some(node)
    }

    pub fn edge_count(&self) -> usize {
        self.diagram.edges.len()
    }

    /// Sets the parameters from `level` on to the first path below the node.
    pub fn complete(&self, node: NodeId, level: usize, config: &mut Config) {
        self.diagram.descend(node, level, 0, config);
    }

    pub fn finish(mut self, root: NodeId) -> Diagram {
        self.diagram.edges.shrink_to_fit();
        Diagram { root, ..self.diagram }
    }
}
