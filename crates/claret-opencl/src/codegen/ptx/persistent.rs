//! A persistent kernel: the steps of a [script](crate::Script) in one launch, each starting when those
//! that it waits for have ended.
//!
//! A launch costs the host more than a small kernel costs the GPU. So one work-group for each core,
//! a *worker*, goes through the steps in turn. Each step's groups are dealt into at most one *share*
//! for each worker. Shares are numbered through all the steps, and a worker takes the next from a
//! counter, waits until those of earlier steps are done, runs it and counts it as done. It waits only
//! for shares that running workers hold, so it cannot deadlock however few of them fit the GPU.
//!
//! Little is left to do between the end of one step and the start of the next. A worker takes its
//! next share while it runs this one, and runs as much of a member as reads only constants before it
//! waits. So weights are on their way, or have come, when the wait ends.
//!
//! A worker runs a smaller member's groups side by side, in *teams* with their own barriers.
//!
//! The counter is zero before and after the launch. Its low half counts the shares that are taken,
//! and its high half those that are done.
//!
//! | Register | Holds |
//! |---|---|
//! | `%thread` | The work-item's number in the worker |
//! | `%leads`, `%reports` | Whether it is the first, which takes shares, or the last, which counts them as done |
//! | `%workers` | The number of workers |
//! | `%record`, `%header`, `%length` | The present step's record in local memory, its header and its bytes |
//! | `%groups`, `%shares` | How many of each that step has |
//! | `%start`, `%end` | The numbers of its first share, and of the next step's |
//! | `%needed` | How many shares must be done before it reads what they write |
//! | `%waits` | Whether the team is still to wait for that, in this share |
//! | `%asks` | Whether this work-item is still to start one of the step's prefetches |
//! | `%taken`, `%next` | The numbers of the share that this worker runs, and of its next |
//! | `%mailbox` | Where the first item tells the others the next. Two words take turns |
//! | `%done` | How many shares were done when the counter was last read |
//! | `%seen` | The counter before this work-item last added to it |
//! | `%zero` | Zero, which the assembler cannot know |

use claret_kernel::{Kernel, Target};
use itertools::Itertools;

use super::body::Body;
use super::collectives::WARP_LANES;
use super::memory::WARP_GROUP_ALIGNMENT;
use super::writer::{buffer_name, param_name};
use super::{Entry, legal};
use crate::codegen::script::{
    ADDEND_BITS, END, ENTRY_BYTES, ENTRY_STEP, PREFETCHES_BIT, WAITS_BIT,
};
use crate::{Member, ScriptSize};

/// The work-items of a worker.
pub(crate) const WORKER_ITEMS: u32 = 256;
// They copy a table in whole turns, with no test for its end.
const _: () = assert!(ENTRY_STEP.is_multiple_of(WORKER_ITEMS as usize));

/// The most registers that a work-item can have.
const MOST_REGISTERS: u32 = 255;

/// The local memory in which a worker's first item tells the others which share it took.
const MAILBOX_BYTES: u32 = 8;
/// The local memory that every member leaves for that and for a table.
const RESERVED_BYTES: u32 = 4 << 10;

/// What is added to the counter for a share that is taken, and for one that is done.
const ONE_TAKEN: u32 = 1;
const ONE_DONE: u32 = 1 << 16;

/// What a kernel takes of a persistent kernel that it is a member of.
#[derive(Clone, Copy, Debug)]
pub struct Membership {
    /// How many of its groups the device runs at once.
    pub capacity: u32,
    /// The local memory that it leaves for a [table](ScriptSize::local_bytes).
    pub spare_bytes: usize,
    /// The size of its code, in lines.
    pub lines: usize,
}

impl Membership {
    /// That of `kernel`, if it can be a member.
    pub(crate) fn of(kernel: &Kernel, target: &Target) -> Option<Self> {
        let legal = legal(kernel, target)?;
        let member = MemberCode::new(&Member::from(&legal), target)?;
        let used = member.teams * member.local_bytes + MAILBOX_BYTES;
        Some(Self {
            capacity: member.teams * target.compute_units,
            spare_bytes: (target.local_memory - u64::from(used)) as usize,
            lines: member.body.text.lines().count(),
        })
    }

