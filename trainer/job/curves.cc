#include "trainer/job/curves.h"

namespace lockstep::job {

Curves::Curves(FileSystem& files, const RunDirectory& run, int64_t steps_done,
               std::string_view unit, bool is_evaluation_due)
    : lines_(files, run.metrics(), {steps_done, is_evaluation_due}),
      events_(files, run.tensorboard(), {steps_done, is_evaluation_due}),
      throughput_name_(std::string(unit) + "_per_second") {}

void Curves::set_aside(FileSystem& files, const RunDirectory& run, const std::string& folder) {
  // The lines come last, and so show that the copy is whole.
  const RunDirectory copy(folder);
  files.make_directories(folder);
  if (!files.exists(copy.metrics())) {
    TensorBoardLog::copy_out_of_sight(files, run.tensorboard(), copy.tensorboard());
    files.replace(copy.metrics(), files.exists(run.metrics()) ? files.read(run.metrics()) : "");
  }
  // A call that was killed may have left these names in memory only.
  files.sync_directory(folder);
  files.sync_directory(parent_path(folder));
}

void Curves::add_step(int64_t step, int64_t epoch, const StepOutcome& outcome, bool is_logged) {
  stretch_.examples += outcome.examples;
  if (!is_logged) return;
  const double throughput = static_cast<double>(stretch_.examples) / stretch_.clock.seconds();
  stretch_ = {};
  lines_.add_train(step, epoch, outcome.loss, outcome.learning_rate);
  events_.add("train", step,
              {{"loss", outcome.loss},
               {"learning_rate", outcome.learning_rate},
               {throughput_name_, throughput}});
}

void Curves::add_evaluation(int64_t step, int64_t epoch, int64_t examples, const Metrics& metrics) {
  lines_.add_valid(step, epoch, examples, metrics);
  events_.add("valid", step, metrics);
  stretch_ = {};
}

void Curves::sync() {
  lines_.sync();
  events_.sync();
}

}  // namespace lockstep::job
