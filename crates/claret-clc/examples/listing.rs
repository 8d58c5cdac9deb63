//! Prints what an OpenCL C file's kernels become for AVX-512, in work-groups of a given size.
//!
//! `cargo run -p claret-clc --example listing -- FILE X Y [OPTIONS]`

use claret_clc::{Options, Stage};
use claret_spmd::{Isa, Range};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [file, x, y, options @ ..] = &arguments[..] else {
        return Err("give a file, and the two sizes of a work-group".into());
    };
    let size = [x.parse()?, y.parse()?, 1];
    let range = Range {
        dimensions: 2,
        offset: [0; 3],
        size,
        local_size: Some(size),
        has_huge_objects: false,
    };
    let options = Options::parse(&options.join(" "), Stage::Compile)?;
    for kernel in claret_clc::build(&std::fs::read(file)?, &options)?.1.kernels {
        let variants = kernel.program.variants(&range, Isa::Avx512);
        let compiled = kernel.program.compile(&variants, Isa::Avx512);
        println!("{}: {:?}\n{}", kernel.name, compiled.variant, compiled.graph);
    }
    Ok(())
}
