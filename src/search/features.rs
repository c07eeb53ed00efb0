//! Describes a configuration by numbers that a model can learn from.
//!
//! They come from the space alone: the parameters' values, and the products that its restrictions
//! and launch geometry mention. Names play no part.

use rand::SeedableRng;

use super::ledger::Random;
use crate::expr::{BinaryOp, Node, Value};
use crate::space::Space;
use crate::spec::{Config, Parameter};

/// Configurations drawn to find each feature's range, and to spot features that repeat others.
const SAMPLES: usize = 256;
const MAX_PRODUCTS: usize = 12;
/// A parameter with more unordered values than this gets one feature, not one a value.
const MAX_CATEGORIES: usize = 12;
/// Threads run in groups of this many, or of a multiple of it.
const WARP: f64 = 32.0;

pub struct Features {
    parameters: Vec<Parameter>,
    columns: Vec<Column>,
}

struct Column {
    source: Source,
    low: f64,
    span: f64,
}

enum Source {
    /// A number for each of a parameter's values.
    Table(usize, Vec<f64>),
    Logarithm(Node),
    /// The share of its warps that a block of this many threads fills.
    WarpFill(Node),
}

impl Features {
    pub fn new(space: &Space) -> Self {
        let parameters = space.spec().parameters.clone();
        let mut random = Random::seed_from_u64(0);
        let samples: Vec<_> = (0..SAMPLES).map(|_| space.sample(&mut random)).collect();
        let values: Vec<_> = samples.iter().map(|config| space.values_of(config)).collect();
        let mut columns = Vec::new();
        let mut seen: Vec<Vec<f64>> = Vec::new();
        let mut products = 0;
        for source in sources(space) {
            let raw: Vec<_> = samples.iter().zip(&values).map(|(c, v)| source.of(c, v)).collect();
            let own_table = match &source {
                Source::Table(_, table) => Some(table),
                _ => None,
            };
            let (low, high) = range(own_table.unwrap_or(&raw));
            let is_table = own_table.is_some();
            let repeats = || seen.iter().any(|other| correlation(other, &raw).abs() > 0.999);
            if high - low > 1e-12 && (is_table || (products < MAX_PRODUCTS && !repeats())) {
                products += usize::from(!is_table);
                columns.push(Column { source, low, span: high - low });
                seen.push(raw);
            }
        }
        Self { parameters, columns }
    }

    /// Each feature, scaled to about 0 to 1.
    pub fn of(&self, config: &Config) -> Vec<f32> {
        let values: Vec<_> = config.values(&self.parameters).map(|(_, v)| v.clone()).collect();
        let scaled = self.columns.iter().map(|column| {
            let scaled = (column.source.of(config, &values) - column.low) / column.span;
            if scaled.is_nan() { 0.0 } else { scaled.clamp(-1.0, 2.0) as f32 }
        });
        scaled.collect()
    }
}

impl Source {
    /// NaN where an expression has no value.
    fn of(&self, config: &Config, values: &[Value]) -> f64 {
        let number = |node: &Node| node.eval(values).ok().and_then(|value| value.as_f64());
        let result = match self {
            Self::Table(parameter, table) => {
                config.0.get(*parameter).and_then(|&at| table.get(at as usize)).copied()
            }
            Self::Logarithm(node) => number(node).map(|number| number.abs().max(0.5).log2()),
            Self::WarpFill(node) => number(node).map(|n| n / ((n / WARP).ceil() * WARP)),
        };
        result.filter(|number| number.is_finite()).unwrap_or(f64::NAN)
    }
}

fn sources(space: &Space) -> Vec<Source> {
    let spec = space.spec();
    let mut sources = Vec::new();
    for (at, parameter) in spec.parameters.iter().enumerate() {
        sources.extend(tables(&parameter.values).into_iter().map(|t| Source::Table(at, t)));
    }
    sources.extend(spec.geometry.first().map(|threads| Source::WarpFill(threads.node().clone())));
    let mut products: Vec<&Node> = spec.geometry.iter().map(|expr| expr.node()).collect();
    for expr in spec.geometry.iter().chain(&spec.restrictions) {
        find_products(expr.node(), &mut products);
    }
    sources.extend(products.into_iter().map(|node| Source::Logarithm(node.clone())));
    sources
}

fn find_products<'a>(node: &'a Node, products: &mut Vec<&'a Node>) {
    if matches!(node, Node::Binary(BinaryOp::Mul, ..)) && node.slots().len() > 1 {
        products.push(node);
    }
    node.children().into_iter().for_each(|child| find_products(child, products));
}

/// The features of one parameter, each as a number for every value.
fn tables(values: &[Value]) -> Vec<Vec<f64>> {
    let positions = || (0..values.len()).map(|at| at as f64).collect::<Vec<_>>();
    let one_hot = || {
        let column = |hot| (0..values.len()).map(|at| f64::from(at == hot)).collect();
        (0..values.len()).map(column).collect()
    };
    let numbers: Option<Vec<f64>> = values.iter().map(Value::as_f64).collect();
    let numbers = match numbers {
        _ if values.len() <= 2 => return vec![positions()],
        None if values.len() <= MAX_CATEGORIES => return one_hot(),
        None => return vec![positions()],
        Some(numbers) => numbers,
    };
    let map = |f: fn(f64) -> f64| numbers.iter().copied().map(f).collect::<Vec<_>>();
    let is_power_of_two = |n: f64| f64::from(n >= 1.0 && n.log2().fract() == 0.0);
    let whole = numbers.iter().all(|number| number.fract() == 0.0);
    match range(&numbers).0 {
        low if low > 0.0 && whole => vec![map(f64::log2), map(is_power_of_two)],
        low if low > 0.0 => vec![map(f64::log2)],
        // A short list with 0 in it tends to name methods, and in a long one 0 tends to mean "off".
        0.0 if whole && values.len() <= 4 => one_hot(),
        0.0 if whole => vec![map(f64::ln_1p), map(|n| f64::from(n == 0.0)), map(is_power_of_two)],
        _ => vec![numbers],
    }
}

fn range(numbers: &[f64]) -> (f64, f64) {
    let start = (f64::INFINITY, f64::NEG_INFINITY);
    numbers.iter().fold(start, |(low, high), &number| (low.min(number), high.max(number)))
}

fn correlation(a: &[f64], b: &[f64]) -> f64 {
    let centred = |numbers: &[f64]| {
        let mean = numbers.iter().sum::<f64>() / numbers.len() as f64;
        numbers.iter().map(|number| number - mean).collect::<Vec<_>>()
    };
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    let (a, b) = (centred(a), centred(b));
    dot(&a, &b) / (dot(&a, &a) * dot(&b, &b)).sqrt()
}
