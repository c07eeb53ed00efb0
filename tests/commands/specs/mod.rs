//! Reading specs, T1 files and job lists.
