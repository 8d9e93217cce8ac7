#include "trainer/data/formats/label_pattern.h"

#include <re2/re2.h>

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace lockstep::data {

LabelPattern::LabelPattern(const std::string& pattern)
    : regex_(std::make_shared<RE2>(pattern, RE2::Quiet)) {
  if (regex_->ok()) return;
  throw InputError("data.label_pattern: {} is not a regular expression: {}", quote(pattern),
                   regex_->error().substr(0, regex_->error().find(':')));
}

std::string LabelPattern::label_in(const std::string& word) const {
  if (regex_->pattern().empty()) return word;
  re2::StringPiece groups[2];
  const int group = std::min(regex_->NumberOfCapturingGroups(), 1);
  if (!regex_->Match(word, 0, word.size(), RE2::UNANCHORED, groups, group + 1)) return {};
  return {groups[group].begin(), groups[group].end()};
}

}  // namespace lockstep::data
