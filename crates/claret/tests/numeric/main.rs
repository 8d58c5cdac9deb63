//! The templates against plain loops in `f64`, on every device and for every kind of target.

mod accuracy;
mod attention;
mod channels_last;
mod closeness;
mod contract;
mod custom;
mod drivers;
mod folding;
mod fusion;
mod harness;
mod library;
mod long_sums;
mod masks;
mod matrix_units;
mod mobile;
mod nd;
mod oclgrind;
mod order;
mod passes;
mod persistent;
mod quantized;
mod recurrent;
mod replay;
mod rows;
mod source;
mod weights;
