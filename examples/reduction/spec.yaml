# A templated kernel: parameters in its name are replaced by their values.
kernel:
  name: reduce::rows<float, block_size_x, sums_per_thread, use_shuffle>
  file: reduction.cu
constants: {height: 4096, width: 10000}
parameters:
  block_size_x: [32, 64, 128, 256, 512, 1024]
  sums_per_thread: [1, 2, 4, 8, 16]
  use_shuffle: [0, 1]
problem_size: [height]
grid_div_x: []
arguments:
  - {name: totals, type: f32, size: height, output: true}
  - {name: matrix, type: f32, size: height * width, fill: random}
  - {name: columns, type: i32, value: width}
verify: {reference: rows_naive, grid: [height], block: [1], atol: 1e-2, rtol: 1e-5}
metrics:
  GB/s: 4 * height * width / time / 1e6
objective: time
strategy: {name: brute_force}
