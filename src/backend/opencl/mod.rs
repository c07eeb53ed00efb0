//! Builds and runs OpenCL kernels.
