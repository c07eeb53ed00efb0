//! CUDA kernels on a real GPU.
