//! The templates, each of which writes kernels for one kind of task.

pub(crate) mod attention;
mod byte_sums;
mod combine;
mod custom;
mod gemm;
pub(crate) mod gemv;
mod nms;
mod power;
mod recurrent;
mod regions;
pub(crate) mod routines;
mod rows;
mod scan;
mod scatter;
mod side_work;
mod sort;
mod template;
#[cfg(test)]
mod tests;
mod trees;

use claret_graph::Schedule;
use claret_kernel::{DType, Target};
use serde::{Deserialize, Serialize};

pub(crate) use self::template::Generated;
use self::template::Template;
use crate::emit::Summation;
use crate::task::Task;
use crate::task::sizes::Sizes;

/// Defines [`Config`] over the listed templates. Where several apply to a task, the configs of the
/// earlier one come first.
macro_rules! templates {
    ($($name:ident($template:ty, $config:ty)),* $(,)?) => {
        /// The choices that turn a task into one kernel.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        #[allow(missing_docs)]
        pub enum Config {
            $($name($config)),*
        }

        /// The configs of `task` that fit `target`, the one expected to be fastest first.
        pub(crate) fn configs(task: &Task, target: &Target, sizes: &Sizes<'_>) -> Vec<Config> {
            let mut all = Vec::new();
            $(if let Some(template) = <$template>::new(task, target) {
                all.extend(template.ranked(sizes).into_iter().map(Config::$name));
            })*
            all
        }

        impl Config {
            /// What it chooses, in a user's terms.
            pub(crate) fn schedule(self, task: &Task, target: &Target) -> Schedule {
                match self {
                    $(Self::$name(config) => <$template>::of(task, target).schedule(config)),*
                }
            }

            /// How its kernel must add at these sizes.
            pub(crate) fn summation(
                self,
                task: &Task,
                target: &Target,
                sizes: &Sizes<'_>,
            ) -> Summation {
                match self {
                    $(Self::$name(config) => <$template>::of(task, target).summation(config, sizes)),*
                }
            }
        }

        /// The kernel of `task`.
        pub(crate) fn generate(task: &Task, target: &Target, recipe: Recipe) -> Generated {
            let Recipe { config, index_type, summation } = recipe;
            match config {
                $(Config::$name(config) => {
                    <$template>::of(task, target).kernel(task, target, config, index_type, summation)
                })*
            }
        }
    };
}

templates! {
    Sliding(rows::sliding::Sliding, rows::sliding::Config),
    Channels(rows::channels::Channels, rows::channels::Config),
    Rows(rows::RowPasses, rows::Config),
    Gemv(gemv::Gemv, gemv::Config),
    Direct(gemm::direct::Direct, gemm::tiling::Tiling),
    Contract(gemm::Gemm, gemm::tiling::Tiling),
    Flash(attention::flash::Flash, attention::flash::Config),
    Attention(attention::plain::Plain, attention::plain::Config),
    Custom(custom::Custom, ()),
}

/// All that a task's kernel depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Recipe {
    pub config: Config,
    /// The type that positions are computed in.
    pub index_type: DType,
    pub summation: Summation,
}
