#pragma once

#include <optional>
#include <string>
#include <vector>

#include "comm/world.h"
#include "trainer/data/dataset.h"
#include "trainer/model/network.h"

// How much memory a job needs on each rank, and whether it has that.

namespace lockstep::job {

/// A job's model on the CPU, with no tables, and weights that have no values.
struct ModelOutline {
  ModelOutline(const config::LoadedJob& config, const data::Summary& summary);

  data::Batch empty_batch;
  Network model;
  /// With those that have since been frozen.
  nn::State parameters;
  nn::State frozen;
};

struct MemoryNeed {
  std::string purpose;
  size_t bytes = 0;
  /// Whether it is on the host even if the job is on a GPU.
  bool is_on_host = false;
};

/// What one of `ranks` ranks holds at most, besides the program and the mapped data. State is
/// counted. A step's working memory is measured, by running forward and backward over the first few
/// batches on the CPU.
std::vector<MemoryNeed> estimate_memory(const config::Job& job, ModelOutline& outline,
                                        const data::Feed& feed, Device device, int ranks);

/// The memory that this rank can have on its device.
struct Capacity {
  Device device = Device::kCpu;
  uint64_t bytes = 0;
  /// What sets the limit.
  std::string cause;
  /// How many ranks of this host have such a part of one limit. 0 if the limit is the rank's own.
  int64_t sharers = 0;
};

/// Collective, since the ranks of a host share its memory.
Capacity find_capacity(comm::World& world, Device device);

/// Empty unless the weights and the optimizer's state alone are too much for a rank. Then it says
/// so, and how many ranks would do.
std::optional<std::string> find_lack_of_memory(const config::Job& job, const ModelOutline& outline,
                                               const Capacity& capacity, int ranks);

}  // namespace lockstep::job
