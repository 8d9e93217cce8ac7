#include "trainer/commands/run_trainer.h"

#include <algorithm>

#include "base/process.h"
#include "comm/devices.h"
#include "config/command_line.h"
#include "run/stop_signal.h"
#include "run/supervision.h"
#include "trainer/commands/command.h"

namespace lockstep::commands {
namespace {

constexpr std::string_view kUsage =
    R"(Trains a model, alone or as one rank of many, and uses a trained one.

Usage:
  trainer --config FILE [flags] [field.path=value ...]
  trainer init FILE [--label COL] [--task TASK]  prints a config for a data file
  trainer eval    --model DIR --input FILE       prints the metrics as JSON
  trainer predict --model DIR --input FILE       prints a line of JSON for each row
  trainer generate --model DIR --prompt TEXT     prints a continuation of the text
  trainer tokenize --model DIR --input FILE      prints the token ids of each line
  trainer --probe                                lists the GPUs of this host

Examples:
  trainer init reviews.csv > job.pbtxt
  trainer init reviews.csv --pretrained models/minilm > job.pbtxt
  trainer --config job.pbtxt --dry_run
  trainer --config job.pbtxt --run_dir runs/a
  trainer --config job.pbtxt train.epochs=5 'model.layer[2].dropout.rate=0.3'
  trainer --config job.pbtxt train.mode=STATIC --enable_custom_engine=onednn --dump_graph graphs
  mpirun -np 4 trainer --config job.pbtxt
  trainer predict --model runs/a/model --input new.csv --keep_columns id

The same command starts a run, resumes it, or finds it finished.

Exit codes:
  0 finished    1 runtime failure    2 bad flag, config, data or checkpoint    3 diverged
  75 saved and stopped, on SIGUSR1, SIGTERM, SIGINT or --stop_at_step
)";

ExitCode run_command(const std::vector<std::string>& words) {
  const auto has = [&](std::string_view word) { return std::ranges::count(words, word) > 0; };
  const Command command = command_of(words);
  if (has("--help") || has("-h")) {
    fmt::print("{}", config::help_text(kUsage));
  } else if (has("--version")) {
    fmt::print("Lockstep {}\n{}", build_id(), comm::describe_libraries());
  } else if (!words.empty() && words[0] == kSelfCheckFlag) {
    return self_check(words);
  } else if (has("--probe")) {
    if (words.size() > 1) throw InputError("--probe only lists the GPUs, and takes nothing else");
    for (const comm::Gpu& gpu : comm::find_gpus().gpus) fmt::print("{} {}\n", gpu.uuid, gpu.model);
  } else if (command == Command::kTrain) {
    if (!Supervision::from_environment()) die_on_repeated_interrupt();  // Else the launcher does.
    return run_job(words);
  } else if (command == Command::kInit) {
    run_init(parse_command(words));
  } else if (command == Command::kGenerate) {
    run_generate(parse_command(words));
  } else if (command == Command::kTokenize) {
    run_tokenize(parse_command(words));
  } else {
    run_inference(command, parse_command(words));
  }
  return ExitCode::kFinished;
}

}  // namespace
}  // namespace lockstep::commands

int lockstep::run_trainer(int argc, char** argv) {
  reserve_standard_streams();
  comm::count_gpus_by_bus();
  return run_program([&] { return commands::run_command({argv + 1, argv + argc}); });
}
