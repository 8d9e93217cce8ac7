#pragma once

#include <array>
#include <chrono>
#include <optional>
#include <string_view>

#include "config/job.pb.h"

// Dates and times as people and programs write them, and the numbers that a model gets for one.
namespace lockstep::data {

/// As the clock showed it; a time zone is ignored.
struct Moment {
  /// Empty for a time of day alone.
  std::optional<std::chrono::year_month_day> date;
  std::chrono::seconds time{};

  bool operator==(const Moment&) const = default;
};

/// Empty if nothing settles what 01/02/2024 means.
using DateOrder = std::optional<config::Data::DateOrder>;

DateOrder date_order_of(const config::Data& settings);

/// Empty unless `text` is one moment, such as 2024-01-31T09:30, 31.01.2024 or Jan 31, 2024. A bare
/// number is one too, if it has the size of 20240131, of seconds or milliseconds since 1970, or of
/// a spreadsheet's count of days.
std::optional<Moment> as_moment(std::string_view text, DateOrder order);

/// Empty for a missing value. Throws an InputError for anything else that is not a moment, which is
/// an AmbiguousCell if `data.date_order` would settle it.
std::optional<Moment> parse_moment(std::string_view text, DateOrder order);

inline constexpr int kNumbersOfMoment = 13;

/// The years since 2000, the season as a point on a circle, the day of the month over 31, a flag
/// for each day of the week from Sunday, and the time of day as a point on a circle. Models are
/// trained on these, so they can never change.
std::array<double, kNumbersOfMoment> numbers_of(const Moment& moment);

}  // namespace lockstep::data
