#include <gflags/gflags.h>

#include "base/text.h"
#include "trainer/commands/command.h"
#include "trainer/infer/generation.h"
#include "trainer/train/hardware.h"

DECLARE_string(model);
DEFINE_string(prompt, "", "For generate: the text to continue.");
DEFINE_int32(max_tokens, 200, "For generate: the most tokens to add.");
DEFINE_double(temperature, 1, "For generate: divides the logits. 0 takes the likeliest token.");
DEFINE_int32(top_k, 0,
             "For predict: lists so many of the likeliest labels. For generate: draws from so many "
             "of the likeliest tokens. Default: all.");
DEFINE_double(top_p, 1, "For generate: draws from the likeliest tokens that make up this share.");
DEFINE_uint64(seed, 1, "For generate: decides the draws.");

namespace lockstep::commands {

void run_generate(const config::CommandLine& line) {
  if (!line.arguments.empty()) {
    throw InputError("unexpected argument {}; the text goes after --prompt, in quotes",
                     quote(line.arguments[0]));
  }
  if (FLAGS_model.empty()) throw InputError("generate needs --model");
  const job::Sampling sampling{FLAGS_temperature, FLAGS_top_k, FLAGS_top_p, FLAGS_seed};
  job::check_generation(FLAGS_max_tokens, sampling, "--");

  comm::World world;
  if (world.size() > 1) throw InputError("generate runs in one process; start it without mpirun");
  const auto model = job::TrainedModel::load(
      FLAGS_model, job::set_up_hardware(world, config::read_run_options(line)).device);
  job::generate(model, FLAGS_prompt, FLAGS_max_tokens, sampling, write_output);
  world.leave(ExitCode::kFinished);
}

}  // namespace lockstep::commands
