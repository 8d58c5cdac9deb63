//! Shuffles and reductions through Khronos's extensions, Intel's, or AMD's built-ins.

use claret_kernel::ir::{Op, Stmt, ValueId, walk};
use claret_kernel::{BinaryOp, MatrixUnit};

use super::{Language, Printer, SubGroups};

impl Printer<'_> {
    /// The size that the kernel must ask its sub-groups to have, or gains by having.
    fn sub_group_size(&self) -> Option<u32> {
        /// Intel's compiler gives a product 8 lanes well before 16 would spill.
        const PRODUCT_LANES: u32 = 16;

        let fixed = self.dialect.sub_group_size?;
        let is_xmx = |unit: &MatrixUnit| unit.name.starts_with("xmx");
        let mut needs_fixed = self.kernel.matrix_units().iter().any(is_xmx);
        let mut widest_shuffle = None;
        let mut multiplies = false;
        let mut has_barrier = false;
        walk(&self.kernel.body, &mut |stmt| match *stmt {
            Stmt::Let(_, Op::Reduce { .. }) => needs_fixed = true,
            Stmt::Let(_, Op::Shuffle { width, .. }) => {
                widest_shuffle = widest_shuffle.max(Some(width))
            }
            Stmt::Let(_, Op::MulAdd(..)) | Stmt::Mma(_) => multiplies = true,
            Stmt::Barrier => has_barrier = true,
            _ => {}
        });
        let least = self.dialect.least_sub_group;
        if needs_fixed || widest_shuffle > least {
            return Some(fixed);
        }
        // Attention shuffles, and needs the registers of 8 lanes unless it can have large ones.
        let has_room = widest_shuffle.is_none() || self.dialect.large_registers;
        let is_product = multiplies && has_barrier;
        let is_intel_gpu = least.is_some();
        (is_intel_gpu && is_product && has_room).then_some(PRODUCT_LANES)
    }

    pub(super) fn require_sub_group_size(&mut self) {
        if let Some(size) = self.sub_group_size() {
            self.rely_on("cl_intel_required_subgroup_size");
            self.line(format!("__attribute__((intel_reqd_sub_group_size({size})))"));
        }
    }

    fn enable_sub_groups(&mut self) {
        match (self.dialect.sub_groups, self.dialect.language) {
            (Some(SubGroups::Intel), _) => self.enable("cl_intel_subgroups"),
            // From 3.0 they are a feature of the language.
            (_, Language::Cl30) => {}
            _ => self.enable("cl_khr_subgroups"),
        }
    }

    /// The device's sub-group may be any multiple of `width`.
    pub(super) fn sub_group_shuffle(
        &mut self,
        extension: SubGroups,
        value: ValueId,
        lane: ValueId,
        width: u32,
    ) -> String {
        let value = self.value(value);
        let lane = self.value(lane);
        let last = width - 1;
        let function = match extension {
            SubGroups::Amd => {
                self.define_wave_shuffle();
                return format!("wave_shuffle({value}, {lane}, {last}u)");
            }
            SubGroups::Intel => "intel_sub_group_shuffle",
            SubGroups::Khronos => {
                self.rely_on("cl_khr_subgroup_shuffle");
                "sub_group_shuffle"
            }
        };
        self.enable_sub_groups();
        format!("{function}({value}, (get_sub_group_local_id() & ~{last}u) | ({lane} & {last}u))")
    }

    /// `mbcnt` counts the lanes below this one, and `ds_bpermute` takes a lane's number in bytes.
    fn define_wave_shuffle(&mut self) {
        let body = [
            "uint own = __builtin_amdgcn_mbcnt_hi(~0u, __builtin_amdgcn_mbcnt_lo(~0u, 0u));",
            "return __builtin_amdgcn_ds_bpermute(((own & ~last) | (lane & last)) << 2, value);",
        ];
        self.helper("uint wave_shuffle(uint value, uint lane, uint last)", &body);
    }

    pub(super) fn sub_group_reduce(&mut self, op: BinaryOp, value: ValueId) -> String {
        self.enable_sub_groups();
        format!("sub_group_reduce_{}({})", format!("{op:?}").to_lowercase(), self.value(value))
    }
}
