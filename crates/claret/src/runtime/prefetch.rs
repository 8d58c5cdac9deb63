//! Keeps memory busy while a persistent kernel waits.
//!
//! Decoding reads every weight once, in a known order. So as each product ends, the weights that come
//! next start moving into the device's shared cache, and arrive during the small kernels and the waits
//! in between.

use claret_schedule::{Launch, Slot};

/// The most ranges that a launch asks for.
const MOST_RANGES: usize = 8;
/// A range starts on a multiple of this, and so does each worker's part of it.
const ALIGNMENT: u64 = 128;

/// Some bytes of a buffer, which the workers share out.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Prefetch {
    pub slot: Slot,
    pub start: u64,
    pub bytes_per_worker: u32,
}

/// Weights that one launch reads once: `matrices` of equal size, each from its start.
#[derive(Clone, Copy)]
struct Stream {
    launch: usize,
    slot: Slot,
    matrices: u64,
    /// Where its bytes are among those of all streams.
    start: u64,
    end: u64,
}

impl Stream {
    /// Its part of the bytes from `from` to `to`.
    fn ranges(self, from: u64, to: u64, workers: u64) -> impl Iterator<Item = Prefetch> {
        let within =
            |position: u64| (position.clamp(self.start, self.end) - self.start) / self.matrices;
        let first = within(from);
        let end = within(to);
        let size = within(self.end);
        (0..self.matrices).filter_map(move |matrix| {
            let start = (matrix * size + first).next_multiple_of(ALIGNMENT);
            let each =
                (matrix * size + end).saturating_sub(start) / (workers * ALIGNMENT) * ALIGNMENT;
            (each > 0).then_some(Prefetch { slot: self.slot, start, bytes_per_worker: each as u32 })
        })
    }
}

fn streams(launches: &[Launch]) -> Vec<Stream> {
    let mut end = 0;
    let stream = |(number, launch): (usize, &Launch)| {
        let streamed = launch.streamed?;
        let start = end;
        end += streamed.bytes;
        let slot = launch.buffers[streamed.argument];
        Some(Stream { launch: number, slot, matrices: streamed.matrices, start, end })
    };
    launches.iter().enumerate().filter_map(stream).collect()
}

/// For each of `launches`, what it asks for as it ends, to stay so many bytes `ahead`.
pub fn plan(launches: &[Launch], ahead: u64, workers: u32) -> Vec<Vec<Prefetch>> {
    let mut all = vec![Vec::new(); launches.len()];
    for (launch, ranges) in ranges(&streams(launches), ahead, workers.into()) {
        all[launch] = ranges;
    }
    all
}

fn ranges(streams: &[Stream], ahead: u64, workers: u64) -> Vec<(usize, Vec<Prefetch>)> {
    let mut asked = 0;
    let of_stream = |(number, stream): (usize, &Stream)| {
        let from = stream.end.max(asked);
        asked = stream.end + ahead;
        let near = streams[number + 1..].iter().take_while(|next| next.start < asked);
        let wanted = near.flat_map(|next| next.ranges(from, asked, workers));
        (stream.launch, wanted.take(MOST_RANGES).collect())
    };
    streams.iter().enumerate().map(of_stream).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_byte_is_asked_for_once_and_no_further_ahead_than_allowed() {
        const KIB: u64 = 1024;
        let stream = |launch, matrices, start, end| Stream {
            launch,
            slot: Slot::Weight(launch),
            matrices,
            start: start * KIB,
            end: end * KIB,
        };
        let streams =
            [stream(0, 1, 0, 4), stream(1, 1, 4, 6), stream(2, 2, 6, 26), stream(3, 1, 26, 29)];
        let in_kib = |(_, ranges): (usize, Vec<Prefetch>)| {
            let used = ranges.into_iter();
            Vec::from_iter(
                used.map(|it| (it.slot, it.start / 1024, it.bytes_per_worker * 2 / 1024)),
            )
        };
        let asked = Vec::from_iter(ranges(&streams, 8 * KIB, 2).into_iter().map(in_kib));
        let [second, gated, last] = [1, 2, 3].map(Slot::Weight);
        assert_eq!(asked[0], [(second, 0, 2), (gated, 0, 3), (gated, 10, 3)]);
        assert_eq!(asked[1], [(gated, 3, 1), (gated, 13, 1)]);
        assert_eq!(asked[2], [(last, 0, 3)]);
        assert_eq!(asked[3], []);
    }
}
