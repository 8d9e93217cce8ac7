#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "trainer/data/schema.h"
#include "trainer/data/split.h"

namespace lockstep::data {

/// Consecutive examples of one of a job's files.
struct Block {
  std::span<const Example> examples;
  /// The names of that file's parts.
  std::vector<std::string> parts;

  InputError error(const Example& example, std::string_view cause) const {
    return error_at(parts[example.row.part], example.row.line, cause);
  }
};

struct ScanOptions {
  int threads = 1;
  /// Called after each block.
  std::function<void()> on_progress = [] {};
  /// For each row, whether `data.valid_fraction` holds it out. A scan fills it if it is empty, and
  /// else goes by it, which saves looking for copies again. May be null.
  std::vector<bool>* picks = nullptr;
};

/// Does the heavy work on a block, and returns what is left to do with the result.
using BlockWork = std::function<std::function<void()>(const Block&)>;

struct ScanResult {
  std::vector<std::string> warnings;
  /// See Holdout.
  std::vector<uint64_t> dominant_keys;
};

/// Reads the rows of `data.valid` and then the training rows, marking which are for validation.
///
/// `work` runs on a block for each thread at once. What it returns runs on the calling thread, in
/// the order of the rows, while the block still exists.
ScanResult scan(const config::Job& job, const Copies& copies, const ScanOptions& options,
                const BlockWork& work);

}  // namespace lockstep::data
