//! OpenCL kernels on a real GPU.
