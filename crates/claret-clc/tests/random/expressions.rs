//! Random expressions whose values the specification fixes. Arithmetic is unsigned, and floats meet only
//! operations that are correctly rounded.

use std::fmt;

use fastrand::Rng;

/// The elements of the input, a power of two. It has 16 more, for vectors that start at its end.
pub const INPUT_LEN: usize = 4096;

/// An unsigned integer type, or a vector of one.
#[derive(Clone, Copy, PartialEq)]
pub struct Type {
    pub bits: u32,
    pub lanes: u32,
}

pub const UINT: Type = Type { bits: 32, lanes: 1 };

impl Type {
    pub fn random(rng: &mut Rng) -> Self {
        Self {
            bits: pick(rng, &[8, 16, 32, 32, 64]),
            lanes: pick(rng, &[1, 1, 1, 2, 3, 4, 4, 8, 16]),
        }
    }

    pub fn scalar(self) -> Self {
        Self { lanes: 1, ..self }
    }

    /// Its lanes, as they end a name.
    pub fn suffix(self) -> String {
        if self.lanes == 1 { String::new() } else { self.lanes.to_string() }
    }

    fn signed(self) -> String {
        self.to_string()[1..].into()
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}{}",
            ["uchar", "ushort", "uint", "ulong"][self.bits.ilog2() as usize - 3],
            self.suffix()
        )
    }
}

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

pub struct Expressions {
    pub rng: Rng,
    /// The type of `v0`, `v1` and so on.
    pub variables: Vec<Type>,
    /// The loops around this point, whose counters are `i0`, `i1` and so on.
    pub loops: usize,
}

