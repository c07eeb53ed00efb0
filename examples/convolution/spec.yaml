# A 15x15 filter over a 4096x4096 image. There are thousands of configurations, and each takes
# far longer to compile than to time.
kernel:
  name: convolution
  file: convolution.cu
constants: {n: 4096, f: 15}
parameters:
  block_size_x: [16, 32, 48, 64, 96, 128, 192, 256]
  block_size_y: [1, 2, 4, 8, 16]
  tile_size_x: [1, 2, 3, 4, 6, 8]
  tile_size_y: [1, 2, 3, 4, 6, 8]
  adjacent_columns: [0, 1]
  use_shared: [0, 1]
  align_rows: [0, 1]
default:
  {block_size_x: 16, block_size_y: 16, tile_size_x: 1, tile_size_y: 1,
   adjacent_columns: 0, use_shared: 1, align_rows: 0}
restrictions:
  - 32 <= block_size_x * block_size_y <= 1024
  # The window must fit in 48 KB of static shared memory.
  - use_shared == 0 or (block_size_x * tile_size_x + f + 2) * (block_size_y * tile_size_y + f - 1) <= 12288
  # Exclude configurations that would be duplicates of others.
  - use_shared == 1 or align_rows == 0
  - tile_size_x > 1 or adjacent_columns == 0
problem_size: [n, n]
grid_div_x: [block_size_x, tile_size_x]
grid_div_y: [block_size_y, tile_size_y]
arguments:
  - {name: output, type: f32, size: n * n, output: true}
  - {name: input, type: f32, size: (n + f - 1) ** 2, fill: random}
  - {name: width, type: i32, value: n}
  - {name: height, type: i32, value: n}
  - {name: filter, type: f32, size: f * f, fill: random, memory: constant}
verify: {reference: convolution_naive, atol: 1e-4, rtol: 1e-5}
metrics:
  GFLOP/s: 2 * n * n * f * f / time / 1e6
objective: time
