#include "trainer/data/formats/column_names.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <memory>
#include <span>
#include <vector>

#include "base/text.h"

namespace lockstep::data {
namespace {

constexpr auto kFold = static_cast<utf8proc_option_t>(
    UTF8PROC_STABLE | UTF8PROC_COMPOSE | UTF8PROC_COMPAT | UTF8PROC_CASEFOLD | UTF8PROC_IGNORE);

/// Takes a character off `text`, and appends its decomposition. Returns false if it is not UTF-8.
bool decompose_first(std::string_view& text, std::vector<int32_t>& code_points) {
  int32_t character = 0;
  const utf8proc_ssize_t length = utf8proc_iterate(
      reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &character);
  if (length < 0) return false;
  text.remove_prefix(length);
  std::array<int32_t, 32> parts;  // Unicode promises at most 18.
  int boundary_class = 0;
  const utf8proc_ssize_t count =
      utf8proc_decompose_char(character, parts.data(), std::ssize(parts), kFold, &boundary_class);
  if (count < 0 || count > std::ssize(parts)) return false;
  code_points.insert(code_points.end(), parts.begin(), parts.begin() + count);
  return true;
}

int combining_class(int32_t code_point) {
  return utf8proc_get_property(code_point)->combining_class;
}

/// Unicode's canonical ordering: a stable sort of each run of marks by class. utf8proc_map does it
/// by swapping neighbours, which takes minutes for one cell of a few hundred kilobytes.
void order_marks(std::span<int32_t> code_points) {
  for (auto first = code_points.begin(); first != code_points.end();) {
    const auto last = std::ranges::find(first, code_points.end(), 0, combining_class);
    if (!std::ranges::is_sorted(first, last, {}, combining_class)) {
      std::ranges::stable_sort(first, last, {}, combining_class);
    }
    first = last == code_points.end() ? last : last + 1;
  }
}

/// Only marks, and the vowels and final consonants of Hangul, move or join what precedes them.
bool leans_back(int32_t code_point) {
  const utf8proc_category_t category = utf8proc_category(code_point);
  return (category >= UTF8PROC_CATEGORY_MN && category <= UTF8PROC_CATEGORY_ME) ||
         (code_point >= 0x1160 && code_point <= 0x11FF);
}

}  // namespace

std::optional<std::string> fold_case(std::string_view text) {
  if (std::ranges::all_of(text, [](unsigned char c) { return c < 0x80; })) return ascii_lower(text);
  std::vector<int32_t> code_points;
  code_points.reserve(text.size() + 1);
  while (!text.empty()) {
    if (!decompose_first(text, code_points)) return std::nullopt;
  }
  order_marks(code_points);
  // It composes and encodes in place, and needs room for a final NUL.
  code_points.push_back(0);
  const utf8proc_ssize_t size =
      utf8proc_reencode(code_points.data(), std::ssize(code_points) - 1, kFold);
  if (size < 0) return std::nullopt;
  return std::string(reinterpret_cast<const char*>(code_points.data()), size);
}

std::string composed(std::string_view text) {
  constexpr size_t kLongest = 1024;
  utf8proc_uint8_t* result = nullptr;
  const utf8proc_ssize_t size =
      text.size() > kLongest
          ? -1
          : utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text),
                         &result,
                         static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE));
  const std::unique_ptr<utf8proc_uint8_t, void (*)(void*)> owner(result, std::free);
  return std::string(size < 0 ? text : std::string_view(reinterpret_cast<char*>(result), size));
}

size_t next_folding_boundary(std::string_view text, size_t position) {
  std::vector<int32_t> parts;
  for (; position < text.size(); ++position) {
    std::string_view rest = text.substr(position);
    parts.clear();
    if (decompose_first(rest, parts) && !parts.empty() && !leans_back(parts[0])) return position;
  }
  return text.size();
}

std::string_view unicode_version() { return utf8proc_unicode_version(); }

std::string fold_name(std::string_view name) {
  // A longer one is a cell of text that is being tried as a name.
  constexpr size_t kLongestName = 1024;
  if (name.size() > kLongestName) return std::string(name);
  std::string folded = fold_case(name).value_or(std::string(name));
  std::ranges::replace_if(folded, [](char c) { return c == '\t' || c == '\n' || c == '\r'; }, ' ');
  if (folded.find(' ') == std::string::npos) return folded;
  return join(split_list(folded, ' '), " ");
}

ColumnNames::ColumnNames(std::vector<std::string> names) : names_(std::move(names)) {
  for (const std::string& name : names_) folded_.push_back(fold_name(name));
}

std::vector<size_t> ColumnNames::find(const std::string& name) const {
  const auto indices_of = [](const std::vector<std::string>& list, const std::string& item) {
    std::vector<size_t> indices;
    for (size_t i = 0; i < list.size(); ++i) {
      if (list[i] == item) indices.push_back(i);
    }
    return indices;
  };
  const std::vector<size_t> exact = indices_of(names_, name);
  return exact.empty() ? indices_of(folded_, fold_name(name)) : exact;
}

size_t ColumnNames::count_present(const std::vector<std::string>& wanted) const {
  return std::ranges::count_if(wanted, [&](const auto& name) { return !find(name).empty(); });
}

std::vector<std::string> columns_of(const config::Feature& feature) {
  for (const auto* named :
       {&feature.text().columns(), &feature.ids().columns(), &feature.numbers().columns()}) {
    if (!named->empty()) return {named->begin(), named->end()};
  }
  return {feature.name()};
}

}  // namespace lockstep::data
