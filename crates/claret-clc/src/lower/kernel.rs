//! A kernel's entry: where its arguments are, and what it says of them.

use claret_spmd::abi::{ALIGNMENT, FIRST_ARGUMENT, Input};
use claret_spmd::ir::{self, Conversion, Element, Value, Values};
use claret_spmd::{Builder, Program};

use super::link::Linker;
use super::{Frame, Linked, Lowerer};
use crate::ast::{self, FunctionId};
use crate::limits::MAX_ARGUMENT_BYTES;
use crate::memory::register_type;
use crate::types::Type;
use crate::{AddressSpace, Error, Kernel, Parameter, ParameterKind, Qualifiers};

impl Linker<'_> {
    pub(super) fn kernel(&mut self, linked: Linked<FunctionId>) -> Result<Kernel, Error> {
        let function = self.function(linked);
        let tree = &self.units[linked.unit].tree;
        let b = Builder::default();
        let mut parameters = Vec::new();
        let mut arguments = Vec::new();
        let mut end = 0_u64;
        for declared in &function.parameters {
            let layout = tree.types.layout_of(declared.ty);
            let offset = end.next_multiple_of(layout.alignment.clamp(4, ALIGNMENT as u64));
            end = offset + layout.size;
            if end > MAX_ARGUMENT_BYTES {
                let message = format!("the arguments have more than {MAX_ARGUMENT_BYTES} bytes");
                return Err(self.error(linked.unit, declared.at, message));
            }
            let parameter = self.describe(linked.unit, declared, offset as usize);
            arguments.push(argument(&b, &parameter, declared.ty.ty));
            parameters.push(parameter);
        }

        let mut lowerer = Lowerer::new(&b, Some(self), Frame::new(tree, linked.unit));
        lowerer.required_group_size = function.required_group_size;
        lowerer.inline(linked, &arguments, function.at);
        let Lowerer { local_bytes, private_bytes, .. } = lowerer;
        self.steps = lowerer.finish()?;
        let name = self.name(linked.unit, function.name);
        Ok(Kernel {
            program: Program::new(&name, b.take()),
            name,
            attributes: function.attributes.join(" "),
            required_group_size: function.required_group_size,
            local_bytes: local_bytes as usize,
            private_bytes: private_bytes as usize,
            argument_bytes: end as usize,
            parameters,
        })
    }

    fn describe(&self, unit: usize, declared: &ast::Parameter, offset: usize) -> Parameter {
        let types = &self.units[unit].tree.types;
        let ty = declared.ty.ty;
        let pointee = types.pointee(ty);
        let named = pointee.filter(|_| declared.is_derived).map_or(ty, |pointee| pointee.ty);
        let name = declared.type_name.map_or_else(|| types.name(named), |it| self.name(unit, it));
        let mut parameter = Parameter {
            name: declared.name.map_or(String::new(), |name| self.name(unit, name.symbol)),
            type_name: if declared.is_derived { name + "*" } else { name },
            address_space: AddressSpace::Private,
            access: None,
            qualifiers: Qualifiers::default(),
            kind: ParameterKind::Value,
            offset,
            size: types.size(ty) as usize,
        };
        if let Some(pointee) = pointee {
            let space = pointee.qualifiers.space;
            parameter.address_space = space;
            parameter.kind = if space == AddressSpace::Local {
                ParameterKind::Local
            } else {
                ParameterKind::Buffer
            };
            parameter.qualifiers = Qualifiers {
                is_const: pointee.qualifiers.is_const || space == AddressSpace::Constant,
                is_volatile: pointee.qualifiers.is_volatile,
                is_restrict: declared.ty.qualifiers.is_restrict,
            };
        } else if let Type::Image(kind, access) = ty {
            parameter.address_space = AddressSpace::Global;
            parameter.access = Some(access);
            parameter.kind = ParameterKind::Image(kind);
        } else if ty == Type::Sampler {
            parameter.kind = ParameterKind::Sampler;
        }
        parameter
    }
}

fn argument(b: &Builder, parameter: &Parameter, ty: Type) -> Value {
    let offset = FIRST_ARGUMENT + parameter.offset;
    let word = || b.argument(ir::Type::I64, offset);
    match (parameter.kind, ty) {
        (ParameterKind::Local, _) => b.advance(b.pointer_to(Input::Scratch), word()),
        (ParameterKind::Sampler, _) => b.argument(ir::Type::I32, offset),
        (ParameterKind::Value, Type::Number(number)) => {
            let lane =
                |lane| b.argument(register_type(ty).scalar(), offset + lane * number.dtype.size());
            let lanes = (0..number.lanes.into()).map(|it| b.wrapped(number.dtype, lane(it)).value);
            b.pack(&lanes.collect::<Values>())
        }
        (ParameterKind::Value, _) => b.advance_by(b.pointer_to(Input::Arguments), offset as i64),
        _ => b.convert(Conversion::FromAddress, Element::Pointer, word()),
    }
}
