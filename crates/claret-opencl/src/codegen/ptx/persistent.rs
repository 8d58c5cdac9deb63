//! A persistent kernel: several *members* in one launch, each starting when those that it waits for
//! have ended.
//!
//! A launch costs the host more than a small kernel costs the GPU. So one work-group for each core,
//! a *worker*, goes through the members in turn. Each member's groups are dealt into at most one
//! *share* for each worker. Shares are numbered through all the members, and a worker takes the next
//! from a counter, waits until those of earlier members are done, runs it and counts it as done. It
//! waits only for shares that running workers hold, so it cannot deadlock however few of them fit
//! the GPU.
//!
//! A worker runs a smaller member's groups side by side, in *teams* with their own barriers.
//!
//! The counter is zero before and after the launch. Its low half counts the shares that are taken,
//! and its high half those that are done.
//!
//! | Register | Holds |
//! |---|---|
//! | `%thread`, `%leads` | The work-item's number in the worker, and whether it is the first |
//! | `%workers` | The number of workers |
//! | `%groups`, `%shares` | How many of each the present member has |
//! | `%start`, `%end` | The numbers of its first share, and of the next member's |
//! | `%needed` | How many shares must be done before it starts |
//! | `%asks` | Whether this work-item is still to start the member's prefetches |
//! | `%taken` | The number of the share that this worker holds |
//! | `%done` | How many shares were done when the counter was last read |
//! | `%last` | What the last taking of all gets. Each worker takes one that does not exist |

use claret_kernel::{Kernel, Target};
use itertools::Itertools;

use super::body::Body;
use super::collectives::WARP_LANES;
use super::memory::WARP_GROUP_ALIGNMENT;
use super::writer::{Role, buffer_name, param_name};
use super::{Entry, legal};
use crate::codegen::member::Signature;
use crate::{Link, PrefetchArguments};

/// The work-items of a worker.
pub(crate) const WORKER_ITEMS: u32 = 256;

/// The word of local memory in which a worker's first item tells the others which share it took.
const MAILBOX_BYTES: u32 = 4;

/// What is added to the counter for a share that is taken, and for one that is done.
const ONE_TAKEN: u32 = 1;
const ONE_DONE: u32 = 1 << 16;

struct Member {
    link: Link,
    body: Body,
    /// The work-items of each team.
    items: u32,
    teams: u32,
    /// The local memory of each team.
    local_bytes: u32,
}

impl Member {
    /// Nothing, unless a group of `kernel` is a row of whole warps that fits a worker.
    fn new(member: &crate::Member<'_>, target: &Target) -> Option<Self> {
        let [items, 1, 1] = member.kernel.group_size else { return None };
        let link = member.link.clone();
        let body = Body::of(member, Role::Member);
        let local_bytes = body.local_bytes.next_multiple_of(WARP_GROUP_ALIGNMENT);
        let room = u32::try_from(target.local_memory).ok()?.checked_sub(MAILBOX_BYTES)?;
        let teams = (WORKER_ITEMS / items).min(room / local_bytes.max(1));
        let fits = teams > 0 && items.is_multiple_of(WARP_LANES);
        fits.then_some(Self { link, body, items, teams, local_bytes })
    }

    /// Sets `%groups` and `%shares`.
    fn count_shares(&self) -> String {
        let groups = param_name(self.link.groups);
        format!(
            "ld.param.u32 %groups, [{groups}];
min.u32 %shares, %groups, %workers;
"
        )
    }

