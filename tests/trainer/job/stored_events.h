#pragma once

#include <map>

#include "base/file_system.h"
#include "trainer/report/metric_writers.h"
#include "trainer/report/tensorboard_event.pb.h"

namespace lockstep::job {

/// All that the event files of a directory hold, in TensorBoard's order, with nothing forgotten.
struct StoredEvents {
  StoredEvents(FileSystem& files, const std::string& directory) {
    for (const std::string& name : files.list(directory)) {
      if (name.find("tfevents") == std::string::npos) continue;
      const std::string content = files.read(join_path(directory, name));
      for (const std::string_view payload : read_records(content)) {
        TensorBoardEvent event;
        event.ParseFromString(std::string(payload));
        if (event.has_session()) starts.push_back(event.step());
        for (const auto& scalar : event.summary().scalar()) {
          steps[scalar.tag()].push_back(event.step());
          values[scalar.tag()].push_back(scalar.value());
        }
      }
    }
  }

  std::vector<int64_t> starts;
  /// By tag.
  std::map<std::string, std::vector<int64_t>> steps;
  std::map<std::string, std::vector<float>> values;
};

}  // namespace lockstep::job
