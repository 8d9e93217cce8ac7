#include "config/command_line.h"

#include <gflags/gflags.h>

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/file_system.h"
#include "base/text.h"
#include "config/job.pb.h"
#include "config/reflection.h"

namespace lockstep::config {
namespace {

using FlagInfo = gflags::CommandLineFlagInfo;

/// Without those that gflags defines for itself.
std::vector<FlagInfo> program_flags() {
  std::vector<FlagInfo> flags;
  gflags::GetAllFlags(&flags);
  std::erase_if(flags,
                [](const auto& flag) { return base_name(flag.filename).starts_with("gflags"); });
  std::ranges::sort(flags, {}, &FlagInfo::name);
  return flags;
}

FlagInfo find_flag(std::string name) {
  std::ranges::replace(name, '-', '_');
  std::vector<std::string> names;
  for (const FlagInfo& flag : program_flags()) {
    if (flag.name == name) return flag;
    names.push_back("--" + flag.name);
  }
  if (const std::optional<std::string> path = path_in_a_block(*Job::descriptor(), name)) {
    throw InputError("unknown flag --{}; a config's field is set as {}=VALUE", name, *path);
  }
  throw InputError("unknown flag --{}; {}", name, suggest("--" + name, names));
}

void set_flag(const FlagInfo& flag, const std::string& value) {
  static const std::set<std::string> paths = {"config",     "run_dir",       "resume_from",
                                              "dump_graph", "engine_plugin", "model",
                                              "input",      "hostfile",      "trainer"};
  if (const auto fault = paths.contains(flag.name) ? fault_of_path(value) : std::nullopt)
    throw InputError("--{}: {}", flag.name, *fault);
  if (!gflags::SetCommandLineOption(flag.name.c_str(), value.c_str()).empty()) return;
  std::string_view expected = "a whole number";
  if (flag.type == "bool") expected = "true or false";
  if (flag.type == "double") expected = "a number";
  throw InputError("--{} takes {}, not {}", flag.name, expected, quote(value));
}

}  // namespace

CommandLine parse_command_line(const std::vector<std::string>& words) {
  CommandLine line;
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string& word = words[i];
    if (word == "--help" || word == "-h") {
      line.wants_help = true;
    } else if (word == "--version") {
      line.wants_version = true;
    } else if (word.size() < 2 || !word.starts_with('-')) {
      if (const auto fault = fault_of_path(word)) throw InputError("{}", *fault);
      line.arguments.push_back(word);
    } else {
      const size_t begin = word.starts_with("--") ? 2 : 1;
      const size_t equals = word.find('=');
      const FlagInfo flag = find_flag(word.substr(begin, equals - begin));
      std::string value = "true";
      if (equals != std::string::npos) {
        value = word.substr(equals + 1);
      } else if (flag.type != "bool") {
        ++i;
        if (i == words.size() || words[i].starts_with("--")) {
          throw InputError("--{} needs a value", flag.name);
        }
        value = words[i];
      }
      set_flag(flag, value);
      line.flags.push_back({flag.name, value});
    }
  }
  return line;
}

bool is_given(const CommandLine& line, std::string_view flag) {
  return std::ranges::count(line.flags, flag, &CommandLine::Flag::name) > 0;
}

std::string joined_values(const CommandLine& line, std::string_view name) {
  std::string list;
  for (const CommandLine::Flag& flag : line.flags) {
    if (flag.name == name) list += flag.value + ',';
  }
  return list;
}

std::string help_text(std::string_view usage) {
  constexpr size_t kNameWidth = 22;
  std::string text = fmt::format("{}\nFlags:\n", usage);
  for (const FlagInfo& flag : program_flags()) {
    const std::string& initial = flag.default_value;
    const bool shown = !initial.empty() && initial != "0" && initial != "false";
    const std::string about = flag.description + (shown ? " Default: " + initial + "." : "");
    const std::string lead = fmt::format("  --{:<{}} ", flag.name, kNameWidth);
    text += filled_lines(split_list(about, ' '), lead, std::string(lead.size(), ' '));
  }
  return text;
}

}  // namespace lockstep::config
