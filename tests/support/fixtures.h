#pragma once

#include <string>
#include <vector>

#include "base/file_system.h"
#include "base/process.h"

namespace lockstep {

/// A file or a program that the build has put beside the tests.
inline std::string fixture(std::string_view name) {
  return join_path(parent_path(parent_path(executable_path())), join_path("fixtures", name));
}

/// The folders of the jobs in tests/stored_formats, of all versions. Each reads ../rows.csv.
inline std::vector<std::string> stored_jobs() {
  FileSystem& files = local_file_system();
  std::vector<std::string> jobs;
  for (int version = 1; files.exists(fixture("stored_formats/" + std::to_string(version)));
       ++version) {
    const std::string folder = fixture("stored_formats/" + std::to_string(version));
    for (const std::string& name : files.list(folder)) {
      if (name != "rows.csv" && name != "runs") jobs.push_back(join_path(folder, name));
    }
  }
  return jobs;
}

}  // namespace lockstep
