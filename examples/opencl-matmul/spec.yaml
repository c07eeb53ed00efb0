# An OpenCL kernel. It runs on a GPU of any make, or on the processor through PoCL.
kernel:
  name: matmul
  file: matmul.cl
constants: {side: 300}
parameters:
  block_size_x: [16, 32, 64]
  block_size_y: [2, 4, 8]
  rows_per_item: [1, 4, 8]
restrictions:
  - block_size_x * block_size_y <= 256
problem_size: [side, side]
grid_div_y: [block_size_y, rows_per_item]
arguments:
  - {name: c, type: f32, size: side * side, output: true}
  - {name: a, type: f32, size: side * side, fill: random}
  - {name: b, type: f32, size: side * side, fill: random}
  - {name: n, type: i32, value: side}
verify: {reference: matmul_naive, atol: 1e-3, rtol: 1e-5}
metrics:
  GFLOP/s: 2 * side ** 3 / time / 1e6
objective: time
strategy: {name: brute_force}
