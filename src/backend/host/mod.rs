//! Runs C and C++ kernels on the processor.
