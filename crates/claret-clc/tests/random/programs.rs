//! Random kernels that have no race and no undefined behaviour.

use std::fmt::Write;

use fastrand::Rng;

use crate::expressions::{Expressions, Type, UINT, pick};

/// The output is regions of this many bytes. Each store has one to itself.
pub const REGION_BYTES: usize = 96 << 10;

pub struct Program {
    pub source: String,
    pub regions: usize,
    pub local_size: [usize; 2],
    pub size: [usize; 2],
}

/// Where a statement is.
#[derive(Clone, Copy)]
struct Place {
    depth: u32,
    /// Whether all of a work-group reach it.
    is_uniform: bool,
    /// Whether `break` and `continue` would skip no barrier.
    can_break: bool,
    /// The same for a jump to the end of the kernel.
    can_leave: bool,
}

struct Writer {
    expressions: Expressions,
    text: String,
    regions: usize,
}

pub fn generate(seed: u64) -> Program {
    let mut rng = Rng::with_seed(seed);
    let local_size = pick(
        &mut rng,
        &[[16, 1], [8, 4], [20, 1], [1, 16], [64, 1], [1, 1], [3, 5], [32, 2], [4, 1]],
    );
    let has_barriers = rng.bool();
    let variables = (0..4).map(|_| Type::random(&mut rng)).chain([UINT]).collect();
    let mut writer = Writer {
        expressions: Expressions { rng, variables, loops: 0 },
        text: String::new(),
        regions: 1,
    };
    writer.kernel(has_barriers);
    Program {
        source: writer.text,
        regions: writer.regions,
        local_size,
        size: [3 * local_size[0], 2 * local_size[1]],
    }
}

impl Writer {
    fn line(&mut self, line: impl std::fmt::Display) {
        writeln!(self.text, "{line}").unwrap();
    }

    fn roll(&mut self, sides: u32) -> u32 {
        self.expressions.rng.u32(..sides)
    }

