#include "trainer/init/header.h"

#include <algorithm>
#include <set>

#include "base/text.h"
#include "trainer/data/numbers.h"
#include "trainer/init/columns.h"

namespace lockstep::init {
namespace {

bool is_any_number(const std::string& cell) {
  return data::as_number(cell, data::Notation::kPoint) ||
         data::as_number(cell, data::Notation::kComma);
}

/// Above 0 if the top cell of a column looks like its name, and below if like one of its values.
int header_evidence(const std::string& top, const std::vector<std::string>& below) {
  constexpr int kProof = 1000;
  if (trim(top).empty() || data::is_missing(top)) return 0;
  if (is_any_number(top)) return -1;
  const auto numbers = static_cast<size_t>(std::ranges::count_if(below, is_any_number));
  if (numbers > 0 && 20 * numbers >= 19 * below.size()) return kProof;
  if (std::ranges::count(below, top) > 0) return -3;
  if (is_usual_name(top)) return 2;
  const bool repeats = 2 * std::set(below.begin(), below.end()).size() <= below.size();
  if (repeats) return 1;
  return split_list(top, ' ').size() >= 4 ? -2 : 0;
}

/// As a data frame without names writes them.
bool counts_from_zero(const Record& record) {
  for (size_t i = 0; i < record.size(); ++i) {
    if (record[i] != std::to_string(i)) return false;
  }
  return record.size() > 2;
}

}  // namespace

bool starts_with_header(const std::vector<Record>& records) {
  const Record& top = records.at(0);
  if (counts_from_zero(top)) return true;
  int64_t evidence = 0;
  for (size_t column = 0; column < top.size(); ++column) {
    std::vector<std::string> below;
    for (const Record& record : records) {
      // Tables that were joined with `cat` repeat their header.
      if (record == top || column >= record.size() || data::is_missing(record[column])) continue;
      below.push_back(record[column]);
    }
    evidence += header_evidence(top[column], below);
  }
  return evidence >= 0;
}

}  // namespace lockstep::init
