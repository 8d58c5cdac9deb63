//! Constant memory, which is filled when linking.

use claret_spmd::Builder;
use claret_spmd::abi::ALIGNMENT;
use claret_spmd::ir::{Value, Values};

use super::link::Linker;
use super::{Frame, Linked, Lowerer};
use crate::Error;
use crate::ast::{Contents, Part};
use crate::limits::MAX_CONSTANT_BYTES;
use crate::memory::register_type;
use crate::types::Type;

impl Linker<'_> {
    pub(super) fn fill_data(&mut self) -> Result<(), Error> {
        let mut objects = Vec::new();
        // Vector code may read a little past the last.
        let mut room = ALIGNMENT as u64;
        for (unit, translation) in self.units.iter().enumerate() {
            for &id in &translation.tree.definitions {
                let global = &translation.tree[id];
                let layout = translation.tree.types.layout_of(global.ty);
                room += layout.size + layout.alignment;
                if room > MAX_CONSTANT_BYTES {
                    let message =
                        format!("the constants have more than {MAX_CONSTANT_BYTES} bytes");
                    return Err(self.error(unit, global.at, message));
                }
                objects.push((Linked { unit, id }, layout));
            }
        }
        self.data.reserve_exact(room as usize);
        let base = self.data.as_ptr().addr();
        let mut end = 0;
        for &(global, layout) in &objects {
            let offset = (base + end).next_multiple_of(layout.alignment as usize) - base;
            self.offsets.insert(global, offset);
            end = offset + layout.size as usize;
        }

        for (global, layout) in objects {
            let tree = &self.units[global.unit].tree;
            let mut bytes = vec![0; layout.size as usize];
            match &tree[global.id].contents {
                Some(Contents::Bytes(text)) => bytes.copy_from_slice(text),
                Some(Contents::Values(initializer)) => {
                    for part in &initializer.parts {
                        self.steps = self.write(global.unit, part, &mut bytes)?;
                    }
                }
                None => {}
            }
            self.data.resize(self.offsets[&global], 0);
            self.data.extend(bytes);
        }
        self.data.resize(room as usize, 0);
        Ok(())
    }

    /// Puts the value of `part` in an `object`, and gives the steps so far.
    fn write(&self, unit: usize, part: &Part, object: &mut [u8]) -> Result<usize, Error> {
        let tree = &self.units[unit].tree;
        let expr = &tree[part.value];
        let bytes = &mut object[part.offset as usize..][..tree.types.size(expr.ty) as usize];
        let b = Builder::default();
        let mut lowerer = Lowerer::new(&b, Some(self), Frame::new(tree, unit));
        let value = lowerer.value(part.value);
        let lanes = b.function().constant_lanes(value);
        match lanes {
            Some(lanes) if !expr.ty.is_aggregate() => {
                let size = expr.ty.number().map_or(bytes.len(), |number| number.dtype.size());
                for (place, lane) in bytes.chunks_mut(size).zip(lanes) {
                    place.copy_from_slice(&lane.to_le_bytes()[..size]);
                }
            }
            _ => match b.as_constant(value).and_then(|address| self.read(address, bytes.len())) {
                Some(source) => bytes.copy_from_slice(source),
                None => lowerer.fail_as_not_constant(expr.at),
            },
        }
        lowerer.finish()
    }

    fn read(&self, address: u64, length: usize) -> Option<&[u8]> {
        let offset = (address as usize).checked_sub(self.data.as_ptr().addr())?;
        self.data.get(offset..)?.get(..length)
    }
}

impl Lowerer<'_> {
    /// The steps so far, or the error.
    pub(super) fn finish(&self) -> Result<usize, Error> {
        match (&self.fault, self.linker) {
            (Some(fault), Some(linker)) => Err(linker.units[fault.unit].sources.error(&fault.id)),
            _ => Ok(self.total_steps()),
        }
    }

    /// The `ty` at `address`, if that is known to be in constant memory.
    pub(super) fn constant_at(&self, address: Value, ty: Type) -> Option<Value> {
        let b = self.b;
        let held = register_type(ty);
        let size = ty.number().map_or(held.element.size() as usize, |number| number.dtype.size());
        let bytes = self.linker?.read(b.as_constant(address)?, size * usize::from(held.lanes))?;
        let lane = |bytes: &[u8]| {
            b.constant(
                held.scalar(),
                bytes.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte)),
            )
        };
        let value = b.pack(&bytes.chunks(size).map(lane).collect::<Values>());
        Some(match ty {
            Type::Number(number) if ty != Type::BOOL => b.wrapped(number.dtype, value).value,
            _ => value,
        })
    }
}
