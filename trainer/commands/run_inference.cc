#include "trainer/commands/command.h"

#include <gflags/gflags.h>

#include "base/text.h"
#include "trainer/infer/file_inference.h"
#include "trainer/train/hardware.h"

DEFINE_string(model, "",
              "For eval and predict: a model directory, a finished run, or a Hugging Face folder.");
DEFINE_string(input, "", "For eval and predict: the data file, or - for stdin.");
DEFINE_bool(all_scores, false, "For predict: adds the probability of every label.");
DEFINE_string(keep_columns, "", "For predict: columns to copy to the output, such as id,date.");
DEFINE_bool(
    per_class, false,
    "For eval: adds each label's precision, recall and count, and the commonest confusions.");
DECLARE_int32(top_k);

namespace lockstep::commands {

void run_inference(Command command, const config::CommandLine& line) {
  const std::string_view word = command == Command::kEval ? "eval" : "predict";
  for (const std::string& argument : line.arguments) {
    if (argument.find('=') != std::string::npos) continue;
    throw InputError("unexpected argument {}; see --help", quote(argument));
  }
  if (FLAGS_model.empty() || FLAGS_input.empty())
    throw InputError("{} needs --model and --input", word);

  comm::World world;
  if (world.size() > 1) throw InputError("{} runs in one process; start it without mpirun", word);
  job::InputFile input{FLAGS_input, line.arguments};
  if (config::is_given(line, "encoding"))
    input.overrides.push_back("data.encoding=" + FLAGS_encoding);
  auto model = job::TrainedModel::load(
      FLAGS_model, job::set_up_hardware(world, config::read_run_options(line)).device);
  model.take_window(input.overrides);
  if (command == Command::kEval) {
    job::evaluate_file(model, input, FLAGS_per_class);
  } else {
    job::predict_file(
        model, input,
        {{FLAGS_all_scores, FLAGS_top_k}, split_list(config::joined_values(line, "keep_columns"))});
  }
  world.leave(ExitCode::kFinished);
}

}  // namespace lockstep::commands
