//! One module for each command.

pub mod bench;
pub mod cache;
pub mod check;
pub mod device_test;
pub mod devices;
pub mod emit;
pub mod generate;
pub mod inspect;
pub mod run;
pub mod tune;
