#include "trainer/data/lists.h"

#include <nlohmann/json.hpp>

#include "base/decimal.h"
#include "base/text.h"

namespace lockstep::data {
namespace {

/// Takes a quoted string off `rest`.
std::optional<std::string> take_string(std::string_view& rest) {
  std::string value;
  for (size_t i = 1; i < rest.size(); ++i) {
    if (rest[i] == rest[0]) {
      // JSON has escapes for all of Unicode.
      const auto json = nlohmann::json::parse(rest.substr(0, i + 1), nullptr, false);
      rest.remove_prefix(i + 1);
      return json.is_string() ? json.get<std::string>() : value;
    }
    value += rest[i];
    if (rest[i] != '\\' || i + 1 == rest.size()) continue;
    if (const size_t escape = std::string_view("ntr\\'\"/").find(rest[i + 1]);
        escape != std::string_view::npos) {
      value.back() = "\n\t\r\\'\"/"[escape];
      ++i;
    }
  }
  return {};
}

std::optional<std::string> take_bare_value(std::string_view& rest) {
  const std::string_view word = rest.substr(0, rest.find_first_of(", \n"));
  rest.remove_prefix(word.size());
  if (parse_decimal(word)) return std::string(word);
  std::string lower = ascii_lower(word);
  if (lower == "true" || lower == "false") return lower;
  if (lower == "none" || lower == "null" || lower == "nan") return "";
  return {};
}

}  // namespace

std::optional<Cell> as_list(std::string_view text) {
  if (!text.starts_with('[') || !text.ends_with(']')) return {};
  Cell values;
  for (std::string_view rest = trim(text.substr(1, text.size() - 2)); !rest.empty();) {
    std::optional<std::string> value =
        rest[0] == '\'' || rest[0] == '"' ? take_string(rest) : take_bare_value(rest);
    if (!value || rest.find_first_not_of(", \n") == 0) return {};
    values.push_back(*std::move(value));
    rest = trim(rest);
    if (rest.starts_with(',')) rest = trim(rest.substr(1));
  }
  return values;
}

}  // namespace lockstep::data
