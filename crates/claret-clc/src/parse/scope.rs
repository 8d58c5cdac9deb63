//! Names in nested scopes.

use rustc_hash::FxHashMap;

use crate::token::Symbol;

pub struct Scopes<T> {
    /// Each meaning, with the depth of its scope.
    visible: FxHashMap<Symbol, (T, usize)>,
    /// What each declaration hid.
    hidden: Vec<(Symbol, Option<(T, usize)>)>,
    /// The length of `hidden` when each open scope opened.
    starts: Vec<usize>,
}

impl<T> Default for Scopes<T> {
    fn default() -> Self {
        Self { visible: FxHashMap::default(), hidden: Vec::new(), starts: Vec::new() }
    }
}

impl<T: Copy> Scopes<T> {
    pub fn open(&mut self) {
        self.starts.push(self.hidden.len());
    }

    pub fn close(&mut self) {
        let start = self.starts.pop().expect("a scope is open");
        for (name, meaning) in self.hidden.drain(start..).rev() {
            match meaning {
                Some(meaning) => self.visible.insert(name, meaning),
                None => self.visible.remove(&name),
            };
        }
    }

    pub fn get(&self, name: Symbol) -> Option<T> {
        self.visible.get(&name).map(|&(meaning, _)| meaning)
    }

    pub fn get_in_innermost(&self, name: Symbol) -> Option<T> {
        self.visible.get(&name).filter(|(_, depth)| *depth == self.starts.len()).map(|it| it.0)
    }

    /// Gives what the name meant in the same scope.
    pub fn declare(&mut self, name: Symbol, meaning: T) -> Option<T> {
        let earlier = self.get_in_innermost(name);
        self.hidden.push((name, self.visible.insert(name, (meaning, self.starts.len()))));
        earlier
    }
}
