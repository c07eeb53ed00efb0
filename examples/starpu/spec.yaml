# Which matters most to StarPU: the scheduler, calibration, or the size of its tasks?
# The program is from Debian's starpu-examples. The report's parameter importance gives the answer.
command:
  - /usr/lib/x86_64-linux-gnu/starpu/examples/cholesky_implicit
  - -size
  - "{size}"
  - -nblocks
  - "{blocks}"
constants: {size: 1920}
parameters:
  scheduler: [eager, lws, prio, random, dmda, dmdas]
  # 0 uses the stored performance models, 1 adds measurements to them, and 2 discards them first.
  calibrate: [0, 1, 2]
  blocks: [4, 8, 16, 32, 64]
environment:
  STARPU_SCHED: "{scheduler}"
  STARPU_CALIBRATE: "{calibrate}"
  # One worker for each core that we were given, and no threads within a task.
  STARPU_WORKERS_GETBIND: 1
  OPENBLAS_NUM_THREADS: 1
  STARPU_NOPENCL: 0
  STARPU_SILENT: 1
gpus: 0
metrics:
  GFLOP/s: {regex: '(?m)^\d+\s+\d+\s+([-+.0-9eE]+)'}
objective: {maximize: GFLOP/s}
timeout: 2m