    /// The most steps whose shares the counter can count on `target`.
    pub fn most_steps(target: &Target) -> usize {
        ((ONE_DONE - 1) / target.compute_units) as usize - 1
    }
}

/// A member as it is printed, and how it divides a worker.
struct MemberCode {
    body: Body,
    /// The work-items of each team.
    items: u32,
    teams: u32,
    /// The local memory of each team.
    local_bytes: u32,
}

impl MemberCode {
    /// Nothing, unless a group of its kernel is a row of whole warps that fits a worker.
    fn new(member: &Member<'_>, target: &Target) -> Option<Self> {
        let [items, 1, 1] = member.kernel.group_size else { return None };
        // One with producers takes all of a core's registers, and runs no sooner as a member.
        if member.kernel.pipeline().is_some() {
            return None;
        }
        let body = Body::of_member(member, &await_earlier_steps(items));
        let local_bytes = body.local_bytes.next_multiple_of(WARP_GROUP_ALIGNMENT);
        let room = u32::try_from(target.local_memory).ok()?.checked_sub(RESERVED_BYTES)?;
        let teams = (WORKER_ITEMS / items).min(room / local_bytes.max(1));
        let fits = teams > 0 && items.is_multiple_of(WARP_LANES);
        fits.then_some(Self { body, items, teams, local_bytes })
    }

    /// Sets the `%item`, `%barrier` and `%local` that the body reads. Items in no team sit out.
    fn form_teams(&self) -> String {
        let Self { items, teams, local_bytes, .. } = *self;
        let busy_items = items * teams;
        // The team is the thread divided by `items`. With one team, the assembler can see that all
        // of it has the same group and memory.
        let reciprocal = if teams == 1 { 0 } else { (1_u32 << 16).div_ceil(items) };
        // `%item` is made to depend on `%taken`. If not, the assembler would work out every member's
        // positions before the loop over the steps.
        format!(
            "mov.u32 %item, %tid.x;
mad.lo.u32 %item, %zero, %taken, %item;
setp.ge.u32 %go, %thread, {busy_items};
@%go bra $finished;
mul.lo.u32 %team, %item, {reciprocal};
shr.u32 %team, %team, 16;
mad.lo.s32 %item, %team, -{items}, %item;
and.b32 %item, %item, {mask};
add.u32 %barrier, %team, 1;
mov.u32 %local, memory;
mad.lo.u32 %local, %team, {local_bytes}, %local;
",
            mask = items.next_power_of_two() - 1
        )
    }

    /// Runs the body for each group that is dealt to this team of this share.
    fn run_share(&self) -> String {
        let Self { items, teams, .. } = *self;
        let form_teams = self.form_teams();
        let body = &self.body.text;
        format!(
            "{{
{form_teams}sub.u32 %group, %taken, %start;
mad.lo.u32 %group, %team, %shares, %group;
setp.ge.u32 %go, %group, %groups;
@%go bra $finished;
$group:
.pragma \"nounroll\";
{body}mad.lo.u32 %group, %shares, {teams}, %group;
setp.ge.u32 %go, %group, %groups;
@%go bra $finished;
bar.sync %barrier, {items};
bra $group;
}}
"
        )
    }
}

/// Declares the worker's registers.
const PROLOGUE: &str = "\
.reg .b32 %thread, %team, %workers, %groups, %shares, %end, %taken, %next, %done, %needed;
.reg .b32 %record, %header, %length, %mailbox, %seen, %number, %at, %zero;
.reg .b64 %counter, %range, %entry, %argument;
.reg .pred %leads, %reports, %go, %waits, %asks;
mov.u32 %thread, %tid.x;
setp.eq.u32 %leads, %thread, 0;
mov.u32 %workers, %nctaid.x;
shr.u32 %zero, %workers, 31;
mov.u32 %start, 0;
mov.u32 %next, 0;
mov.u32 %done, 0;
mov.u32 %needed, 0;
";

/// Makes the next share the one that the worker runs.
const PASS_ON_NEXT_SHARE: &str = "\
@%leads st.shared.u32 [%mailbox], %next;
bar.sync 0;
ld.shared.u32 %taken, [%mailbox];
and.b32 %taken, %taken, 0xffff;
xor.b32 %mailbox, %mailbox, 4;
";

