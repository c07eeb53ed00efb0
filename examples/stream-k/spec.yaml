# A tensor-core GEMM with four ways of dividing its work, for compute capability 8.0 and later.
kernel: {name: gemm, file: gemm.cu}
sizes:
  - {m: 4096, n: 4096, k: 4096}   # many waves of tiles
  - {m: 1536, n: 1536, k: 8192}   # 144 tiles of 128 x 128, for an H100's 132 SMs
  - {m: 768, n: 768, k: 16384}    # fewer tiles than SMs, unless the tiles are small and slow
  - {m: 3000, n: 2200, k: 4104}   # fits no tile, so needs padding
parameters:
  decomposition: [data_parallel, split_k, stream_k, hybrid]
  tile_m: [128, 64, 256]
  tile_n: [128, 64, 256]
  tile_k: [32, 64]
  stages: [3, 2, 4]
  pad_m: [1, 0]
  pad_n: [1, 0]
  pad_k: [1, 0]
  # These two only change the grid, so configurations that differ in them share a binary.
  splits: [1, 2, 3, 4, 7]
  blocks_per_sm: [1, 2, 3]
restrictions:
  - tile_m * tile_n <= 32768
  - (pad_m or m % tile_m == 0) and (pad_n or n % tile_n == 0) and (pad_k or k % tile_k == 0)
  - (splits > 1) == (decomposition == 'split_k')
  - blocks_per_sm == 1 or decomposition in ['stream_k', 'hybrid']
  # The partial sums must fit their buffer.
  - splits == 1 or splits * (m + tile_m) * (n + tile_n) <= 40_000_000
block: ['32 * (4 if tile_m == 256 else 2) * (4 if tile_n == 256 else 2)']
grid:
  - >-
    sm_count * blocks_per_sm if decomposition in ['stream_k', 'hybrid']
    else splits * ceil(m / tile_m) * ceil(n / tile_n)
shared_memory: stages * (tile_m + tile_n) * tile_k * 2
arguments:
  - {name: c, type: f16, size: m * n, output: true}
  - {name: a, type: f16, size: m * k, fill: {uniform: [-1, 1], seed: 1}}
  - {name: b, type: f16, size: n * k, fill: {uniform: [-1, 1], seed: 2}}
  - {name: partials, type: f32, size: 80_000_000}
  - {name: arrivals, type: i32, size: ceil(m / 64) * ceil(n / 64)}
  - {name: rows, type: i32, value: m}
  - {name: columns, type: i32, value: n}
  - {name: depth, type: i32, value: k}
verify:
  reference: gemm_naive
  file: reference.cu
  block: [4, 64]
  grid: [ceil(n / 4), ceil(m / 64)]
  # The output is rounded to half precision, whose last place is up to a thousandth of a value.
  atol: 0.02
  rtol: 0.002
metrics:
  TFLOP/s: 2 * m * n * k / time / 1e9
objective: {maximize: TFLOP/s}
timeout: 5s
