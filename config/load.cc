#include "config/load.h"

#include <google/protobuf/text_format.h>

#include "base/file_system.h"
#include "base/text.h"
#include "config/parse.h"
#include "config/reflection.h"
#include "config/validate.h"

namespace lockstep::config {
namespace {

std::string_view without_byte_order_mark(std::string_view text, const std::string& file) {
  if (text.find('\0') != std::string_view::npos) {
    throw InputError("{}:1: this is not UTF-8 text; save the config as UTF-8", file);
  }
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  return text;
}

std::string file_stem(const std::string& file) {
  const std::string name = base_name(file);
  return name.substr(0, name.rfind('.'));
}

}  // namespace

void Origins::record(const std::string& path, std::string origin) {
  std::erase_if(origins_, [&](const auto& entry) { return is_within(entry.first, path); });
  origins_[path] = std::move(origin);
}

InputError Origins::error(const std::string& path, std::string_view cause) const {
  std::string nearest = path;
  while (!nearest.empty() && !origins_.contains(nearest)) {
    const size_t cut = nearest.find_last_of(".[");
    nearest.resize(cut == std::string::npos ? 0 : cut);
  }
  return InputError("{}: {}: {}", nearest.empty() ? file_ + ":1" : origins_.at(nearest), path,
                    cause);
}

LoadedJob parse_job(std::string_view text, const std::string& file,
                    const std::vector<std::string>& overrides) {
  text = without_byte_order_mark(text, file);
  if (trim(text).empty() && overrides.empty()) throw InputError("{}:1: the file is empty", file);
  const bool is_json = trim(text).starts_with('{') || file.ends_with(".json");
  LoadedJob loaded{.origins = Origins(file)};
  parse_text(is_json ? json_to_text(text, *Job::descriptor(), file) : std::string(text), loaded.job,
             loaded.origins, [&](int line) { return fmt::format("{}:{}", file, line); });
  for (const std::string& assignment : overrides) {
    apply_override(assignment, loaded.job, loaded.origins);
  }
  if (!loaded.job.has_name()) loaded.job.set_name(file_stem(file));
  validate(loaded.job, loaded.origins);
  return loaded;
}

std::string read_config(const std::string& file) {
  try {
    return local_file_system().read(file);
  } catch (const RuntimeError& error) {
    throw InputError("--config: {}", error.what());
  }
}

std::string to_text(const Job& job) {
  google::protobuf::TextFormat::Printer printer;
  printer.SetUseUtf8StringEscaping(true);
  std::string text;
  if (!printer.PrintToString(job, &text)) throw RuntimeError("cannot write the config as text");
  return text;
}

}  // namespace lockstep::config
