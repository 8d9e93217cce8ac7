#include "trainer/data/formats/file_names.h"

#include <glob.h>

#include <algorithm>
#include <filesystem>

namespace lockstep::data {

std::vector<std::string> part_files(const std::string& path) {
  std::error_code error;
  if (path == "-" || std::filesystem::exists(path, error)) return {path};
  if (path.find_first_of("*?[{") == std::string::npos) {
    throw InputError("cannot open {}: {}", path, describe_errno(error ? error.value() : ENOENT));
  }
  glob_t matches{};
  const std::unique_ptr<glob_t, void (*)(glob_t*)> owner(&matches, globfree);
  ::glob(path.c_str(), GLOB_BRACE | GLOB_MARK | GLOB_NOSORT, nullptr, &matches);
  std::vector<std::string> files(matches.gl_pathv, matches.gl_pathv + matches.gl_pathc);
  std::erase_if(files, [](const std::string& file) { return file.ends_with('/'); });
  if (files.empty()) throw InputError("no file matches {}", path);
  // By bytes, so that the order of the rows does not depend on the locale.
  std::ranges::sort(files);
  files.erase(std::ranges::unique(files).begin(), files.end());
  return files;
}

}  // namespace lockstep::data
