//! Shuffles between the order of memory, where a work-item's components are together, and that of a
//! gang, where each component is a vector.

use crate::Builder;
use crate::ir::{Value, Values};

impl Builder {
    fn lanes_in(&self, vector: Value) -> usize {
        self.type_of(vector).lanes.into()
    }

    /// A vector like the `sources`, each of whose lanes is the one that `pick` numbers among all of
    /// theirs. A lane for which it gives `None` may be anything.
    fn permute(&self, sources: &[Value], pick: impl Fn(usize) -> Option<usize>) -> Value {
        let lanes = self.lanes_in(sources[0]);
        let source_of = |lane| pick(lane).map(|it| it / lanes);
        let mut used =
            (0..sources.len()).filter(|&it| (0..lanes).any(|lane| source_of(lane) == Some(it)));
        let first = used.next().unwrap_or(0);
        let second = used.next().unwrap_or(first);
        // Takes the lanes of one more source, and for the others what `kept` numbers.
        let merge = |so_far, source: usize, kept: &dyn Fn(usize) -> usize| {
            self.shuffle(so_far, sources[source], lanes as u8, |lane| match pick(lane.into()) {
                Some(it) if it / lanes == source => (lanes + it % lanes) as u8,
                _ => kept(lane.into()) as u8,
            })
        };
        let start = merge(sources[first], second, &|lane| pick(lane).unwrap_or(0) % lanes);
        used.fold(start, |so_far, source| merge(so_far, source, &|lane| lane))
    }

    /// The components of records of as many elements as there are `rows`, which hold them in order.
    pub(super) fn deinterleave(&self, rows: &[Value]) -> Values {
        let count = rows.len();
        if count == 1 {
            return rows.into();
        }
        if !count.is_multiple_of(2) || count == 2 {
            return (0..count)
                .map(|it| self.permute(rows, |lane| Some(lane * count + it)))
                .collect();
        }
        let pairs: Vec<_> = rows.chunks(2).map(|pair| self.deinterleave(pair)).collect();
        let [even, odd] = [0, 1]
            .map(|half| self.deinterleave(&pairs.iter().map(|it| it[half]).collect::<Values>()));
        even.into_iter().zip(odd).flat_map(<[Value; 2]>::from).collect()
    }

    /// The reverse, for records of `count` elements of which the `components` are the first.
    pub(super) fn interleave(&self, components: &[Value], count: usize) -> Values {
        let lanes = self.lanes_in(components[0]);
        if count == 1 {
            return components.into();
        }
        if !count.is_multiple_of(2) || count == 2 || components.len() < count {
            let pick = |at: usize| {
                (at % count < components.len()).then_some(at % count * lanes + at / count)
            };
            return (0..count)
                .map(|row| self.permute(components, |lane| pick(row * lanes + lane)))
                .collect();
        }
        let half = |first| components.iter().copied().skip(first).step_by(2).collect::<Values>();
        let [even, odd] = [0, 1].map(|first| self.interleave(&half(first), count / 2));
        even.into_iter().zip(odd).flat_map(|(even, odd)| self.interleave(&[even, odd], 2)).collect()
    }

    /// The lanes of all `pieces` in order, in vectors of so many `lanes`, which is a power of two.
    pub(super) fn regroup(&self, pieces: &[Value], lanes: usize) -> Values {
        let own = self.lanes_in(pieces[0]);
        if own == lanes {
            return pieces.into();
        }
        if own > lanes {
            let slice = |piece, start: usize| {
                self.shuffle(piece, piece, lanes as u8, |it| start as u8 + it)
            };
            return pieces
                .iter()
                .flat_map(|&piece| (0..own).step_by(lanes).map(move |it| slice(piece, it)))
                .collect();
        }
        let joined = |pair: &[Value]| self.shuffle(pair[0], pair[1], 2 * own as u8, |lane| lane);
        self.regroup(&pieces.chunks(2).map(joined).collect::<Values>(), lanes)
    }
}
