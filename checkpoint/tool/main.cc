// `ckpt`: looks at checkpoints and models without training.

#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "base/file_system.h"
#include "base/log.h"
#include "base/privacy.h"
#include "base/process.h"
#include "base/text.h"
#include "checkpoint/describe.h"
#include "checkpoint/directories.h"
#include "checkpoint/export.h"
#include "checkpoint/huggingface/export.h"
#include "checkpoint/store.h"
#include "config/load.h"
#include "config/task.h"

namespace lockstep::checkpoint {
namespace {

constexpr std::string_view kUsage = R"(Looks at Lockstep's checkpoints and models.

Usage:
  ckpt list PATH          step, epoch, size and metrics of each checkpoint
  ckpt inspect PATH       progress, tensors and config
  ckpt vocabulary PATH    the labels and each token's id, as JSON
  ckpt verify PATH        checks every byte; exits 0 only if all is sound
  ckpt diff PATH PATH     compares the bits; exits 0 only if they are equal
  ckpt export PATH DIR    writes the weights as a new model directory
    --format huggingface  as a folder that `transformers` loads, with the tokenizer

PATH is a checkpoint, a model directory or a run directory. Of a run, list and verify take
every checkpoint, verify the model too, and the others take the newest checkpoint. Of a run
without checkpoints, all take the model.

Examples:
  ckpt verify runs/a
  ckpt diff runs/a/model runs/b/model
  ckpt export runs/a/checkpoints/step-000000200 early_model
  ckpt export runs/a my_gpt --format huggingface
)";

using Paths = std::vector<std::string>;

template <class... Args>
void show(fmt::format_string<Args...> format, Args&&... args) {
  write_output(fmt::format(format, std::forward<Args>(args)...));
}

Reader open_newest(const std::string& path) {
  return {local_file_system(), locate_newest(local_file_system(), path)};
}

/// Prints a line for each of `paths`. Returns whether none was damaged or misnamed.
bool report_each(const Paths& paths, const std::function<std::string(const Reader&)>& report) {
  bool sound = true;
  for (const std::string& path : paths) {
    try {
      const Reader reader(local_file_system(), path);
      const int64_t step = reader.manifest().progress().step();
      const bool is_misnamed = step_of_name(base_name(path)).value_or(step) != step;
      show("{}  {}\n", path,
           is_misnamed ? fmt::format("MISNAMED: it holds step {}", step) : report(reader));
      sound &= !is_misnamed;
    } catch (const DamagedError& error) {
      show("{}  DAMAGED: {}\n", path, error.what());
      sound = false;
    }
  }
  return sound;
}

double epochs_done(const Manifest& manifest) {
  return static_cast<double>(manifest.progress().epochs_done()) +
         (static_cast<double>(manifest.progress().examples_done()) /
          static_cast<double>(
              std::max({manifest.data().examples(), manifest.data().tokens(), int64_t{1}})));
}

std::string summarize(const Reader& reader) {
  const Manifest& manifest = reader.manifest();
  const std::string what = reader.is_model()
                               ? describe_weights(manifest)
                               : fmt::format("step {}  {:.2f} epochs", manifest.progress().step(),
                                             epochs_done(manifest));
  return std::string(trim(
      fmt::format("{}  {}  {}", what, format_bytes(reader.size()), describe_metrics(manifest))));
}

bool list(const Paths& paths) {
  report_each(locate(local_file_system(), paths[0]), summarize);
  return true;
}

bool verify(const Paths& paths) {
  Paths stored = locate(local_file_system(), paths[0]);
  const std::optional<std::string> model = locate_model_of_run(local_file_system(), paths[0]);
  if (model && *model != stored.back()) stored.push_back(*model);
  return report_each(stored, [](const Reader& reader) {
    reader.verify();
    return "ok";
  });
}

bool inspect(const Paths& paths) {
  const Reader reader = open_newest(paths[0]);
  const Manifest& manifest = reader.manifest();
  show("path      {}\nformat    {}\n", reader.path(), manifest.format_version());
  show("written   by {} on {}\n", manifest.build(), manifest.device_kind());
  for (const auto& [name, value] :
       std::map<std::string, std::string>(manifest.numerics().begin(), manifest.numerics().end())) {
    show("          {}: {}\n", name, value);
  }
  const std::string progress =
      fmt::format("{} ({:.2f} epochs)", manifest.progress().step(), epochs_done(manifest));
  if (reader.is_model()) {
    show("step      {}, of a run that reached step {}\n", manifest.metrics_step(), progress);
  } else {
    show("step      {}\n", progress);
  }
  const auto show_rows = [&](const auto& rows) {
    show("data      {} examples, {} labels, fingerprint {:016x}\n", rows.examples(),
         manifest.data().label_size(), rows.fingerprint());
  };
  if (reader.is_model() && manifest.best().has_training_rows()) {
    show_rows(manifest.best().training_rows());
  } else {
    show_rows(manifest.data());
  }
  if (const auto& labels = manifest.data().label_scale(); manifest.data().has_label_scale()) {
    show("output    y stands for the label {} + {} * y\n", labels.shift(), labels.scale());
  }
  if (reader.is_model()) show("holds     {}\n", describe_weights(manifest));
  if (!manifest.metrics().empty()) show("metrics   {}\n", describe_metrics(manifest));
  if (manifest.has_best()) {
    const Best& best = manifest.best();
    show("best      by {}: {}\n", join(config::best_metrics(manifest.config()), " and then "),
         describe_metrics({best.metrics().begin(), best.metrics().end()}, split_of(manifest),
                          best.step()));
  }
  show("shards    {} ({})\n\n", manifest.shard_size(), format_bytes(reader.size()));
  for (const StoredTensor& tensor : manifest.tensor()) {
    show("{:<48} {}\n", tensor.key(), describe(tensor));
  }
  show("\n{}", config::to_text(manifest.config()));
  return true;
}

/// By token. The file was found sound when the run began.
nlohmann::json ids_in_tokenizer(const std::string& file) {
  nlohmann::json tokenizer = nlohmann::json::parse(file);
  nlohmann::json ids = std::move(tokenizer["model"]["vocab"]);
  for (const nlohmann::json& added : tokenizer["added_tokens"]) {
    ids[added.at("content").get<std::string>()] = added.at("id");
  }
  return ids;
}

bool vocabulary(const Paths& paths) {
  const Reader reader = open_newest(paths[0]);
  const Manifest& manifest = reader.manifest();
  const auto& labels = manifest.data().label();
  nlohmann::json json = {{"labels", std::vector(labels.begin(), labels.end())},
                         {"tokens", nlohmann::json::object()}};
  for (int i = 0; const auto& feature : manifest.config().data().feature()) {
    if (i == manifest.data().vocabulary_size()) break;
    const DataSummary::Vocabulary& known = manifest.data().vocabulary(i++);
    for (int id = 1; const std::string& token : known.token())
      json["tokens"][feature.name()][token] = id++;
    if (known.id_count() > 0) json["id_count"][feature.name()] = known.id_count();
    if (!known.tokenizer_json().empty())
      json["tokens"][feature.name()] = ids_in_tokenizer(known.tokenizer_json());
  }
  show("{}\n", json.dump());
  return true;
}

bool diff(const Paths& paths) {
  const std::vector<std::string> lines = differences(open_newest(paths[0]), open_newest(paths[1]));
  show("{}\n", lines.empty() ? "equal" : join(lines, "\n"));
  return lines.empty();
}

bool export_to(const Paths& paths) {
  const Reader reader = open_newest(paths[0]);
  keep_as_private_as({reader.path()}, {paths[1]});
  const Manifest model = export_to_new_directory(local_file_system(), reader, paths[1]);
  log::info("exported from {}: {}", reader.path(), describe_weights(model));
  show("{}\n", join_path(paths[1], kModelFile));
  return true;
}

bool export_for_huggingface(const Paths& paths) {
  const Reader reader = open_newest(paths[0]);
  keep_as_private_as({reader.path()}, {paths[1]});
  const auto model = huggingface::export_folder(local_file_system(), reader, paths[1]);
  log::info("exported from {} as a {}: {}", reader.path(), model.model_class,
            describe_weights(model.manifest));
  for (const std::string& note : model.notes) log::info("{}", note);
  show("{}\n", join_path(paths[1], kModelFile));
  return true;
}

/// Takes --format and its value out of `words`. Returns whether that is Hugging Face's.
bool take_format(std::vector<std::string>& words) {
  const auto is_format = [](const std::string& word) {
    return word == "--format" || word.starts_with("--format=");
  };
  const auto flag = std::ranges::find_if(words, is_format);
  if (flag == words.end()) return false;
  if (words[0] != "export") throw InputError("--format is for `ckpt export`, and comes after that");
  if (std::ranges::count_if(words, is_format) > 1)
    throw InputError("--format can be given only once");
  const bool is_apart = *flag == "--format";
  if (is_apart && flag + 1 == words.end()) throw InputError("--format needs a value; see --help");
  const std::string format = is_apart ? flag[1] : flag->substr(flag->find('=') + 1);
  words.erase(flag, flag + (is_apart ? 2 : 1));
  if (format == "huggingface" || format == "lockstep") return format == "huggingface";
  throw InputError("--format: there is no format {}; {}", quote(format),
                   suggest(format, {"huggingface", "lockstep"}));
}

struct Command {
  std::string_view name;
  size_t paths;
  bool (*run)(const Paths&);
};

constexpr std::array<Command, 6> kCommands = {{{"list", 1, list},
                                               {"inspect", 1, inspect},
                                               {"vocabulary", 1, vocabulary},
                                               {"verify", 1, verify},
                                               {"diff", 2, diff},
                                               {"export", 2, export_to}}};

bool run(std::vector<std::string> words) {
  if (words.empty()) throw InputError("the command is missing; see --help");
  if (std::ranges::count(words, "--help") + std::ranges::count(words, "-h") > 0) {
    show("{}", kUsage);
    return true;
  }
  if (words == Paths{"--version"}) {
    show("Lockstep {}\n", build_id());
    return true;
  }
  const bool is_for_huggingface = take_format(words);
  for (const std::string& word : words) {
    if (word.empty()) throw InputError("an argument is empty; see --help");
    if (word == "--version") throw InputError("--version takes no other arguments");
    if (word.starts_with('-')) throw InputError("unknown flag {}; see --help", quote(word));
    if (const auto fault = fault_of_path(word)) throw InputError("{}", *fault);
  }
  std::vector<std::string> names;
  for (const Command& command : kCommands) {
    names.emplace_back(command.name);
    if (command.name != words[0]) continue;
    if (words.size() != command.paths + 1) {
      throw InputError("ckpt {} takes {}; see --help", command.name,
                       command.paths == 1 ? "one path" : "two paths");
    }
    const Paths paths(words.begin() + 1, words.end());
    return is_for_huggingface ? export_for_huggingface(paths) : command.run(paths);
  }
  throw InputError("unknown command {}; {}", quote(words[0]), suggest(words[0], names));
}

}  // namespace
}  // namespace lockstep::checkpoint

int main(int argc, char** argv) {
  lockstep::reserve_standard_streams();
  // `diff` has each shard of two checkpoints open, which is more than the usual soft limit.
  if (rlimit files = {}; ::getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    ::setrlimit(RLIMIT_NOFILE, &files);
  }
  return lockstep::run_program([&] {
    const bool passed = lockstep::checkpoint::run({argv + 1, argv + argc});
    return passed ? lockstep::ExitCode::kFinished : lockstep::ExitCode::kFailure;
  });
}
