//! AMD's GPUs, as their kernel driver lists them.

use std::fs;
use std::path::Path;

use super::Gpu;

const NODES: &str = "/sys/class/kfd/kfd/topology/nodes";

/// False if NVIDIA's driver is present too: the AMD device is then probably integrated graphics.
pub fn has_driver() -> bool {
    Path::new("/dev/kfd").exists() && !Path::new("/dev/nvidiactl").exists()
}

/// The GPUs that we may open, numbered as ROCm numbers them.
pub fn list() -> Vec<Gpu> {
    let nodes = (0..).map_while(|node| {
        let directory = Path::new(NODES).join(format!("{node}"));
        directory.exists().then(|| fs::read_to_string(directory.join("properties")))
    });
    let may_open = |minor: u64| fs::File::open(format!("/dev/dri/renderD{minor}")).is_ok();
    let models = nodes.filter_map(|properties| model(&properties.ok()?, may_open));
    models
        .enumerate()
        .map(|(index, model)| Gpu { model, ..Gpu::named(index.to_string()) })
        .collect()
}

fn model(properties: &str, may_open: impl Fn(u64) -> bool) -> Option<String> {
    let number = |name: &str| -> Option<u64> {
        properties.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
    };
    let simds = number("simd_count").filter(|&count| count > 0)?;
    let version = number("gfx_target_version").unwrap_or(0);
    let (major, minor, step) = (version / 10_000, version / 100 % 100, version % 100);
    may_open(number("drm_render_minor")?)
        .then(|| format!("AMD gfx{major}{minor:x}{step:x}, {simds} SIMDs"))
}

#[cfg(test)]
mod tests {
    use super::model;

    #[test]
    fn processors_and_forbidden_devices_are_left_out() {
        let gpu =
            "cpu_cores_count 0\nsimd_count 440\ngfx_target_version 90010\ndrm_render_minor 128";
        assert_eq!(model(gpu, |_| true).as_deref(), Some("AMD gfx90a, 440 SIMDs"));
        assert_eq!(model(gpu, |_| false), None);
        assert_eq!(model("cpu_cores_count 64\nsimd_count 0\ndrm_render_minor 0", |_| true), None);
    }
}
