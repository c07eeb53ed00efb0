//! Supervises one node: its compilers, its slots and the processes in them.
