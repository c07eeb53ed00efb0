//! `check`, `convert`, `init` and `schema`, and specs as people save them.

mod check;
mod init;
mod t1;