impl Expressions {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        pick(&mut self.rng, choices)
    }

    /// A small number that is uniform, affine or neither across work-items.
    pub fn position(&mut self) -> String {
        let counter =
            if self.loops > 0 { format!("i{}", self.rng.usize(..self.loops)) } else { "n".into() };
        let id = self.pick(&[
            "g",
            "g",
            "l",
            "get_global_id(0)",
            "get_local_id(0)",
            "get_global_id(1)",
            "get_group_id(0)",
        ]);
        let k = self.pick(&[1, 2, 3, 4, 5, 8, 16, 17, 32]);
        match self.rng.u32(..11) {
            0 => counter,
            1 => format!("({id} * {k} + {counter})"),
            2 => format!("({id} * one + {k})"),
            3 => format!("({id} / {k})"),
            4 => format!("({id} % {k})"),
            5 => format!("(1000 - {id})"),
            6 => format!("clamp((int){id} - {k}, 0, 40)"),
            7 => format!("({id} ^ {k})"),
            8 => format!("({id} / n * n + {counter})"),
            9 => format!("((int){id} + {counter} * {k})"),
            _ => id.into(),
        }
    }

    /// An index into the input.
    fn index(&mut self, depth: u32) -> String {
        if depth > 0 && self.rng.u32(..4) == 0 {
            return format!("({} & {})", self.of(UINT, depth - 1), INPUT_LEN / 16 - 1);
        }
        self.position()
    }

    pub fn condition(&mut self, depth: u32) -> String {
        let op = self.pick(&["<", "<=", ">", ">=", "==", "!="]);
        match self.rng.u32(..6) {
            0 if depth > 0 => format!(
                "({} {} {})",
                self.condition(depth - 1),
                self.pick(&["&&", "||"]),
                self.condition(depth - 1)
            ),
            1 | 2 => format!("({} {op} {})", self.position(), self.pick(&[0, 3, 16, 21, 32])),
            3 => format!("({} & 3) != 0", self.of(UINT, depth)),
            _ => {
                let ty = Type::random(&mut self.rng).scalar();
                let cast = if self.rng.bool() { ty.signed() } else { ty.to_string() };
                format!(
                    "(as_{cast}({}) {op} as_{cast}({}))",
                    self.of(ty, depth),
                    self.of(ty, depth)
                )
            }
        }
    }

    fn constant(&mut self, ty: Type) -> String {
        let any = self.rng.u64(..);
        let value = self.pick(&[0, 1, 2, 7, 31, 255, 0x7fff_fffd, 0xffff_fff9, u64::MAX, any]);
        format!("({ty})(({}){value}UL)", ty.scalar())
    }

    fn variable(&mut self, ty: Type) -> String {
        let number = self.rng.usize(..self.variables.len());
        let own = self.variables[number];
        let mut name = format!("v{number}");
        if own.lanes != ty.lanes {
            let lanes: String =
                (0..ty.lanes).map(|_| format!("{:x}", self.rng.u32(..own.lanes))).collect();
            name = if own.lanes == 1 {
                format!("({})({name})", Type { bits: own.bits, ..ty })
            } else {
                format!("{name}.s{lanes}")
            };
        }
        format!("convert_{ty}({name})")
    }

    fn leaf(&mut self, ty: Type, depth: u32) -> String {
        let scalar = ty.scalar();
        match self.rng.u32(..9) {
            0 => self.constant(ty),
            1 => format!("({ty})(({scalar}){})", self.position()),
            2 | 3 if ty.lanes == 1 => format!("((global const {ty} *)in)[{}]", self.index(depth)),
            2 | 3 => {
                format!("vload{}({}, (global const {scalar} *)in)", ty.lanes, self.index(depth))
            }
            4 => format!("({ty})(({scalar})own[{} % 8])", self.index(depth)),
            _ => self.variable(ty),
        }
    }

    /// An expression of exactly the type `ty`.
    pub fn of(&mut self, ty: Type, depth: u32) -> String {
        if depth == 0 || self.rng.u32(..6) == 0 {
            return self.leaf(ty, depth);
        }
        let a = self.of(ty, depth - 1);
        let b = if self.rng.u32(..4) == 0 { self.constant(ty) } else { self.of(ty, depth - 1) };
        let signed = ty.signed();
        let one = format!("({ty})(1)");
        // A narrow scalar would be promoted to `int`, which may not overflow.
        let wide = if ty.lanes == 1 && ty.bits < 32 { "(uint)" } else { "" };
        let of_signed = |body: String| format!("as_{ty}(({signed})({body}))");
        let body = match self.rng.u32(..12) {
            0..=3 => format!("{wide}{a} {} {b}", self.pick(&["+", "-", "*", "&", "|", "^", "+"])),
            4 => format!("{wide}{a} {} {b}", self.pick(&["<<", ">>"])),
            5 => format!("{a} {} ({ty})({b} | {one})", self.pick(&["/", "%"])),
            6 => of_signed(format!(
                "as_{signed}({a}) {} as_{signed}(({ty})({b} >> {one} | {one}))",
                self.pick(&["/", "%", ">>"])
            )),
            7 => format!(
                "{}({a}, {b})",
                self.pick(&["min", "max", "mul_hi", "rotate", "add_sat", "hadd", "abs_diff"])
            ),
            8 => of_signed(format!(
                "{}(as_{signed}({a}), as_{signed}({b}))",
                self.pick(&["min", "max", "mul_hi", "sub_sat"])
            )),
            9 => format!("{}({a}) + {b}", self.pick(&["popcount", "clz", "~"])),
            10 if self.rng.bool() => format!("{} ? {a} : {b}", self.condition(depth - 1)),
            10 => format!("select({a}, {b}, ({signed})({a} < {b}))"),
            _ => {
                let float = format!("convert_{}{}", self.pick(&["float", "double"]), ty.suffix());
                let mixed = format!(
                    "{float}(as_{signed}({a})) * 0.37f {} {float}({b})",
                    self.pick(&["+", "-"])
                );
                format!("convert_{ty}_sat({}({mixed}))", self.pick(&["fabs", "floor", "rint", ""]))
            }
        };
        format!("(({ty})({body}))")
    }
}
