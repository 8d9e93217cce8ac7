#include "trainer/job/overview.h"

#include "base/log.h"
#include "config/task.h"
#include "trainer/ops/gemm.h"

namespace lockstep::job {
namespace {

std::string describe_labels(config::Task task, const data::Summary& summary) {
  switch (task) {
    case config::Task::kClasses: return fmt::format("{} labels", summary.label_size());
    case config::Task::kBinary: return fmt::format("positive label {:?}", summary.label(1));
    case config::Task::kRegression: return "numeric labels";
    case config::Task::kNextToken:
      return fmt::format("{} tokens of {} kinds", summary.tokens(),
                         summary.vocabulary(0).token_size() + 1);
  }
  return "";
}

}  // namespace

std::string_view unit_of(const config::Job& job) {
  return job.data().has_next_token() ? "tokens" : "examples";
}

std::string describe_job(const config::Job& job, const data::Summary& summary,
                         const nn::Layer& model) {
  int64_t parameters = 0;
  for (const nn::KeyedTensor& entry : model.parameters()) parameters += entry.tensor.size();
  return fmt::format("{}: {} examples, {}, {} parameters", job.name(), summary.examples(),
                     describe_labels(config::task_of(job), summary), parameters);
}

void warn_of_slow_settings(const config::Job& job, Device device) {
  if (job.train().precision() == config::Train::BF16 && device == Device::kCpu &&
      !cpu::has_bf16_instructions()) {
    log::warn("this CPU has no BF16 instructions, so train.precision: BF16 is slower than FP32");
  }
}

}  // namespace lockstep::job
