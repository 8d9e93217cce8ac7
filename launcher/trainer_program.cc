#include "launcher/trainer_program.h"

#include <gflags/gflags.h>

#include "base/error.h"
#include "base/file_system.h"
#include "base/process.h"
#include "launcher/child_process.h"

DEFINE_string(trainer, "",
              "A trainer of your own, built on Lockstep's library: a path, or a name in PATH. "
              "Default: the `trainer` beside the launcher.");

namespace lockstep::launcher {

std::string find_trainer(const config::CommandLine& line) {
  if (!config::is_given(line, "trainer")) {
    return join_path(parent_path(executable_path()), "trainer");
  }
  try {
    return find_program(FLAGS_trainer);
  } catch (const InputError& error) {
    throw InputError("--trainer: {}", error.what());
  }
}

int count_gpus(const std::string& trainer, Seconds patience) {
  try {
    return static_cast<int>(output_lines({trainer, "--probe"}, patience).size());
  } catch (const Error& error) {
    if (error.code() == ExitCode::kStopped) throw;
    throw RuntimeError("cannot count the GPUs, so pass --nproc: {}", error.what());
  }
}

}  // namespace lockstep::launcher
