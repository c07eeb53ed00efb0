# Cache blocking of a 3D stencil in C. It needs only a C compiler.
kernel:
  name: stencil
  file: stencil.c
  options: [-O3, -march=native]
constants: {n: 160}
parameters:
  tile_x: [16, 32, 64, 160]
  tile_y: [1, 4, 16, 160]
  unroll_x: [1, 2, 4]
arguments:
  - {name: out, type: f32, size: n ** 3, output: true}
  - {name: in, type: f32, size: n ** 3, fill: random}
  - {name: side, type: i32, value: n}
verify: {reference: stencil_naive, atol: 1e-6, rtol: 1e-5}
metrics:
  Mcells/s: (n - 2) ** 3 / time / 1e3
objective: time
strategy: {name: brute_force}
