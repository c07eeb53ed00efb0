//! Refuses parameters that change device settings in Kernel Tuner, but would have no effect here.

use super::reader::Reader;
use crate::spec::BackendKind;
use crate::spec::flaw::Checked;
use crate::spec::yaml::Yaml;

const DEVICE_SETTINGS: [&str; 2] = ["nvml_", "tegra_"];
const SM_PERCENTAGE: &str = "cuda_sm_percentage";

/// Call it once the kernel or command is read, and before the metrics, which only read values.
pub fn check(reader: &Reader, root: &Yaml, backend: BackendKind) -> Checked<()> {
    let is_command = backend == BackendKind::Command;
    for (slot, entry) in root.entries_of("parameters")?.iter().enumerate() {
        let name = &*entry.name;
        let lower = name.to_lowercase();
        // A program that is given the value may make the setting itself.
        if is_command && reader.used.contains(&slot) {
            continue;
        }
        let cause = if DEVICE_SETTINGS.iter().any(|prefix| lower.starts_with(prefix)) {
            "clocks and power limits are never set"
        } else if lower == SM_PERCENTAGE && (is_command || name != SM_PERCENTAGE) {
            "only `cuda_sm_percentage` of a CUDA kernel chooses its SMs"
        } else {
            continue;
        };
        let flaw = entry.flaw(format!("the parameter `{name}` would have no effect: {cause}"));
        return Err(flaw.help(match is_command {
            true => format!("if the program makes this setting, pass it as \"{{{name}}}\""),
            false => "remove it, and make the setting before the run; if it is only a macro of \
                      the source, rename it"
                .into(),
        }));
    }
    Ok(())
}
