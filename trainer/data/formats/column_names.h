#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "config/job.pb.h"

namespace lockstep::data {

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
