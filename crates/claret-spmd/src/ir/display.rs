//! The IR as text, for people and for tests.

use std::fmt::{self, Formatter};

use super::{Element, Function, Kind, Region, Stmt, Type, Value};

impl fmt::Display for Type {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}", format!("{:?}", self.element).to_lowercase())?;
        if self.is_vector() { write!(f, "x{}", self.lanes) } else { Ok(()) }
    }
}

impl fmt::Display for Function {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.write_region(f, &self.body, 0)
    }
}

impl Function {
    fn name(&self, value: Value) -> String {
        let node = &self[value];
        match (self.as_constant(value), node.ty.element) {
            (Some(bits), Element::F32) => format!("{:?}", f32::from_bits(bits as u32)),
            (Some(bits), Element::F64) => format!("{:?}", f64::from_bits(bits)),
            (Some(bits), element) => element.signed(bits).to_string(),
            _ if self.is_constant(value) => format!("[{}]", self.names(&node.operands)),
            _ => format!("v{}", value.0),
        }
    }

    pub(crate) fn names(&self, values: &[Value]) -> String {
        values.iter().map(|&value| self.name(value)).collect::<Vec<_>>().join(", ")
    }

    pub(crate) fn line(&self, value: Value) -> String {
        let node = &self[value];
        let operation = format!("{:?} {}", node.op, self.names(&node.operands));
        match node.ty {
            Type::VOID => operation,
            ty => format!("v{}: {ty} = {operation}", value.0),
        }
    }

    fn write_region(&self, f: &mut Formatter<'_>, region: &Region, indent: usize) -> fmt::Result {
        for stmt in &region.stmts {
            let construct = match stmt {
                Stmt::Do(value) => {
                    writeln!(f, "{:indent$}{}", "", self.line(*value))?;
                    continue;
                }
                Stmt::Construct(construct) => construct,
            };
            let operands = self.names(construct.operands());
            let opening = match &construct.kind {
                Kind::Block(_) => "block".into(),
                Kind::If { .. } => format!("if {operands}"),
                Kind::Loop(it) => {
                    format!("loop L{}({} = {operands})", it.again.0, self.names(&it.parameters))
                }
            };
            for (region, opening) in construct.regions().iter().zip([&opening, "else"]) {
                writeln!(f, "{:indent$}{opening}", "")?;
                self.write_region(f, region, indent + 2)?;
            }
            writeln!(
                f,
                "{:indent$}L{}({}):",
                "",
                construct.label.0,
                self.names(&construct.results)
            )?;
        }
        match &region.exit {
            Some(to) => {
                writeln!(f, "{:indent$}jump L{}({})", "", to.label.0, self.names(&to.arguments))
            }
            None => Ok(()),
        }
    }
}
