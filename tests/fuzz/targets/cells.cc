#include <algorithm>
#include <cmath>

#include "tests/fuzz/targets/target.h"
#include "trainer/data/dates.h"
#include "trainer/data/labels.h"
#include "trainer/data/numbers.h"
#include "trainer/data/totals.h"

namespace lockstep::fuzz {
namespace {

void read_cell(std::string_view cell) {
  using enum data::Notation;
  for (const data::Notation notation : {kUnsettled, kPoint, kComma}) {
    ensure(std::isfinite(data::as_number(cell, notation).value_or(0)), "a number is finite");
    data::split_numbers(cell, notation);
  }
  if (const auto number = data::as_number(cell, kUnsettled)) {
    ensure(number == data::as_number(cell, kPoint), "settling on the point changes no number");
  }
  for (const auto order : {config::Data::DAY_FIRST, config::Data::MONTH_FIRST}) {
    const data::Moment moment = data::as_moment(cell, order).value_or(data::Moment());
    ensure(std::ranges::all_of(data::numbers_of(moment), [](double x) { return std::isfinite(x); }),
           "the numbers of a date are finite");
  }
  ensure(data::as_list(cell).value_or(data::Cell()).size() <= cell.size(),
         "a list invents nothing");
  data::label_key(cell);
  data::names_totals(cell);
  if (!data::as_list(cell) && !data::as_moment(cell, {})) data::parse_number(cell, kUnsettled);
}

}  // namespace

Target cells_target() {
  const auto seeds = []() -> std::vector<std::string> {
    return {"($1,234.50)", "12.5 %",        "#DIV/0!",         "2024-03-15T14:30:00+02:00",
            "15-Mar-24",   "1710513000123", "3/15/24 2:30 PM", R"(['a\'b', "\u00e9", 3, None])"};
  };
  return {"cells", seeds, read_cell};
}

}  // namespace lockstep::fuzz
