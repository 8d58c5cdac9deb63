//! Classes of launch. Sizes come at launch, so one piece of code serves a whole class.

use crate::abi::Header;

/// The largest id in a variant that is not huge. It leaves room to add a lane with no sign bit.
pub(crate) const MAX_SMALL_ID: u64 = (1 << 30) - 1;

/// The fewest lanes of a gang that has several.
const LEAST_LANES: u8 = 4;

/// A work-group of this many work-items pays for its own start.
const LARGE_GROUP: u64 = 64;

/// The instructions that code is made for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Isa {
    /// Any processor, one work-item at a time.
    Scalar,
    Avx2,
    Avx512,
}

impl Isa {
    /// The 32-bit lanes of a register.
    pub const fn lanes(self) -> u8 {
        match self {
            Self::Scalar => 1,
            Self::Avx2 => 8,
            Self::Avx512 => 16,
        }
    }
}

/// The work-items of a launch. A dimension that is not used has the offset 0 and the sizes 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Range {
    /// From 1 to 3.
    pub dimensions: u32,
    /// The first global id.
    pub offset: [u64; 3],
    /// How many work-items there are.
    pub size: [u64; 3],
    /// The size of a work-group, which divides that. `None` leaves it open.
    pub local_size: Option<[u64; 3]>,
    /// Whether the kernel may meet a [huge](crate::abi::is_huge) object.
    pub has_huge_objects: bool,
}

/// What a kernel needs of its work-groups.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Needs {
    /// Whether it could tell one grouping from another.
    pub sees_groups: bool,
    pub has_local_memory: bool,
}

/// How gangs are cut from a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Grouping {
    /// From whole rows of the range. Each work-item is a work-group, or the kernel cannot tell.
    Items,
    /// A work-group fits one gang, so it needs no barriers.
    OneGang,
    /// A work-group has any number.
    Gangs,
}

/// A class of launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Variant {
    /// The work-items of a gang.
    pub lanes: u8,
    /// The dimension along which they follow each other.
    pub axis: u8,
    /// How gangs are cut.
    pub grouping: Grouping,
    /// Whether every gang is full, and starts at a multiple of its lanes.
    pub is_whole: bool,
    /// Whether ids or offsets may need over 32 bits. A gang then has one work-item.
    pub is_huge: bool,
}

impl Range {
    /// A `grid` of work-groups of `group_size`, which meets no huge object.
    pub fn of_groups(grid: [u32; 3], group_size: [u32; 3]) -> Self {
        let local_size = group_size.map(u64::from);
        Self {
            dimensions: 3,
            offset: [0; 3],
            size: std::array::from_fn(|axis| u64::from(grid[axis]) * local_size[axis]),
            local_size: Some(local_size),
            has_huge_objects: false,
        }
    }

    fn group_size(&self, needs: Needs) -> [u64; 3] {
        let largest_divisor = || (1..=LARGE_GROUP).rfind(|&it| self.size[0].is_multiple_of(it));
        let width = if needs.has_local_memory { largest_divisor().unwrap_or(1) } else { 1 };
        self.local_size.unwrap_or([width, 1, 1])
    }

    /// The variants that can run it. The last has one lane.
    pub(crate) fn variants(&self, needs: Needs, isa: Isa) -> Vec<Variant> {
        let group = self.group_size(needs);
        let items: u64 = group.iter().product();
        let ends = (0..3).map(|it| self.offset[it].saturating_add(self.size[it]));
        let is_huge = self.has_huge_objects || ends.max() > Some(MAX_SMALL_ID);
        let can_regroup = !needs.sees_groups || items == 1 && !needs.has_local_memory;
        let grouping = |regroups: bool, is_one_gang: bool| match (regroups, is_one_gang) {
            (true, _) => Grouping::Items,
            (false, true) => Grouping::OneGang,
            (false, false) => Grouping::Gangs,
        };
        let along = |axis: usize| {
            // The author's tiles are kept if they suit, since they may have been chosen for a cache.
            let tiles_suit = group[axis].is_multiple_of(isa.lanes().into()) && items >= LARGE_GROUP;
            let regroups = can_regroup && !tiles_suit;
            let extent = if regroups { self.size[axis] } else { group[axis] };
            let lanes = extent.min(isa.lanes().into()).next_power_of_two();
            (lanes >= LEAST_LANES.into() && !is_huge).then(|| Variant {
                lanes: lanes as u8,
                axis: axis as u8,
                grouping: grouping(regroups, items == extent && extent <= lanes),
                is_whole: extent.is_multiple_of(lanes) && self.offset[axis].is_multiple_of(lanes),
                is_huge,
            })
        };
        let grouping = grouping(can_regroup, items == 1);
        let single = Variant { lanes: 1, axis: 0, grouping, is_whole: true, is_huge };
        (0..3).filter_map(along).chain([single]).collect()
    }

    /// What `variant`'s code is told, but for its frames. With [`Grouping::Items`] a gang counts as a
    /// work-group.
    pub(crate) fn header(&self, needs: Needs, variant: Variant) -> Header {
        let mut local_size = self.group_size(needs);
        if variant.grouping == Grouping::Items {
            local_size = [1; 3];
            local_size[usize::from(variant.axis)] = variant.lanes.into();
        }
        Header {
            dimensions: self.dimensions.into(),
            global_offset: self.offset,
            global_size: self.size,
            local_size,
            group_count: std::array::from_fn(|it| self.size[it].div_ceil(local_size[it])),
            ..Header::default()
        }
    }
}

impl Variant {
    /// The axis, and then the two other dimensions in order.
    pub fn order(self) -> [usize; 3] {
        [[0, 1, 2], [1, 0, 2], [2, 0, 1]][usize::from(self.axis)]
    }

    /// How many gangs a work-group of this size has.
    pub fn gangs(self, local_size: [u64; 3]) -> u64 {
        let [axis, row, plane] = self.order().map(|dimension| local_size[dimension]);
        axis.div_ceil(self.lanes.into()) * row * plane
    }
}