    /// Runs shares of this member for as long as the worker takes them.
    fn code(&self, mailbox: u32) -> String {
        let count_shares = self.count_shares();
        let form_teams = self.form_teams();
        let run_groups = self.run_groups();
        let take_next = take_share("release", ONE_DONE + ONE_TAKEN, mailbox);
        let wait = if self.link.waits { "mov.u32 %needed, %start;\n" } else { "" };
        let [early, late] = ["$asked_early", "$asked"].map(|label| self.prefetch(label));
        format!(
            "{{
{count_shares}add.u32 %end, %start, %shares;
{wait}setp.eq.u32 %asks, %thread, {WARP_LANES};
$share:
setp.ge.u32 %go, %taken, %end;
@%go bra $next;
{AWAIT_EARLIER_MEMBERS}{form_teams}{run_groups}$finished:
bar.sync 0;
{early}{take_next}bra $share;
$next:
{late}mov.u32 %start, %end;
}}
"
        )
    }

    /// Starts the worker's part of each prefetch, unless it has, and goes on at `label`. That is left to
    /// the second warp, as the first has the counter to see to.
    fn prefetch(&self, label: &str) -> String {
        if self.link.prefetches.is_empty() {
            return String::new();
        }
        let range = |arguments: &PrefetchArguments| {
            let buffer = buffer_name(arguments.buffer);
            let start = param_name(arguments.start);
            let bytes = param_name(arguments.bytes_per_worker);
            format!(
                "ld.param.u64 %range, [{buffer}];
ld.param.u32 %first, [{start}];
ld.param.u32 %bytes, [{bytes}];
mad.lo.u32 %first, %worker, %bytes, %first;
mad.wide.u32 %range, %first, 1, %range;
setp.ne.u32 %go, %bytes, 0;
@%go cp.async.bulk.prefetch.L2.global [%range], %bytes;
"
            )
        };
        let ranges = self.link.prefetches.iter().map(range).join("");
        format!(
            "@!%asks bra {label};
mov.u32 %worker, %ctaid.x;
{ranges}mov.pred %asks, 0;
{label}:
"
        )
    }

    /// Sets the `%item`, `%barrier` and `%local` that the body reads. Items in no team sit out.
    fn form_teams(&self) -> String {
        let Self { items, teams, local_bytes, .. } = *self;
        let busy_items = items * teams;
        // The team is the thread divided by `items`. With one team, the assembler can see that all
        // of it has the same group and memory.
        let reciprocal = if teams == 1 { 0 } else { (1_u32 << 16).div_ceil(items) };
        format!(
            "setp.ge.u32 %go, %thread, {busy_items};
@%go bra $finished;
mul.lo.u32 %team, %thread, {reciprocal};
shr.u32 %team, %team, 16;
mad.lo.s32 %item, %team, -{items}, %thread;
add.u32 %barrier, %team, 1;
mov.u32 %local, memory;
mad.lo.u32 %local, %team, {local_bytes}, %local;
"
        )
    }

    /// Runs the body for each group that is dealt to this team of this share.
    fn run_groups(&self) -> String {
        let Self { items, teams, .. } = *self;
        let body = &self.body.text;
        format!(
            "sub.u32 %group, %taken, %start;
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
"
        )
    }
}

/// Declares the worker's registers. `%last` still lacks the members' shares.
const PROLOGUE: &str = "\
.reg .b32 %thread, %team, %workers, %groups, %shares, %end, %last, %taken, %done, %needed;
.reg .b32 %worker, %first, %bytes;
.reg .b64 %counter, %range;
.reg .pred %leads, %go, %asks;
mov.u32 %thread, %tid.x;
setp.eq.u32 %leads, %thread, 0;
mov.u32 %workers, %nctaid.x;
mov.u32 %start, 0;
mov.u32 %taken, 0;
mov.u32 %done, 0;
mov.u32 %needed, 0;
sub.u32 %last, %workers, 1;
";

/// The worker's first item spins until every share before `%needed` is done, and the others wait
/// for it.
const AWAIT_EARLIER_MEMBERS: &str = "\
$wait:
setp.lt.and.u32 %go, %done, %needed, %leads;
@!%go bra $ready;
ld.acquire.gpu.global.u32 %done, [%counter];
shr.u32 %done, %done, 16;
bra $wait;
$ready:
bar.sync 0;
";

/// The worker's first item adds `amount` to the counter, and tells the others which share it took.
/// The last taking of all leaves nobody to read the counter, so it is cleared for the next launch.
fn take_share(memory_order: &str, amount: u32, mailbox: u32) -> String {
    format!(
        "@%leads atom.{memory_order}.gpu.global.add.u32 %taken, [%counter], {amount:#x};
and.b32 %taken, %taken, 0xffff;
@%leads st.shared.u32 [memory+{mailbox}], %taken;
setp.eq.and.u32 %go, %taken, %last, %leads;
@%go st.relaxed.gpu.global.u32 [%counter], 0;
bar.sync 0;
ld.shared.u32 %taken, [memory+{mailbox}];
"
    )
}

/// How many groups of `kernel` a worker runs at once, if it can be a member.
pub(crate) fn teams(kernel: &Kernel, target: &Target) -> Option<u32> {
    let kernel = legal(kernel, target)?;
    Member::new(&crate::Member::in_turn(&[&kernel])[0], target).map(|member| member.teams)
}

/// The function of legal `members`, if they can all be members.
pub(super) fn entry(
    members: &[crate::Member<'_>],
    signature: &Signature,
    target: &Target,
) -> Option<Entry> {
    let members: Vec<_> =
        members.iter().map(|it| Member::new(it, target)).collect::<Option<_>>()?;
    let most_takings = (members.len() + 1) * target.compute_units as usize;
    if most_takings >= ONE_DONE as usize {
        return None;
    }
    let mailbox = members.iter().map(|member| member.teams * member.local_bytes).max()?;

    let counter = buffer_name(signature.spaces.len() - 1);
    let mut code = format!("{PROLOGUE}ld.param.u64 %counter, [{counter}];\n");
    for member in &members {
        code += &member.count_shares();
        code += "add.u32 %last, %last, %shares;\n";
    }
    code += &take_share("relaxed", ONE_TAKEN, mailbox);
    code.extend(members.iter().map(|member| member.code(mailbox)));
    Some(Entry { group_size: [WORKER_ITEMS, 1, 1], local_bytes: mailbox + MAILBOX_BYTES, code })
}
