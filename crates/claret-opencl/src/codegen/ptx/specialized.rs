//! A kernel with a [`Pipeline`], by warp specialisation: *producers* only fill its stages, and
//! *consumers* do all else.
//!
//! The producers go through all the group's tiles, so the next tile's first slices arrive during this
//! one's epilogue. If a tile takes only half of the consumers, two teams of them take tiles in turn,
//! and one multiplies while the other stores. That is known as ping-pong.
//!
//! They meet at `mbarrier`s. For each stage, one says that it is full and one that it is empty. For
//! each team, one says that its turn has come, and a word beside that says at which stage.
//!
//! | Register | Holds |
//! |---|---|
//! | `%barriers` | The address of the first barrier |
//! | `%team` | Which team of consumers the work-item is in |
//! | `%position` | The next stage, plus the number of stages in every other round |
//! | `%parity` | Which of those rounds it is |
//! | `%turns` | The parity of the team's next turn |
//! | `%draft`, `%map` | Where a warp of producers has its [tensor map](super::tensor_copy) |
//! | `%signals` | Whether the work-item signals for its warp |
//! | `%holds`, `%held` | Whether it is still to signal that a stage is empty, and at which barrier |

use claret_kernel::DType::I32;
use claret_kernel::ir::{Pipeline, Stmt, walk};
use claret_kernel::{Kernel, Target};

use super::body::Body;
use super::collectives::WARP_LANES;
use super::tensor_copy::{GROUP_MAP_BYTES, MAP_BYTES};
use super::writer::{Register, Role, Writer, buffer_name};
use super::{Entry, FIRST_MAP_BYTE, grid};
use crate::Member;
use crate::codegen::function::arguments;

const BARRIER_BYTES: u32 = 8;
/// A core's registers, and the multiple that a work-item's are.
const CORE_REGISTERS: u32 = 65536;
const REGISTER_STEP: u32 = 8;
/// The registers of a producer that starts only tensor copies.
const TENSOR_COPY_REGISTERS: u32 = 40;
/// Those of one that keeps the addresses of async copies. Two teams hold more sums, so leave it fewer.
const ASYNC_COPY_REGISTERS: u32 = 72;
const PING_PONG_ASYNC_COPY_REGISTERS: u32 = 56;

/// Who meets at a pipeline's barriers, and where those are, in bytes from the first.
#[derive(Clone, Copy)]
struct Barriers {
    stages: u32,
    /// The work-items of a team of consumers.
    items: u32,
    tensor_copies: u32,
    has_async_copies: bool,
}

impl Barriers {
    fn of(kernel: &Kernel, pipeline: &Pipeline) -> Self {
        let mut has_async_copies = false;
        walk(&pipeline.fill, &mut |stmt| {
            has_async_copies |= matches!(stmt, Stmt::AsyncCopy { .. })
        });
        Self {
            stages: pipeline.stages,
            items: kernel.group_size[0],
            tensor_copies: pipeline.tensor_copies().len() as u32,
            has_async_copies,
        }
    }

    fn teams(self) -> u32 {
        Pipeline::CONSUMERS / self.items
    }

    fn first_empty(self) -> u32 {
        self.stages * BARRIER_BYTES
    }

    fn first_turn(self) -> u32 {
        2 * self.stages * BARRIER_BYTES
    }

    fn first_position(self) -> u32 {
        self.first_turn() + self.teams() * BARRIER_BYTES
    }

    fn bytes(self) -> u32 {
        self.first_position() + self.teams() * BARRIER_BYTES
    }

    /// The group's first work-item sets each barrier's count of arrivals.
    fn initialize(self) -> String {
        let warps = self.items / WARP_LANES;
        let copying = if self.has_async_copies { Pipeline::PRODUCERS } else { 0 };
        let full = (0..self.stages).map(|_| copying + self.tensor_copies);
        let others = (0..self.stages + self.teams()).map(|_| warps);
        let mut code = String::from("setp.eq.u32 %signals, %item, 0;\n");
        for (at, count) in (0..).step_by(BARRIER_BYTES as usize).zip(full.chain(others)) {
            code += &format!("@%signals mbarrier.init.shared.b64 [%barriers+{at}], {count};\n");
        }
        let first_position = self.first_position();
        code + &format!("@%signals st.shared.u32 [%barriers+{first_position}], 0;\nbar.sync 0;\n")
    }
}

/// How a group's registers are shared out, for each work-item.
struct Registers {
    at_launch: u32,
    producer: u32,
    consumer: u32,
}