/// The first item of a team of so many `items` spins until every share before `%needed` is done, and
/// the others wait for it. The worker then takes its next share.
fn await_earlier_steps(items: u32) -> String {
    format!(
        "@!%waits bra $waited;
$wait:
setp.eq.u32 %go, %item, 0;
setp.lt.and.u32 %go, %done, %needed, %go;
@!%go bra $ready;
ld.acquire.gpu.global.u32 %done, [%counter];
shr.u32 %done, %done, 16;
bra $wait;
$ready:
bar.sync %barrier, {items};
@%leads atom.relaxed.gpu.global.add.u32 %next, [%counter], {ONE_TAKEN};
mov.pred %waits, 0;
$waited:
"
    )
}

/// Where a worker keeps what is not its members', in bytes from the start of local memory.
#[derive(Clone, Copy)]
struct LocalLayout {
    mailbox: u32,
    arguments: u32,
    table: u32,
}

/// Copies the table to local memory with its arguments added, and takes the worker's first share. A
/// worker that gets none has then made its last addition to the counter, which `%seen` records as if
/// that had been a share's end.
fn start_worker(
    script: ScriptSize,
    LocalLayout { mailbox, arguments, table }: LocalLayout,
) -> String {
    let last_item = WORKER_ITEMS - 1;
    let mut code = format!(
        "setp.eq.u32 %reports, %thread, {last_item};
mov.u32 %mailbox, memory+{mailbox};
mov.u32 %record, memory+{table};
ld.param.u64 %counter, [{counter}];
@%leads atom.relaxed.gpu.global.add.u32 %next, [%counter], {ONE_TAKEN};
ld.param.u64 %range, [{source}];
mad.wide.u32 %range, %thread, {ENTRY_BYTES}, %range;
.reg .b64 %entries<{turns}>;
@%leads st.shared.u64 [memory+{arguments}], 0;
",
        source = buffer_name(script.buffers),
        counter = buffer_name(script.buffers + 1),
        turns = script.entries / WORKER_ITEMS as usize,
    );
    let firsts = (0..script.entries * ENTRY_BYTES).step_by(WORKER_ITEMS as usize * ENTRY_BYTES);
    for (turn, first) in firsts.clone().enumerate() {
        code += &format!("ld.global.nc.u64 %entries{turn}, [%range+{first}];\n");
    }
    let names = (0..script.buffers).map(buffer_name).chain((0..script.params).map(param_name));
    for (name, at) in names.zip((arguments..).step_by(ENTRY_BYTES).skip(1)) {
        code += &format!("ld.param.u64 %argument, [{name}];\n");
        code += &format!("@%leads st.shared.u64 [memory+{at}], %argument;\n");
    }
    code += &format!("bar.sync 0;\nmad.lo.u32 %at, %thread, {ENTRY_BYTES}, %record;\n");
    for (turn, first) in firsts.enumerate() {
        code += &format!(
            "shr.u64 %argument, %entries{turn}, {ADDEND_BITS};
cvt.u32.u64 %number, %argument;
mov.u32 %length, memory+{arguments};
mad.lo.u32 %number, %number, {ENTRY_BYTES}, %length;
ld.shared.u64 %argument, [%number];
and.b64 %entry, %entries{turn}, {addend:#x};
add.u64 %entry, %entry, %argument;
st.shared.u64 [%at+{first}], %entry;
",
            addend = (1_u64 << ADDEND_BITS) - 1,
        );
    }
    let excess = ONE_DONE - ONE_TAKEN;
    code + &format!(
        "{PASS_ON_NEXT_SHARE}ld.shared.u32 %seen, [memory+{mailbox}];
sub.u32 %seen, %seen, {excess:#x};
"
    )
}

/// Starts the worker's part of each of the step's prefetches, unless it has, and goes on at `label`.
/// That is left to the second warp, as the first and the last have the counter to see to.
fn prefetch(label: &str) -> String {
    let pair = 2 * ENTRY_BYTES;
    format!(
        "@!%asks bra {label};
add.u32 %at, %record, %length;
sub.u32 %number, %thread, {before};
mad.lo.s32 %at, %number, -{pair}, %at;
ld.shared.u64 %range, [%at];
ld.shared.u32 %at, [%at+{ENTRY_BYTES}];
mov.u32 %number, %ctaid.x;
mad.wide.u32 %range, %number, %at, %range;
cp.async.bulk.prefetch.L2.global [%range], %at;
mov.pred %asks, 0;
{label}:
",
        before = WARP_LANES - 1,
    )
}

/// Goes through the steps, and runs the shares of each for as long as the worker takes them.
fn run_steps(members: &[MemberCode], can_prefetch: bool) -> String {
    let labels = (0..members.len()).map(|number| format!("$member{number}")).collect_vec();
    let targets = labels.join(", ");
    let labelled =
        |(label, member): (&String, &MemberCode)| format!("{label}:\n{}", member.run_share());
    let bodies = labels.iter().zip(members).map(labelled).join("");
    let [early, late] = ["$asked_early", "$asked"]
        .map(|label| if can_prefetch { prefetch(label) } else { String::new() });
    format!(
        "$members: .branchtargets {targets};
$step:
.pragma \"nounroll\";
ld.shared.u32 %header, [%record];
ld.shared.u32 %length, [%record+4];
setp.eq.u32 %go, %header, {END};
@%go bra $exit;
ld.shared.u32 %groups, [%record+{ENTRY_BYTES}];
min.u32 %shares, %groups, %workers;
add.u32 %end, %start, %shares;
bfe.u32 %number, %header, {WAITS_BIT}, 8;
setp.ne.u32 %go, %number, 0;
@%go mov.u32 %needed, %start;
shr.u32 %number, %header, {PREFETCHES_BIT};
sub.u32 %at, %thread, {WARP_LANES};
setp.lt.u32 %asks, %at, %number;
$share:
setp.ge.u32 %go, %taken, %end;
@%go bra $next;
mov.pred %waits, 1;
and.b32 %number, %header, 0xffff;
brx.idx.uni %number, $members;
{bodies}$finished:
{PASS_ON_NEXT_SHARE}@%reports atom.release.gpu.global.add.u32 %seen, [%counter], {ONE_DONE:#x};
{early}bra $share;
$next:
{late}mov.u32 %start, %end;
add.u32 %record, %record, %length;
bra $step;
$exit:
"
    )
}

/// The worker that made the last addition of all clears the counter for the next launch. By then all
/// `%start` shares are taken and done, and each worker has taken one that does not exist.
fn clear_counter() -> String {
    let taken_and_done = ONE_TAKEN + ONE_DONE;
    format!(
        "mad.lo.u32 %end, %start, {taken_and_done:#x}, %workers;
add.u32 %seen, %seen, {ONE_DONE:#x};
setp.eq.and.u32 %go, %seen, %end, %reports;
@%go st.relaxed.gpu.global.u32 [%counter], 0;
"
    )
}

/// The function of legal `members`, if they can all be members and leave room for a `script` of this size.
pub(super) fn entry(
    members: &[Member<'_>],
    script: ScriptSize,
    target: &Target,
    can_prefetch: bool,
) -> Option<Entry> {
    let members: Vec<_> =
        members.iter().map(|it| MemberCode::new(it, target)).collect::<Option<_>>()?;
    let mailbox = members.iter().map(|member| member.teams * member.local_bytes).max()?;
    let local_bytes = mailbox + MAILBOX_BYTES + script.local_bytes() as u32;
    let table = local_bytes - (script.entries * ENTRY_BYTES) as u32;
    let layout = LocalLayout { mailbox, arguments: mailbox + MAILBOX_BYTES, table };
    let parts = [start_worker(script, layout), run_steps(&members, can_prefetch), clear_counter()];
    let code = PROLOGUE.to_owned() + &parts.concat();
    // With no count, the assembler saves registers for groups that will not be there.
    let registers = Some(MOST_REGISTERS);
    let entry = Entry { group_size: [WORKER_ITEMS, 1, 1], local_bytes, registers, code };
    (u64::from(local_bytes) <= target.local_memory).then_some(entry)
}
