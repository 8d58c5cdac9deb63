//! What a work-item asks about its launch.

use claret_spmd::ir::{self, Binary, Element, Op, Query, Sign, Value};

use super::{Call, Signature, pick};
use crate::types::Type;

#[derive(Clone, Copy)]
pub enum WorkItem {
    Dimensions,
    Along(Query),
    LocalLinearId,
    GlobalLinearId,
}

impl WorkItem {
    pub fn named(name: &str) -> Option<Self> {
        Some(match name.strip_prefix("get_")? {
            "work_dim" => Self::Dimensions,
            "global_id" => Self::Along(Query::GlobalId),
            "global_size" => Self::Along(Query::GlobalSize),
            "global_offset" => Self::Along(Query::GlobalOffset),
            "local_id" => Self::Along(Query::LocalId),
            "local_size" | "enqueued_local_size" => Self::Along(Query::LocalSize),
            "group_id" => Self::Along(Query::GroupId),
            "num_groups" => Self::Along(Query::GroupCount),
            "local_linear_id" => Self::LocalLinearId,
            "global_linear_id" => Self::GlobalLinearId,
            _ => return None,
        })
    }

    pub fn signature(self) -> Option<Signature> {
        match self {
            Self::Dimensions => Signature::new(&[], Type::UINT),
            Self::Along(_) => Signature::new(&[Type::UINT], Type::SIZE),
            Self::LocalLinearId | Self::GlobalLinearId => Signature::new(&[], Type::SIZE),
        }
    }

    pub fn emit(self, call: &Call<'_>) -> Value {
        let b = call.b;
        match self {
            Self::Dimensions => {
                b.resize(Element::I32, Sign::Unsigned, call.query(Query::Dimensions, 0))
            }
            Self::Along(query) => match b.as_constant(call.value(0)) {
                Some(dimension) => call.query(query, dimension),
                None => pick(b, &[0, 1, 2, 3].map(|it| call.query(query, it)), call.value(0)),
            },
            Self::LocalLinearId => {
                call.linear(Query::LocalSize, |it| call.query(Query::LocalId, it))
            }
            Self::GlobalLinearId => call.linear(Query::GlobalSize, |it| {
                b.binary(
                    Binary::Sub,
                    call.query(Query::GlobalId, it),
                    call.query(Query::GlobalOffset, it),
                )
            }),
        }
    }
}

impl Call<'_> {
    pub(super) fn query(&self, query: Query, dimension: u64) -> Value {
        let known = match (query, self.required_group_size.filter(|_| dimension < 3)) {
            (Query::LocalSize, Some(size)) => size[dimension as usize],
            (Query::LocalId, Some(size)) if size[dimension as usize] == 1 => 0,
            _ if dimension < 3 => {
                return self.b.add_node(Op::Query(query, dimension as u8), ir::Type::I64, &[]);
            }
            (Query::GlobalSize | Query::LocalSize | Query::GroupCount, _) => 1,
            _ => 0,
        };
        self.b.constant(ir::Type::I64, known)
    }

    /// The position of the `coordinate`s in a box of this `size`.
    fn linear(&self, size: Query, coordinate: impl Fn(u64) -> Value) -> Value {
        let b = self.b;
        [1, 0].into_iter().fold(coordinate(2), |outer, it| {
            b.binary(
                Binary::Add,
                b.binary(Binary::Mul, outer, self.query(size, it)),
                coordinate(it),
            )
        })
    }
}
