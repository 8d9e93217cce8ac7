#pragma once

#include <memory>
#include <string>

namespace re2 {
class RE2;
}

namespace lockstep::data {

/// `data.label_pattern`, which cuts labels out of words. It takes linear time and a fixed stack,
/// whatever the pattern is.
class LabelPattern {
 public:
  /// An empty pattern takes the whole word. Throws an InputError for an unsound one.
  explicit LabelPattern(const std::string& pattern);

  /// Empty if the pattern finds none.
  std::string label_in(const std::string& word) const;

 private:
  std::shared_ptr<const re2::RE2> regex_;
};

}  // namespace lockstep::data
