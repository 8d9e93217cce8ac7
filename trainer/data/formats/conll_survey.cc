#include "trainer/data/formats/conll_survey.h"

#include "base/text.h"
#include "trainer/data/formats/row_parser.h"

namespace lockstep::data {
namespace {

/// Only the usual spelling is evidence, though `Tag` understands more.
bool is_within_entity(std::string_view tag) {
  return tag.size() > 2 && tag[1] == '-' && std::string_view("BIESLU").find(tag[0]) != kNowhere;
}

bool is_entity_tag(std::string_view tag) { return tag == "O" || is_within_entity(tag); }

}  // namespace

void split_conll_line(std::string_view line, std::vector<std::string_view>& fields) {
  fields.clear();
  const std::string_view delimiter = trim(line).find('\t') != kNowhere ? "\t" : " ";
  while (!line.empty()) {
    const std::string_view field = take_item(line, delimiter);
    if (!field.empty()) fields.push_back(field);
  }
}

bool is_between_words(std::string_view number) {
  const size_t mark = number.find_first_of("-.");
  return mark != kNowhere && parse_integer(number.substr(0, mark)) &&
         parse_integer(number.substr(mark + 1));
}

ConllSurvey::ConllSurvey(LineReader& lines) {
  constexpr size_t kMostLines = 2'000;
  std::vector<std::string_view> fields;
  bool is_in_sentence = false;
  int64_t miscounted = 0;
  int64_t number = 0;
  for (size_t ahead = 0; ahead < kMostLines && (words == 0 || !lines.has_paused(ahead)) &&
                         lines.peek(ahead) != nullptr;
       ++ahead) {
    const std::string& text = lines.peek(ahead)->text;
    split_conll_line(text, fields);
    if (fields.empty()) has_blank_line_ |= std::exchange(is_in_sentence, false);
    if (fields.empty() || text.starts_with("# ") || fields[0] == "-DOCSTART-") continue;
    if (words++ == 0) {
      width = fields.size();
      has_tabs = trim(text).find('\t') != kNowhere;
      starts_with_entity_tag_ = is_entity_tag(fields.back());
    }
    has_one_width &= fields.size() == width;
    if (fields.size() > 1) ++tags[std::string(fields.back())];
    if (is_between_words(fields[0])) continue;
    const int64_t before = std::exchange(number, parse_integer(fields[0]).value_or(-1));
    const bool counts = is_in_sentence ? number == before + 1 : number == 0 || number == 1;
    miscounted += counts ? 0 : 1;
    sentences += std::exchange(is_in_sentence, true) ? 0 : 1;
  }
  // A slip, such as a blank line that is missing, must not make words of all the numbers.
  is_numbered = 4 * miscounted < words && (words > sentences || width == kTreebankWidth) &&
                width > (starts_with_entity_tag_ ? 2 : 1);
}

bool ConllSurvey::is_evident() const {
  if (!has_blank_line_) return false;
  if (is_numbered && has_tabs && width == kTreebankWidth && sentences > 1) return true;
  int64_t outside = 0;
  int64_t within = 0;
  for (const auto& [tag, count] : tags) {
    outside += tag == "O" ? count : 0;
    within += is_within_entity(tag) ? count : 0;
  }
  return starts_with_entity_tag_ && within > 0 && 2 * (outside + within) > words;
}

}  // namespace lockstep::data
