//! Lists of axes: the variables that a node's expressions range over.

use claret_kernel::{Index, Var};

use crate::Expr;

/// The axes of a matrix product, by the operands that depend on them. Each list is outermost
/// first, and leaves out axes of extent 1.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Axes {
    /// Both operands: one product for each position.
    pub g: Vec<Var>,
    /// The left operand only: rows.
    pub m: Vec<Var>,
    /// The right operand only: columns.
    pub n: Vec<Var>,
    /// Summed over.
    pub k: Vec<Var>,
}

impl Axes {
    /// The roles of the axes `kept` in a sum of `a * b` along `over`, if that is worth a contraction.
    /// With hardly any columns there is nothing to reuse, as in a depthwise convolution, unless a
    /// long sum has several axes, as in the layer that makes an image's three colours.
    pub(crate) fn of_product(kept: &[Var], over: &[Var], a: &Expr, b: &Expr) -> Option<Self> {
        const FEWEST_COLUMNS: i64 = 4;
        const FEWEST_DEEP_COLUMNS: i64 = 2;
        const DEEP_WINDOW_TERMS: i64 = 128;

        let mut axes = Self { k: over.into(), ..Self::default() };
        for axis in kept {
            let role = match (a.uses(axis), b.uses(axis)) {
                (true, true) => &mut axes.g,
                (false, true) => &mut axes.n,
                (_, false) => &mut axes.m,
            };
            role.push(axis.clone());
        }
        let is_deep_window = over.len() > 1 && !volume(over).is_below(DEEP_WINDOW_TERMS);
        let fewest = if is_deep_window { FEWEST_DEEP_COLUMNS } else { FEWEST_COLUMNS };
        (!over.is_empty() && !volume(&axes.n).is_below(fewest)).then_some(axes)
    }
}

/// The coordinates of an arbitrary element of `shape`.
pub fn axis_coords(shape: &[Index]) -> Vec<Index> {
    shape.iter().enumerate().map(|(id, extent)| Var::axis(id, extent).into()).collect()
}

/// The number of positions in `axes`.
pub fn volume(axes: &[Var]) -> Index {
    axes.iter().map(Var::extent).product()
}

/// The extent of each of `axes`.
pub fn extents(axes: &[Var]) -> Vec<Index> {
    axes.iter().map(Var::extent).cloned().collect()
}

/// If `position` is the row-major position of `axes` taken in some order: that order.
pub(crate) fn radix_order(position: &Index, axes: &[Var]) -> Option<Vec<Var>> {
    let mut rest = position.clone();
    let mut stride = Index::from(1);
    let mut left = axes.to_vec();
    let mut order = Vec::new();
    while !left.is_empty() {
        let next = left.iter().position(|var| !(&rest - &stride * var).uses(var))?;
        let var = left.remove(next);
        (rest, stride) = (rest - &stride * &var, stride * var.extent());
        order.insert(0, var);
    }
    rest.is(0).then_some(order)
}
