//! `__attribute__((...))`. Unknown attributes are skipped.

use claret_spmd::abi::ALIGNMENT;
use claret_spmd::ir::Unrolling;

use super::Parser;
use crate::diagnostic::{Location, Result, fail};
use crate::token::Kind;
use crate::types::lanes_named;

const MAX_ALIGNMENT: u64 = 1 << 16;

#[derive(Clone, Default)]
pub struct Attributes {
    pub alignment: u32,
    pub is_packed: bool,
    pub is_overloadable: bool,
    /// Of an `ext_vector_type`.
    pub lanes: Option<u8>,
    pub unrolling: Option<Unrolling>,
    pub required_group_size: Option<[u64; 3]>,
    /// The text of each that a kernel reports.
    pub texts: Vec<String>,
}

impl Attributes {
    pub fn align(&mut self, alignment: u64, at: Location) -> Result<()> {
        if !alignment.is_power_of_two() || alignment > MAX_ALIGNMENT {
            return fail(at, format!("an alignment must be a power of two, up to {MAX_ALIGNMENT}"));
        }
        self.alignment = self.alignment.max(alignment as u32);
        Ok(())
    }

    fn report(&mut self, name: &str, arguments: &str) {
        self.texts.retain(|text| !text.starts_with(name));
        self.texts.push(format!("{name}({arguments})"));
    }
}

impl Parser<'_> {
    /// Adds any that come next to `attributes`.
    pub(super) fn attributes(&mut self, attributes: &mut Attributes) -> Result<()> {
        while self.eat("__attribute__") {
            self.expect("(")?;
            self.expect("(")?;
            while !self.eat(")") {
                if !self.eat(",") {
                    self.nested(|this| this.attribute(attributes))?;
                }
            }
            self.expect(")")?;
        }
        Ok(())
    }

    fn attribute(&mut self, attributes: &mut Attributes) -> Result<()> {
        if self.peek().kind != Kind::Name {
            return self.expected("the name of an attribute");
        }
        let token = self.next();
        let text = self.symbols.text(token.symbol);
        let name = text.trim_matches('_');
        match name {
            "packed" => attributes.is_packed = true,
            "overloadable" => attributes.is_overloadable = true,
            "aligned" => {
                let alignment = self.optional_count()?.unwrap_or(ALIGNMENT as u64);
                attributes.align(alignment, token.at)?;
            }
            "opencl_unroll_hint" => {
                let is_one = self.optional_count()? == Some(1);
                attributes.unrolling =
                    Some(if is_one { Unrolling::Unwanted } else { Unrolling::Wanted });
            }
            "ext_vector_type" => {
                attributes.lanes = lanes_named(&self.parenthesized(Self::count)?.to_string());
                if attributes.lanes.is_none() {
                    return fail(token.at, "a vector has 2, 3, 4, 8 or 16 components");
                }
            }
            "vec_type_hint" => {
                let ty = self.parenthesized(Self::type_name)?.ty;
                attributes.report(name, &self.tree.types.name(ty));
            }
            "reqd_work_group_size" | "work_group_size_hint" => {
                self.expect("(")?;
                let [x @ (1..), y @ (1..), z @ (1..)] = self.list(")", Self::count)?[..] else {
                    return fail(token.at, format!("'{name}' needs three positive sizes"));
                };
                attributes.report(name, &format!("{x},{y},{z}"));
                if name == "reqd_work_group_size" {
                    attributes.required_group_size = Some([x, y, z]);
                }
            }
            _ => self.skip_arguments()?,
        }
        Ok(())
    }

    fn optional_count(&mut self) -> Result<Option<u64>> {
        if self.sees("(") { self.parenthesized(Self::count).map(Some) } else { Ok(None) }
    }

    fn skip_arguments(&mut self) -> Result<()> {
        let mut depth = usize::from(self.eat("("));
        while depth > 0 {
            match self.next().fixed() {
                "(" => depth += 1,
                ")" => depth -= 1,
                _ if self.peek().kind == Kind::End => return self.expected("')'"),
                _ => {}
            }
        }
        Ok(())
    }
}
