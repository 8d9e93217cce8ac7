#include "trainer/commands/command.h"

#include <gflags/gflags.h>

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

DEFINE_string(encoding, "",
              "For init, eval and predict: the data's encoding, such as GBK or Windows-1252. "
              "Default: UTF-8.");

namespace lockstep::commands {
namespace {

struct NamedCommand {
  Command command;
  std::string word;
  std::vector<std::string> flags;
};

const std::vector<NamedCommand>& named_commands() {
  static const std::vector<NamedCommand> commands = {
      {Command::kInit, "init", {"label", "task", "encoding", "pretrained"}},
      {Command::kTokenize, "tokenize", {"model", "input"}},
      {Command::kGenerate,
       "generate",
       {"model", "prompt", "max_tokens", "temperature", "top_k", "top_p", "seed", "device",
        "threads"}},
      {Command::kEval, "eval", {"model", "input", "encoding", "per_class", "device", "threads"}},
      {Command::kPredict,
       "predict",
       {"model", "input", "encoding", "all_scores", "top_k", "keep_columns", "device", "threads"}}};
  return commands;
}

const NamedCommand* find_command(const std::vector<std::string>& words) {
  if (words.empty()) return nullptr;
  const auto found = std::ranges::find(named_commands(), words[0], &NamedCommand::word);
  return found == named_commands().end() ? nullptr : &*found;
}

/// Training takes every flag that no other command has to itself, and so a custom program's too.
bool takes_flag(const NamedCommand* command, const std::string& flag) {
  const auto has_it = [&](const NamedCommand& one) {
    return std::ranges::count(one.flags, flag) > 0;
  };
  if (command != nullptr) return has_it(*command);
  return flag == "device" || flag == "threads" || std::ranges::none_of(named_commands(), has_it);
}

std::string advice_on(const std::string& flag) {
  if (flag == "label") return "; it is for `trainer init`, and elsewhere write data.label=NAME";
  if (flag == "encoding") return "; write data.encoding=NAME";
  if (flag == "seed")
    return "; it is for `trainer generate`, and a config's field is set as seed=VALUE";
  std::vector<std::string> owners;
  for (const NamedCommand& command : named_commands()) {
    if (takes_flag(&command, flag)) owners.push_back(fmt::format("`trainer {}`", command.word));
  }
  return owners.empty() ? "" : "; it is for " + join(owners, " and ");
}

/// An argument of training is an override, or else a mistake.
void refuse_stray_command(const std::string& argument) {
  if (argument.find_first_of("=./") != std::string::npos) return;
  if (find_command({argument}) != nullptr)
    throw InputError("{} must be the first argument", argument);
  std::vector<std::string> words;
  for (const NamedCommand& command : named_commands()) words.push_back(command.word);
  throw InputError("unknown command {}; {}", quote(argument),
                   argument == "train" ? "training needs none: trainer --config FILE"
                                       : suggest(argument, words));
}

/// These name what a command works on, so a later value would not refine the earlier, but drop it.
void refuse_repeats(const config::CommandLine& line) {
  for (const std::string_view name :
       {"model", "input", "label", "task", "encoding", "pretrained", "prompt"}) {
    if (std::ranges::count(line.flags, name, &config::CommandLine::Flag::name) < 2) continue;
    throw InputError("--{} can be given only once{}", name,
                     name == "input" ? "; for several files, put a glob in quotes" : "");
  }
}

}  // namespace

Command command_of(const std::vector<std::string>& words) {
  const NamedCommand* named = find_command(words);
  return named != nullptr ? named->command : Command::kTrain;
}

config::CommandLine parse_command(const std::vector<std::string>& words) {
  const NamedCommand* named = find_command(words);
  config::CommandLine line =
      config::parse_command_line({words.begin() + (named != nullptr ? 1 : 0), words.end()});
  if (named == nullptr) std::ranges::for_each(line.arguments, refuse_stray_command);
  for (const auto& [flag, value] : line.flags) {
    if (takes_flag(named, flag)) continue;
    throw InputError("--{} does not apply to {}{}", flag,
                     named != nullptr ? named->word : "training", advice_on(flag));
  }
  refuse_repeats(line);
  return line;
}

}  // namespace lockstep::commands
