#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "trainer/data/examples.h"
#include "trainer/data/summary.h"
#include "trainer/tensor/tensor.h"

namespace lockstep::data {

struct Batch {
  /// One for each feature, in the config's order.
  Tensors features;
  Tensor labels;

  /// The features, and then the labels.
  Tensors flatten() const {
    Tensors all = features;
    all.push_back(labels);
    return all;
  }
};

/// The rows of one file, as ids.
class Dataset {
 public:
  /// A label that the summary lacks. No prediction can match it, and it adds nothing to a loss.
  static constexpr int32_t kUnknownLabel = -1;

  enum class Split { kTrain, kValid };

  /// With no rows yet; `path` names them in messages. `settings` and `summary` must outlive it.
  Dataset(const config::Data& settings, const Summary& summary, std::string path);
  /// With all rows of one of the job's files.
  /// Throws an InputError for an unknown label in training rows, and warns about one elsewhere.
  Dataset(const config::Data& settings, const Summary& summary, Split split);

  /// Adds the reader's current row.
  void append(ExampleReader& row);
  void clear();

  int64_t size() const { return std::ssize(labels_); }
  /// The file and line of an example, such as "train.csv:12".
  std::string origin(int64_t example) const;

  /// `examples` may be empty.
  Batch batch(std::span<const int64_t> examples, Device device) const;

 private:
  struct Sequences {
    std::vector<int64_t> starts = {0};
    std::vector<int32_t> ids;
  };

  using Index = std::unordered_map<std::string_view, int32_t>;

  const config::Data* settings_;
  Index label_ids_;
  /// One for each feature.
  std::vector<Index> token_ids_;
  std::string path_;
  std::vector<Sequences> features_;
  std::vector<int32_t> labels_;
  std::vector<int64_t> lines_;
};

}  // namespace lockstep::data