impl Registers {
    fn of(barriers: Barriers) -> Self {
        let producers = Pipeline::PRODUCERS;
        let all_items = Pipeline::CONSUMERS + producers;
        let at_launch = CORE_REGISTERS / all_items / REGISTER_STEP * REGISTER_STEP;
        let producer = match (barriers.has_async_copies, barriers.teams()) {
            (false, _) => TENSOR_COPY_REGISTERS,
            (true, 1) => ASYNC_COPY_REGISTERS,
            (true, _) => PING_PONG_ASYNC_COPY_REGISTERS,
        };
        let consumer = (at_launch * all_items - producer * producers) / Pipeline::CONSUMERS;
        Self { at_launch, producer, consumer }
    }
}

/// The function of a legal kernel that has a `pipeline`.
pub(super) fn entry(member: &Member<'_>, pipeline: &Pipeline, target: &Target) -> Entry {
    let barriers = Barriers::of(member.kernel, pipeline);
    let Registers { at_launch, producer, consumer } = Registers::of(barriers);
    let producing = Body::of_block(member, Role::Producer, &member.kernel.producer());
    let consuming = Body::of_block(member, Role::Consumer, &member.kernel.body);
    let drafts = consuming.local_bytes.next_multiple_of(MAP_BYTES);
    let first_barrier = drafts + GROUP_MAP_BYTES;
    let consumers = Pipeline::CONSUMERS;
    // The shuffle shows the assembler that a warp is all in one team.
    let code = format!(
        "{prologue}\
.reg .b32 %groups, %barriers, %team, %position, %parity, %turns, %held, %draft;
.reg .b64 %map;
.reg .pred %signals, %holds, %go;
mov.b32 %groups, %envreg6;
min.u32 %groups, %groups, {cores};
setp.ge.u32 %go, %group, %groups;
@%go ret;
mov.u32 %local, memory;
mov.u32 %barriers, memory+{first_barrier};
mov.u32 %position, 0;
{initialize}\
shr.u32 %team, %item, {item_bits};
shfl.sync.idx.b32 %team, %team, 0, 31, -1;
bfe.u32 %item, %item, 0, {item_bits};
setp.lt.u32 %go, %team, {teams};
@%go bra $consume;
setmaxnreg.dec.sync.aligned.u32 {producer};
shr.u32 %draft, %item, {lane_bits};
mul.lo.u32 %draft, %draft, {MAP_BYTES};
mad.lo.u32 %held, %group, {GROUP_MAP_BYTES}, %draft;
add.u32 %held, %held, {FIRST_MAP_BYTE};
ld.param.u64 %map, [{workspace}];
mad.wide.u32 %map, %held, 1, %map;
add.u32 %draft, %draft, %local;
add.u32 %draft, %draft, {drafts};
{producing}\
cp.async.wait_all;
ret;
$consume:
setmaxnreg.inc.sync.aligned.u32 {consumer};
mad.lo.u32 %group, %team, %groups, %group;
mul.lo.u32 %groups, %groups, {teams};
xor.b32 %turns, %team, 1;
mov.u32 %held, %laneid;
setp.eq.u32 %signals, %held, 0;
{consuming}",
        prologue = grid::STANDALONE_PROLOGUE,
        initialize = barriers.initialize(),
        cores = target.compute_units,
        workspace = buffer_name(arguments(member.kernel).count()),
        item_bits = barriers.items.ilog2(),
        lane_bits = WARP_LANES.ilog2(),
        teams = barriers.teams(),
        producing = producing.text,
        consuming = consuming.text,
    );
    Entry {
        group_size: [consumers + Pipeline::PRODUCERS, 1, 1],
        local_bytes: first_barrier + barriers.bytes(),
        registers: Some(at_launch),
        code,
    }
}

