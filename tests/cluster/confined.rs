//! A cluster that confines each job to its cores, its memory and its GPUs.

use std::collections::BTreeSet;

use crate::lab::Lab;
use crate::workload::{Kind, Workload};

#[test]
fn tasks_that_all_call_their_gpu_0_use_one_each_and_every_core() {
    let Some(lab) = Lab::confined(1, 2) else { return };
    let line = "for gpu in /dev/nvidia?; do [ -r $gpu ] && echo $gpu; done >>opened; \
                until [ $(wc -l <opened) -ge 2 ]; do sleep 0.05; done";
    lab.sandbox.write("jobs", format!("{line} # 1\n{line} # 2\n"));
    for launcher in ["srun", "salloc"] {
        let run = "ktune-slurm run jobs -o out --timeout 1m";
        lab.run(&format!("rm -rf opened out; {launcher} -n2 --gpus-per-task=1 {run}")).expect(0);
        let opened = lab.sandbox.read("opened");
        assert_eq!(BTreeSet::from_iter(opened.lines()), ["/dev/nvidia0", "/dev/nvidia1"].into());
        let named = lab.sandbox.export("out").into_iter().map(|job| job["gpu"].to_string());
        assert_eq!(BTreeSet::from_iter(named).len(), 2);
    }

    let work = Workload::new(&lab.sandbox, Kind::Batch, 1, 1);
    lab.launch("salloc --exclusive -n1 -c1 --gres=gpu:1", &work).finish().expect(0);
    let cores = lab.run("sinfo -h -o %c").expect(0).json();
    assert_eq!(work.records("agent")[0]["change"]["joined"]["cores"], cores);
}

#[test]
fn a_job_a_command_and_a_kernel_that_run_out_of_memory_are_reported_as_that() {
    const REASON: &str = "was killed for lack of memory";
    let Some(lab) = Lab::confined(1, 1) else { return };
    let run = |work: &str| lab.run(&format!("salloc --mem=200 --gres=gpu:1 ktune-slurm {work}"));
    let blamed = |directory| -> Vec<_> {
        let mut results = lab.sandbox.export(directory);
        results.sort_by_key(|result| result["job"]["number"].as_u64());
        results.iter().map(|result| result.to_string().contains(REASON)).collect()
    };
    lab.sandbox.write("jobs", "tail /dev/zero\nkill -KILL $$\ntail /dev/zero; exit $?\ntrue\n");
    run("run jobs -o jobs-run --scheduler eager").expect(1);
    assert_eq!(blamed("jobs-run"), [true, false, true, false]);

    let search = "strategy: {name: brute_force}\nfinalists: 0\n";
    let spec = "command: [tail, '{file}']\nparameters: {file: [/dev/zero, /dev/null]}\n";
    lab.sandbox.write("command.yaml", format!("{spec}{search}"));
    // srun's own exit code would be an error.
    run("python-free command.yaml -o command").expect(0);
    assert_eq!(blamed("command").iter().filter(|&&it| it).count(), 1);

    let kernel = "#include <stdlib.h>\n#include <string.h>\nchar *volatile kept;
        void fill(int n) { for (int i = 0; i < n; i++) memset(kept = malloc(1 << 20), 1, 1 << 20); }";
    lab.sandbox.write("fill.c", kernel);
    let spec = "kernel: {name: fill, file: fill.c}\nparameters: {size: [0, 1000]}\n\
                arguments: [{name: n, type: i32, value: size}]\n";
    lab.sandbox.write("kernel.yaml", format!("{spec}{search}"));
    run("python-free kernel.yaml -o kernel").expect(0);
    assert_eq!(blamed("kernel").iter().filter(|&&it| it).count(), 1);
}

#[test]
fn no_more_compilers_run_than_fit_in_the_memory() {
    let Some(lab) = Lab::confined(1, 1) else { return };
    let compilers = |memory: u32| {
        let line = format!("srun -c2 --mem={memory} ktune-slurm plan --json");
        lab.run(&line).expect(0).json()["compilers"].as_u64().unwrap()
    };
    assert_eq!([600, 2000].map(compilers), [1, 2]);

    // Each build holds 150 MB until it has met another, or has clearly been alone.
    let build = "{ head -c 150M /dev/zero; touch holds-$1; \
                 for i in $(seq 20); do [ -e holds-1 ] && [ -e holds-2 ] || sleep 0.1; done; } | tail >/dev/null";
    lab.sandbox.write("build", build);
    let spec = "command: ['true']\nbuild: [bash, -o, pipefail, build, '{x}']\n\
                parameters: {x: [1, 2]}\nfinalists: 0\n";
    lab.sandbox.write("spec.yaml", spec);
    let line = "salloc -c2 --mem=260 --gres=gpu:1 ktune-slurm spec.yaml --compile-jobs 2 --json";
    let ended = lab.run(line).expect(0).says("only 1 compiler");
    assert_eq!(ended.json()["outcomes"], serde_json::json!({"ok": 2}));
}
