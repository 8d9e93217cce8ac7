#pragma once

#include <memory>
#include <string>

#include "trainer/data/dataset.h"

namespace lockstep::data {

/// What each step of training is given. A global batch depends on its position alone, and has
/// *rows*, which pieces divide among them: shuffled examples, or the runs of a language model.
class Feed {
 public:
  /// The arguments must outlive the result.
  static std::unique_ptr<Feed> of(const config::Job& job, const Dataset& rows);
  virtual ~Feed() = default;

  virtual const Pace& pace() const = 0;
  /// Of the global batch at `position`: its rows, and its labels, over which the loss is a mean.
  virtual int64_t row_count(Position position) const = 0;
  virtual int64_t label_count(Position position) const = 0;

  /// Some of its rows, or none.
  virtual Batch batch(Position position, Range rows, Device device) const = 0;
  /// The example behind each label of that batch.
  virtual std::vector<int64_t> examples(Position position, Range rows) const = 0;
};

/// That of the job's feed over so many examples, or for a language model, tokens.
Pace pace_of(const config::Job& job, int64_t size);

}  // namespace lockstep::data
