# The smallest useful CUDA spec: 288 configurations of a memory-bound kernel.
kernel:
  name: vector_add
  file: vector_add.cu
constants: {n: 16777216}
parameters:
  block_size_x: range(64, 1025, 64)
  vector_width: [1, 2, 4]
  packs_per_thread: [1, 2, 3, 4, 6, 8]
problem_size: [n]
grid_div_x: [block_size_x, vector_width, packs_per_thread]
arguments:
  - {name: c, type: f32, size: n, output: true}
  - {name: a, type: f32, size: n, fill: random}
  - {name: b, type: f32, size: n, fill: random}
  - {name: length, type: i32, value: n}
verify: {reference: vector_add_naive, atol: 0, rtol: 0}
metrics:
  GB/s: 3 * 4 * n / time / 1e6
objective: time
strategy: {name: brute_force}
