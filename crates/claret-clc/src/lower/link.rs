//! Resolves the names that translations share.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Linked;
use crate::ast::{Function, FunctionId, GlobalId, Linkage, Translation};
use crate::diagnostic::{Fault, Location};
use crate::token::Symbol;
use crate::{ConstantData, Error, Module};

pub struct Linker<'a> {
    pub(super) units: &'a [Arc<Translation>],
    /// The definitions that are not `static`, by their keys.
    functions: FxHashMap<String, Linked<FunctionId>>,
    globals: FxHashMap<String, Linked<GlobalId>>,
    /// The constant memory that is filled so far. It has room for the rest, so it never moves.
    pub(super) data: Vec<u8>,
    /// Where each definition is in it.
    pub(super) offsets: FxHashMap<Linked<GlobalId>, usize>,
    pub(super) steps: usize,
}

pub fn link(units: &[Arc<Translation>]) -> Result<Module, Error> {
    let mut linker = Linker {
        units,
        functions: FxHashMap::default(),
        globals: FxHashMap::default(),
        data: Vec::new(),
        offsets: FxHashMap::default(),
        steps: 0,
    };
    let definitions = linker.export_functions()?;
    linker.export_globals()?;
    linker.fill_data()?;
    let mut kernels = Vec::new();
    for function in definitions {
        if linker.function(function).is_kernel {
            kernels.push(linker.kernel(function)?);
        }
    }
    Ok(Module { kernels, data: ConstantData { _bytes: Arc::new(linker.data) } })
}

impl<'a> Linker<'a> {
    pub(super) fn function(&self, function: Linked<FunctionId>) -> &'a Function {
        &self.units[function.unit].tree[function.id]
    }

    pub(super) fn name(&self, unit: usize, name: Symbol) -> String {
        self.units[unit].stream.symbols.text(name).into()
    }

    pub(super) fn error(&self, unit: usize, at: Location, message: String) -> Error {
        self.units[unit].sources.error(&Fault { at, message })
    }

    /// What a function is linked by.
    fn key(&self, linked: Linked<FunctionId>) -> String {
        let function = self.function(linked);
        let mut key = self.name(linked.unit, function.name);
        for parameter in function.parameters.iter().filter(|_| function.is_overloadable) {
            key += ",";
            key += &self.units[linked.unit].tree.types.name(parameter.ty.ty);
        }
        key
    }

    /// Gives the functions that are exported, in order.
    fn export_functions(&mut self) -> Result<Vec<Linked<FunctionId>>, Error> {
        let mut exported = Vec::new();
        for (unit, translation) in self.units.iter().enumerate() {
            for (number, function) in (0..).zip(&translation.tree.functions) {
                if function.body.is_none() || function.linkage == Linkage::Internal {
                    continue;
                }
                let linked = Linked { unit, id: FunctionId(number) };
                let key = self.key(linked);
                let Some(&earlier) = self.functions.get(&key) else {
                    self.functions.insert(key, linked);
                    exported.push(linked);
                    continue;
                };
                if ![function.linkage, self.function(earlier).linkage].contains(&Linkage::Inline) {
                    return Err(self.error(unit, function.at, format!("'{key}' is defined twice")));
                }
            }
        }
        exported.sort_by_key(|&it| {
            (it.unit, self.function(it).body.as_ref().map(|body| body.compound.0))
        });
        Ok(exported)
    }

    fn export_globals(&mut self) -> Result<(), Error> {
        for (unit, translation) in self.units.iter().enumerate() {
            for &id in &translation.tree.definitions {
                let global = &translation.tree[id];
                if global.linkage == Linkage::Internal {
                    continue;
                }
                match self.globals.entry(self.name(unit, global.name)) {
                    Entry::Vacant(entry) => entry.insert(Linked { unit, id }),
                    Entry::Occupied(entry) => {
                        let message = format!("'{}' is defined twice", entry.key());
                        return Err(self.error(unit, global.at, message));
                    }
                };
            }
        }
        Ok(())
    }

    /// The definition of a function that is declared.
    pub(super) fn resolve(
        &self,
        declared: Linked<FunctionId>,
    ) -> Result<Linked<FunctionId>, String> {
        let function = self.function(declared);
        if function.body.is_some() {
            return Ok(declared);
        }
        let name = self.name(declared.unit, function.name);
        let Some(&defined) = self.functions.get(&self.key(declared)) else {
            return Err(format!("'{name}' is declared, but not defined"));
        };
        // Translations have their own tables of types, so these are compared by how they are held.
        let shapes = |linked: Linked<FunctionId>| {
            let function = self.function(linked);
            let types = &self.units[linked.unit].tree.types;
            let all = function.parameters.iter().map(|it| it.ty.ty).chain([function.result]);
            all.map(|ty| (std::mem::discriminant(&ty), ty.number(), types.size(ty)))
        };
        if !shapes(declared).eq(shapes(defined)) {
            return Err(format!("'{name}' is defined with other types than it is declared with"));
        }
        Ok(defined)
    }

    pub(super) fn address_of(&self, declared: Linked<GlobalId>) -> Result<u64, String> {
        let name = || self.name(declared.unit, self.units[declared.unit].tree[declared.id].name);
        let offset =
            self.offsets.get(&declared).or_else(|| self.offsets.get(self.globals.get(&name())?));
        let offset = offset.ok_or_else(|| format!("'{}' is declared, but not defined", name()))?;
        Ok((self.data.as_ptr().expose_provenance() + offset) as u64)
    }
}
