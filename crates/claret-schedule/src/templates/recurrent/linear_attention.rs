//! Linear attention in its recurrent form, with gating and the delta rule. The columns of a head's
//! matrix are independent, so a work-item takes one column through all the steps.

use claret_graph::opaque::LinearAttention;
use claret_kernel::routine::{Frame, Routine};
use claret_kernel::{DType, Index, Value};

pub(in crate::templates) fn write(routine: &mut Routine<'_>, layer: &LinearAttention) {
    /// What one access to the state costs, in operations.
    const ACCESS: u32 = 16;
    /// The passes over a column in a step, apart from one for each query.
    const PASSES: u32 = 3;

    let columns = &layer.batch * layer.heads * &layer.width;
    let busy = columns.greatest(routine.target.compute_units * routine.threads(256));
    let flops = busy * &layer.depth * (ACCESS * (PASSES + layer.queries));
    routine.for_each("linear_attention", &columns, |frame, at| run_column(frame, layer, at, flops));
}

fn run_column<'k>(frame: &Frame<'k>, layer: &LinearAttention, number: Value<'k>, flops: Index) {
    let k = frame.builder;
    let steps = frame.size(&layer.steps);
    let depth = frame.size(&layer.depth);
    let width = frame.size(&layer.width);
    let heads = frame.size(layer.heads);
    let queries = frame.size(layer.queries);
    let matrix = number / width;
    let column = number % width;
    let load = |input, at| frame.input(input).at(at).load();
    let place = |matrix, row| (depth * matrix + row) * width + column;
    let state = |row| frame.output(LinearAttention::STATE).at(place(matrix, row));
    // The product of the column with one of the vectors in `input`.
    let times_state = |input, vector| {
        let sum = k.variable(k.zero(DType::F32));
        k.for_range(0, depth, 1, |row| {
            let factor = load(input, depth * vector + row);
            sum.set(factor.mul_add(state(row).load(), sum.get()));
        });
        sum.get()
    };

    let start = || {
        k.for_range(0, depth, 1, |row| {
            state(row).store(load(LinearAttention::FIRST_STATE, place(matrix, row)));
        });
    };
    frame.each_step(&layer.steps, flops, start, |step| {
        // The position of this step's head in `[batch, steps, heads]`.
        let head = (matrix / heads * steps + step) * heads + matrix % heads;
        if let Some(decays) = &layer.decays {
            let decays = frame.size(decays);
            k.for_range(0, depth, 1, |row| {
                let decay = load(LinearAttention::DECAY, head * decays + row % decays);
                state(row).store(state(row).load() * decay);
            });
        }
        let mut value = load(LinearAttention::VALUE, head * width + column);
        if layer.has_delta_rule {
            value = (value - times_state(LinearAttention::KEY, head)) * load(layer.rate(), head);
        }
        k.for_range(0, depth, 1, |row| {
            let key = load(LinearAttention::KEY, head * depth + row);
            let learnt = key.mul_add(value, state(row).load());
            state(row).store(learnt);
            if layer.keeps_history {
                frame.output(LinearAttention::HISTORY).at(place(head, row)).store(learnt);
            }
        });
        k.for_range(head * queries, (head + 1) * queries, 1, |query| {
            let answer = times_state(LinearAttention::QUERY, query);
            frame.output(LinearAttention::ANSWERS).at(query * width + column).store(answer);
        });
    });
}
