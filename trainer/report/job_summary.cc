#include "trainer/report/job_summary.h"
#include "base/log.h"
#include "config/task.h"
#include "config/tokens.h"
#include "trainer/kernels/gemm.h"
#include "trainer/model/objective.h"

namespace lockstep::job {
namespace {

std::string describe_labels(config::Task task, const data::Summary& summary) {
  switch (task) {
    case config::Task::kTagging: return fmt::format("{} tags", summary.label_size());
    case config::Task::kMultiLabel:
    case config::Task::kClasses: return fmt::format("{} labels", summary.label_size());
    case config::Task::kBinary: return fmt::format("positive label {:?}", summary.label(1));
    case config::Task::kRegression: return "numeric labels";
    case config::Task::kNextToken:
      return fmt::format("{} tokens of {} kinds", summary.tokens(), class_count(task, summary));
  }
  return "";
}

}  // namespace

std::string_view unit_of(const config::Job& job) {
  return job.data().has_next_token() ? "tokens" : "examples";
}

std::string describe_job(const config::Job& job, const data::Summary& summary, const Network& model,
                         const nn::State& frozen) {
  // The rows of such a stream are pieces of our own making.
  const bool has_rows = !config::streams_whole_files(job.data());
  return fmt::format("{}: {}{}, {} parameters{}", job.name(),
                     has_rows ? fmt::format("{} examples, ", summary.examples()) : "",
                     describe_labels(config::task_of(job), summary),
                     model.whole_size(model.parameters()) + model.whole_size(frozen),
                     frozen.empty() ? "" : fmt::format(" ({} frozen)", model.whole_size(frozen)));
}

void warn_of_slow_settings(const config::Job& job, Device device) {
  if (job.train().precision() == config::Train::BF16 && device == Device::kCpu &&
      !cpu::has_bf16_instructions()) {
    log::warn("this CPU has no BF16 instructions, so train.precision: BF16 is slower than FP32");
  }
}

}  // namespace lockstep::job
