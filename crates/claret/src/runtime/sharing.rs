//! Gives a persistent kernel each buffer and scalar once, however many of its members take it. A
//! launch costs the host more for every argument.
//!
//! Two arguments become one only if they are the same in every call of that kernel, so layers still
//! share their code.

use std::hash::Hash;

use claret_kernel::fingerprint;
use itertools::Itertools;

use super::call::Call;

/// Which arguments of a kernel are always the same.
struct Sharing {
    /// The first position of each distinct one.
    kept: Vec<usize>,
    /// For each position, the number of its distinct one.
    numbers: Vec<usize>,
}

impl Sharing {
    /// From the arguments of each call.
    fn of<T: Eq + Hash>(lists: &[&[T]]) -> Self {
        let in_each_call = |position: usize| lists.iter().map(|list| &list[position]).collect_vec();
        let uses = (0..lists[0].len()).map(in_each_call).collect_vec();
        let kept = (0..uses.len()).unique_by(|&position| &uses[position]).collect_vec();
        let number = |own: &Vec<&T>| kept.iter().take_while(|&&first| uses[first] != *own).count();
        Self { numbers: uses.iter().map(number).collect(), kept }
    }

    fn distinct<T: Copy>(&self, list: &[T]) -> Vec<T> {
        self.kept.iter().map(|&position| list[position]).collect()
    }

    /// Makes an old `position` a new one. Those past the list move up.
    fn renumber(&self, position: &mut usize) {
        *position = match self.numbers.get(*position) {
            Some(&number) => number,
            None => *position - self.numbers.len() + self.kept.len(),
        };
    }
}

fn share(call: &mut Call, buffers: &Sharing, params: &Sharing) {
    call.buffers = buffers.distinct(&call.buffers);
    call.params = params.distinct(&call.params);
    for link in &mut call.links {
        for buffer in &mut link.buffers {
            buffers.renumber(buffer);
        }
        for param in link.params.iter_mut().chain([&mut link.groups]) {
            params.renumber(param);
        }
        for range in &mut link.prefetches {
            buffers.renumber(&mut range.buffer);
            params.renumber(&mut range.start);
            params.renumber(&mut range.bytes_per_worker);
        }
    }
    call.id = fingerprint(&(call.id, &call.links));
}

/// Lets the members of each persistent kernel among `calls` share their arguments.
pub fn share_arguments(calls: &mut [Call]) {
    let persistent = calls.iter_mut().filter(|call| call.is_persistent());
    for alike in persistent.into_group_map_by(|call| call.id).into_values() {
        let buffers = Sharing::of(&alike.iter().map(|call| &call.buffers[..]).collect_vec());
        let params = Sharing::of(&alike.iter().map(|call| &call.params[..]).collect_vec());
        for call in alike {
            share(call, &buffers, &params);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arguments_are_shared_only_if_they_are_the_same_in_every_call() {
        let sharing = Sharing::of(&[b"abacbc", b"xyxzwz"]);
        assert_eq!(sharing.distinct(b"abacbc"), b"abcb");
        let mut positions = [0, 1, 2, 3, 4, 5, 6, 7];
        for position in &mut positions {
            sharing.renumber(position);
        }
        assert_eq!(positions, [0, 1, 0, 2, 3, 2, 4, 5]);
    }
}