impl Writer<'_> {
    pub(super) fn pipeline(&mut self, pipeline: &Pipeline) {
        let barriers = Barriers::of(self.kernel, pipeline);
        match self.role {
            Role::Producer => self.produce(pipeline, barriers),
            _ => self.consume(pipeline, barriers),
        }
    }

    /// Writes the tensor maps. A producer that then has nothing to copy leaves, since no barrier
    /// would wait for it.
    pub(super) fn start_producer(&mut self, pipeline: &Pipeline) {
        let barriers = Barriers::of(self.kernel, pipeline);
        self.write_tensor_maps(&pipeline.tensor_copies());
        if !barriers.has_async_copies {
            let lane = self.copy(I32, "%laneid");
            self.line(format_args!(
                "setp.ge.u32 %go, %item, {}",
                barriers.tensor_copies * WARP_LANES
            ));
            self.line(format_args!("setp.ne.or.u32 %go, {lane}, 0, %go"));
            self.line("@%go ret");
        }
    }

    fn produce(&mut self, pipeline: &Pipeline, barriers: Barriers) {
        self.hoist_positions(&pipeline.fill);
        self.each_stage(pipeline, |writer, full| {
            // A barrier's first wait for the other parity ends at once: every stage starts empty.
            writer.line("xor.b32 %parity, %parity, 1");
            writer.await_barrier(&format!("{full}+{}", barriers.first_empty()), "%parity");
            writer.block(&pipeline.fill);
            for (number, copy) in pipeline.tensor_copies().into_iter().enumerate() {
                writer.tensor_copy(number, copy, full);
            }
            if barriers.has_async_copies {
                writer.line(format_args!("cp.async.mbarrier.arrive.noinc.shared.b64 [{full}]"));
            }
            writer.advance(barriers);
        });
    }

    fn consume(&mut self, pipeline: &Pipeline, barriers: Barriers) {
        const RELEASE: &str = "@%holds mbarrier.arrive.shared.b64 _, [%held]";
        self.hoist_positions(&pipeline.consume);
        if barriers.teams() > 1 {
            self.await_turn(barriers);
            self.pass_turn_after(barriers, "0", pipeline);
        }
        self.line("mov.pred %holds, 0");
        self.line("mov.u32 %held, 0");
        self.each_stage(pipeline, |writer, full| {
            writer.await_barrier(full, "%parity");
            if barriers.has_async_copies {
                writer.line("fence.proxy.async.shared::cta");
            }
            writer.block(&pipeline.consume);
            writer.line(RELEASE);
            writer.line(format_args!("add.u32 %held, {full}, {}", barriers.first_empty()));
            writer.line("mov.pred %holds, %signals");
            writer.advance(barriers);
            if barriers.teams() > 1 {
                let done = writer.compute(I32, "add.s32", [&writer.scalar(pipeline.turn), "1"]);
                writer.pass_turn_after(barriers, &done, pipeline);
            }
        });
        self.line("wgmma.wait_group.sync.aligned 0");
        self.line(RELEASE);
        // This never exits. It ends the block, in which the assembler would start the epilogue before
        // the wait, and then wait for every product. A trap would cost consumers their added registers.
        self.line(format_args!("setp.ge.u32 %go, %position, {}", 2 * barriers.stages));
        self.line("@%go exit");
    }

    /// The loop over a pipeline's turns. `body` is given the address of the stage's first barrier.
    fn each_stage(&mut self, pipeline: &Pipeline, body: impl FnOnce(&mut Self, &str)) {
        let stages = pipeline.stages;
        let turns = self.operand(pipeline.turns, 0);
        self.counted_loop(pipeline.turn, "0".into()..turns, "1", |writer| {
            let stage = writer.define(pipeline.stage);
            writer.insert(&format!(
                "setp.ge.u32 %go, %position, {stages};
selp.u32 %parity, 1, 0, %go;
mad.lo.s32 {stage}, %parity, -{stages}, %position;
"
            ));
            let full = writer.barrier_after(&stage);
            body(writer, &full);
        });
    }

    /// Goes on to the next stage.
    fn advance(&mut self, barriers: Barriers) {
        self.line("add.u32 %position, %position, 1");
        self.line(format_args!("setp.eq.u32 %go, %position, {}", 2 * barriers.stages));
        self.line("selp.u32 %position, 0, %position, %go");
    }

    /// The address of the barrier that is `count` after the first.
    fn barrier_after(&mut self, count: &str) -> Register {
        self.compute(I32, "mad.lo.s32", [count, &BARRIER_BYTES.to_string(), "%barriers"])
    }

    fn await_barrier(&mut self, address: &str, parity: &str) {
        let again = self.new_label();
        self.mark(&again);
        self.line(format_args!("mbarrier.try_wait.parity.shared.b64 %go, [{address}], {parity}"));
        self.line(format_args!("@!%go bra {again}"));
    }

    /// Waits until the other team has come to the end of its tile's slices.
    fn await_turn(&mut self, barriers: Barriers) {
        let own = self.barrier_after("%team");
        self.await_barrier(&format!("{own}+{}", barriers.first_turn()), "%turns");
        self.line("xor.b32 %turns, %turns, 1");
        self.line(format_args!("ld.shared.u32 %position, [{own}+{}]", barriers.first_position()));
    }

    /// Lets the other team start, if the pipeline has no more turns than are `done`.
    fn pass_turn_after(&mut self, barriers: Barriers, done: &str, pipeline: &Pipeline) {
        let turns = self.scalar(pipeline.turns);
        self.line(format_args!("setp.le.and.s32 %go, {turns}, {done}, %signals"));
        let team = self.compute(I32, "xor.b32", ["%team", "1"]);
        let other = self.barrier_after(&team);
        let position = barriers.first_position();
        let turn = barriers.first_turn();
        self.line(format_args!("@%go st.shared.u32 [{other}+{position}], %position"));
        self.line(format_args!("@%go mbarrier.arrive.shared.b64 _, [{other}+{turn}]"));
    }
}