    fn kernel(&mut self, has_barriers: bool) {
        self.line(
            "#pragma OPENCL FP_CONTRACT OFF
            typedef struct { uint a; uint b; uint c; } triple;
            kernel void random(global uchar *out, global const ulong *in, int n, int one) {
            local uint shared[64];
            uint g = get_global_id(0) + get_global_size(0) * get_global_id(1);
            uint l = get_local_id(0) + get_local_size(0) * get_local_id(1);
            uint own[8] = {1, 2, g, l};
            union { ulong whole; ushort parts[4]; } both = {in[g]};",
        );
        let variables = self.expressions.variables.clone();
        for (number, ty) in variables.iter().enumerate() {
            self.line(format_args!("{ty} v{number} = ({ty})(({})in[g + {number}]);", ty.scalar()));
        }
        for _ in 0..2 {
            self.block(Place {
                depth: 3,
                is_uniform: has_barriers,
                can_break: false,
                can_leave: !has_barriers,
            });
        }
        self.line("end: v4 ^= own[0] + 3 * own[3] + own[n] + (uint)(both.whole >> 9);");
        for (number, &ty) in variables.iter().enumerate() {
            self.store(ty, &format!("v{number}"));
        }
        self.line("}");
    }

    fn store(&mut self, ty: Type, value: &str) {
        let start = format!("(global {} *)(out + {})", ty.scalar(), self.regions * REGION_BYTES);
        self.regions += 1;
        let index = pick(
            &mut self.expressions.rng,
            &["g", "g", "g * one", "2 * g + 1", "700 - g", "g ^ 5"],
        );
        match ty.lanes {
            1 => self.line(format_args!("({start})[{index}] = {value};")),
            lanes => self.line(format_args!("vstore{lanes}({value}, {index}, {start});")),
        }
    }

    fn block(&mut self, place: Place) {
        self.line("{");
        for _ in 0..=self.roll(3) {
            if place.depth > 0 && self.roll(2) == 0 {
                self.compound(place)
            } else {
                self.simple(place)
            }
        }
        self.line("}");
    }

    fn simple(&mut self, place: Place) {
        let number = self.roll(5) as usize;
        let ty = self.expressions.variables[number];
        let word = self.expressions.of(UINT, 1);
        let value = self.expressions.of(ty, 2);
        let position = self.expressions.position();
        let condition = self.expressions.condition(1);
        let line = match self.roll(12) {
            0 | 1 if place.is_uniform => format!(
                "shared[l] = {word}; barrier(CLK_LOCAL_MEM_FENCE);
                v4 += shared[{position} % (get_local_size(0) * get_local_size(1))]; barrier(CLK_LOCAL_MEM_FENCE);"
            ),
            0 | 1 if place.can_break => format!("if ({condition}) {};", ["break", "continue"][self.roll(2) as usize]),
            2 if place.can_leave => format!("if ({condition}) {};", ["return", "goto end"][self.roll(2) as usize]),
            3 => format!("own[{position} % 8] += {word};"),
            4 => format!("both.parts[{}] ^= {word};", self.roll(4)),
            5 => format!("atomic_add((global uint *)out + {position} % 64, {});", ["1", &word][self.roll(2) as usize]),
            6 => return self.store(ty, &value),
            9 => {
                self.regions += 1;
                let behind = self.roll(40);
                let length = self.roll(60);
                format!(
                    "{{ global uint *chunk = (global uint *)(out + {}) + 60 * g;
                    for (int at = {behind}; at < {length}; at++)
                        chunk[at] = 3 * chunk[at - {behind}] + ((global const ushort *)in)[at + n] + v4 / (at + 1); }}",
                    (self.regions - 1) * REGION_BYTES
                )
            }
            8 => {
                self.regions += 1;
                format!(
                    "{{ global const triple *from = (global const triple *)in + {position};
                    triple turned = {{from->c, from->b + {word}, from->a}};
                    ((global triple *)(out + {}))[g] = turned; }}",
                    (self.regions - 1) * REGION_BYTES
                )
            }
            7 if ty.lanes > 1 => format!("v{number}.s{:x} = {word};", self.roll(ty.lanes)),
            _ => format!("v{number} = {value};"),
        };
        self.line(line);
    }

    fn compound(&mut self, place: Place) {
        let stays_uniform = place.is_uniform && self.roll(2) == 0;
        let inner = Place { depth: place.depth - 1, is_uniform: stays_uniform, ..place };
        // The group's own element of the input is uniform, and so is this sum, though that is hard to prove.
        let chooser = match self.roll(4) {
            0 if stays_uniform => "(in[get_group_id(0)] + l / 64)".into(),
            _ if stays_uniform => "(n + get_group_id(0))".into(),
            0 => "3".into(),
            1 => self.expressions.position(),
            _ => self.expressions.of(UINT, 1),
        };
        let counter = format!("i{}", self.expressions.loops);
        match self.roll(5) {
            0 | 1 => {
                let condition = if stays_uniform {
                    format!("{chooser} % 3")
                } else {
                    self.expressions.condition(1)
                };
                self.line(format_args!("if ({condition})"));
                self.block(inner);
                if self.roll(2) == 0 {
                    self.line("else");
                    self.block(inner);
                }
            }
            2 => {
                self.line(format_args!("switch ({chooser} % 4) {{"));
                for label in ["case 2", "default", "case 0"] {
                    self.line(format_args!("{label}:"));
                    self.block(Place { can_break: false, ..inner });
                    let end = ["break;", ""][self.roll(2) as usize];
                    self.line(end);
                }
                self.line("}");
            }
            _ => {
                self.line(format_args!(
                    "for (int {counter} = 0, last = {chooser} % 4; {counter} < last; {counter}++)"
                ));
                self.expressions.loops += 1;
                self.block(Place { can_break: !stays_uniform, ..inner });
                self.expressions.loops -= 1;
            }
        }
    }
}
