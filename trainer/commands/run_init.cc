
#include <gflags/gflags.h>

#include <algorithm>
#include <filesystem>
#include <map>

#include "base/log.h"
#include "base/text.h"
#include "config/command_line.h"
#include "config/load.h"
#include "trainer/commands/command.h"
#include "trainer/data/formats/sniff.h"
#include "trainer/init/config_text.h"
#include "trainer/init/propose.h"

DEFINE_string(label, "", "For init: the column to predict. Default: a guess.");
DEFINE_string(task, "",
              "For init: classification, binary, multilabel, tagging, regression or "
              "language_model. Default: a guess.");
DEFINE_string(pretrained, "", "For init: a Hugging Face folder whose model is to be fine-tuned.");

namespace lockstep::commands {
namespace {

/// What a language model's config has only if the user asks for it.
constexpr std::string_view kMinCount = "data.feature[0].text.min_count";

config::Task parse_task(const std::string& text) {
  using enum config::Task;
  const std::map<std::string, config::Task> tasks = {{"classification", kClasses},
                                                     {"multiclass", kClasses},
                                                     {"binary", kBinary},
                                                     {"click", kBinary},
                                                     {"multilabel", kMultiLabel},
                                                     {"multi_label", kMultiLabel},
                                                     {"tagging", kTagging},
                                                     {"ner", kTagging},
                                                     {"regression", kRegression},
                                                     {"language_model", kNextToken},
                                                     {"lm", kNextToken}};
  std::string name = ascii_lower(text);
  std::ranges::replace(name, '-', '_');
  if (const auto task = tasks.find(name); task != tasks.end()) return task->second;
  throw InputError("--task: there is no task {}; {}", quote(text),
                   suggest(name, {"classification", "binary", "multilabel", "tagging", "regression",
                                  "language_model"}));
}

/// A path may have an equals sign too, as in day=1/part.csv.
bool is_assignment(const std::string& argument) {
  const size_t equals = argument.find('=');
  std::error_code ignored;
  return equals != std::string::npos && argument.find('.') < equals &&
         argument.find('/') > equals && !std::filesystem::exists(argument, ignored);
}

/// The readers' errors advise these, so they can be given here as they can to `predict`.
config::Job given_settings(const std::vector<std::string>& assignments) {
  const std::vector<std::string> allowed = {
      "data.format",        "data.columns",         "data.delimiter",     "data.encoding",
      "data.extra_cells",   "data.value_first",     "data.label_from",    "data.label_pattern",
      "data.decimal_comma", "data.date_order",      "data.read_lists",    "data.keep_totals",
      "data.exact_labels",  "data.positive_label",  "data.group_copies",  "data.max_bad_rows",
      "data.valid",         "data.label_separator", "data.class_weights", "data.weight",
      "model.init_from",    std::string(kMinCount)};
  config::Job job;
  job.mutable_data()->add_feature();
  config::Origins origins;
  for (const std::string& assignment : assignments) {
    const std::string path = assignment.substr(0, assignment.find('='));
    if (path == "data.label")
      throw InputError("init takes the label as --label, not as data.label");
    if (std::ranges::count(allowed, path) == 0) {
      throw InputError(
          "{} does not apply to init, which takes only {}; give it to training, or edit the config",
          quote(assignment), join(allowed));
    }
    config::apply_override(assignment, job, origins);
  }
  return job;
}

init::Request read_request(const config::CommandLine& line) {
  std::vector<std::string> files;
  std::vector<std::string> assignments;
  for (const std::string& argument : line.arguments) {
    (is_assignment(argument) ? assignments : files).push_back(argument);
  }
  if (files.empty()) throw InputError("init needs a data file: trainer init FILE > job.pbtxt");
  if (files.size() > 1) {
    throw InputError(
        "init takes one file, not {}; for several, put a glob in quotes, such as 'parts/*.csv'",
        init::quote_some(files));
  }
  const config::Job given = given_settings(assignments);
  init::Request request{.data = given.data()};
  if (given.model().has_init_from()) request.init_from = given.model().init_from();
  request.data.set_train(files[0]);
  if (const config::Text& text = request.data.feature(0).text(); text.has_min_count()) {
    request.min_count = text.min_count();
  }
  request.data.clear_feature();
  if (config::is_given(line, "encoding")) request.data.set_encoding(FLAGS_encoding);
  if (config::is_given(line, "label")) request.label = FLAGS_label;
  if (config::is_given(line, "task")) request.task = parse_task(FLAGS_task);
  if (config::is_given(line, "pretrained")) {
    if (FLAGS_pretrained.empty()) throw InputError("--pretrained needs a folder");
    request.pretrained = FLAGS_pretrained;
  }
  return request;
}

/// The file that stdout goes to, if it is one.
std::optional<std::string> output_file() {
  std::error_code error;
  const std::filesystem::path file = std::filesystem::canonical("/proc/self/fd/1", error);
  if (error || !std::filesystem::is_regular_file(file, error)) return std::nullopt;
  const std::string near = std::filesystem::proximate(file, error);
  return error || near.starts_with("..") || near.starts_with('-') ? file.string() : near;
}

void report(const init::Proposal& proposal) {
  for (const init::Note& note : proposal.notes) {
    if (note.level == init::Note::Level::kGuess) log::info("{}", init::on_one_line(note.in_full()));
  }
  for (const init::Note& note : proposal.notes) {
    if (note.level == init::Note::Level::kWarning)
      log::warn("{}", init::on_one_line(note.in_full()));
  }
  const std::optional<std::string> file = output_file();
  log::info("\n{}:\n  trainer --config {}\n  trainer {} --model runs/{}/model --input {}",
            file ? "Next" : "Save the config as job.pbtxt, and then",
            init::shell_word(file.value_or("job.pbtxt")),
            proposal.job.data().has_next_token() ? "eval" : "predict", proposal.job.name(),
            init::shell_word(proposal.job.data().train()));
}

}  // namespace

void run_init(const config::CommandLine& line) {
  const init::Proposal proposal = init::propose(read_request(line));
  for (const std::string& argument : line.arguments) {
    data::refuse_if_unused(argument, proposal.job.data().format());
  }
  write_output(init::config_text(proposal));
  report(proposal);
}

}  // namespace lockstep::commands
