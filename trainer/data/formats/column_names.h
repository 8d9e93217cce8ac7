#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "config/job.pb.h"

// Unicode case folding, and the matching of column names that rests on it.

namespace lockstep::data {

/// Normalises (NFKC), folds case and drops ignorable characters. Empty if `text` is not UTF-8.
/// Token ids are made of the result, so it can never change.
std::optional<std::string> fold_case(std::string_view text);

/// Puts accents and the like onto their letters (NFC), as all but some programs of Apple's do.
/// Long text, and what is not UTF-8, stays as it is.
std::string composed(std::string_view text);

/// The first place from `position` on, or else the end, where `text` can be cut into two parts that
/// fold as they do together.
size_t next_folding_boundary(std::string_view text, size_t position);

/// Of the tables behind these, such as "15.0.0".
std::string_view unicode_version();

/// The form in which names are compared: case folded, with each run of white space as one space
/// and none at the ends.
std::string fold_name(std::string_view name);

/// Looks up columns by name. Case and spacing matter only between names that differ in nothing
/// else.
class ColumnNames {
 public:
  ColumnNames() = default;
  explicit ColumnNames(std::vector<std::string> names);

  /// The indices of the columns that `name` can mean.
  std::vector<size_t> find(const std::string& name) const;
  /// How many of `wanted` are here.
  size_t count_present(const std::vector<std::string>& wanted) const;

  const std::vector<std::string>& names() const { return names_; }

 private:
  std::vector<std::string> names_;
  std::vector<std::string> folded_;
};

/// The columns that a feature reads.
std::vector<std::string> columns_of(const config::Feature& feature);

}  // namespace lockstep::data
