//! Compilers, the compile cache and OpenCL.
