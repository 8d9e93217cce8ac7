#pragma once

#include <map>
#include <string_view>
#include <vector>

#include "trainer/data/formats/line_reader.h"

namespace lockstep::data {

/// The fields of a line. Tabs separate them if it has any, so that a word may hold a space.
void split_conll_line(std::string_view line, std::vector<std::string_view>& fields);

/// Whether a numbered line stands for no word of its own: 3-4 spans two, and 8.1 is elided.
bool is_between_words(std::string_view number);

/// What the lines ahead would be as CONLL. All guesses about that format rest on this.
struct ConllSurvey {
  /// Takes no line, and on a pipe looks no further than the first pause.
  explicit ConllSurvey(LineReader& lines);

  /// Whether nothing else is likely: most lines end in a tag such as O or B-PER, or they are the
  /// ten numbered fields of CoNLL-U.
  bool is_evident() const;

  /// Lines but for blank ones and comments.
  int64_t words = 0;
  int64_t sentences = 0;
  /// How many fields the first word has, and whether all have as many.
  size_t width = 0;
  bool has_one_width = true;
  bool has_tabs = false;
  /// Whether the first field counts each sentence's words, so that the word is the second.
  bool is_numbered = false;
  /// How often each last field occurs, in lines of several.
  std::map<std::string, int64_t> tags;

 private:
  /// The first line of a table may be its header, and then has none.
  bool starts_with_entity_tag_ = false;
  bool has_blank_line_ = false;
};

/// CoNLL-U and CoNLL-X have so many fields, and the part of speech in this one.
inline constexpr size_t kTreebankWidth = 10;
inline constexpr size_t kTreebankTagField = 3;

}  // namespace lockstep::data
