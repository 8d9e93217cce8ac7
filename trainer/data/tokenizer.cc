#include "trainer/data/tokenizer.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/text.h"
#include "trainer/data/formats/byte_reader.h"
#include "trainer/data/formats/column_names.h"

namespace lockstep::data {
namespace {

constexpr size_t kPieceBytes = 1 << 16;

enum class Role { kSeparates, kJoins, kStandsAlone, kBeginsWord };

const utf8proc_uint8_t* as_utf8(std::string_view text) {
  return reinterpret_cast<const utf8proc_uint8_t*>(text.data());
}

/// `blocks` are in order.
bool is_within(std::span<const std::pair<int32_t, int32_t>> blocks, int32_t code_point) {
  return code_point >= blocks[0].first && std::ranges::any_of(blocks, [&](const auto& block) {
           return code_point >= block.first && code_point <= block.second;
         });
}

bool is_cjk(int32_t code_point) {
  constexpr std::array<std::pair<int32_t, int32_t>, 6> kBlocks = {{
      {0x3040, 0x30FF},    // Hiragana and Katakana
      {0x3400, 0x4DBF},    // Han, extension A
      {0x4E00, 0x9FFF},    // Han
      {0xAC00, 0xD7AF},    // Hangul syllables
      {0xF900, 0xFAFF},    // Han, compatibility
      {0x20000, 0x3FFFF},  // Han, later extensions
  }};
  return is_within(kBlocks, code_point);
}

bool is_unspaced(int32_t code_point) {
  constexpr std::array<std::pair<int32_t, int32_t>, 8> kBlocks = {{
      {0x0E00, 0x0EFF},  // Thai and Lao
      {0x1000, 0x109F},  // Myanmar
      {0x1780, 0x17FF},  // Khmer
      {0x1950, 0x19DF},  // Tai Le and New Tai Lue
      {0x1A20, 0x1B7F},  // Tai Tham and Balinese
      {0xA000, 0xA48F},  // Yi
      {0xA980, 0xA9FF},  // Javanese, and Myanmar's extension B
      {0xAA60, 0xAADF},  // Myanmar's extension A, and Tai Viet
  }};
  return is_within(kBlocks, code_point);
}

Role role_of(int32_t code_point, bool cuts_unspaced) {
  if (code_point >= 'a' && code_point <= 'z') return Role::kJoins;
  if (is_cjk(code_point)) return Role::kStandsAlone;
  // The categories come in this order: letters, marks, numbers, punctuation, symbols, spaces.
  const utf8proc_category_t category = utf8proc_category(code_point);
  if (category == UTF8PROC_CATEGORY_LO && cuts_unspaced && is_unspaced(code_point)) {
    return Role::kBeginsWord;
  }
  if (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NO) return Role::kJoins;
  const bool is_blank = category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_CF;
  return is_blank ? Role::kSeparates : Role::kStandsAlone;
}

/// Visits the tokens of normalised text, except for a last word that may go on, which is left in
/// `text`. Its first `known` bytes are such a word.
bool take_tokens(std::string& text, size_t known, const TokenVisitor& visit, bool cuts_unspaced) {
  const std::string_view all = text;
  size_t word = 0;
  for (size_t at = known; at < all.size();) {
    int32_t code_point = as_utf8(all)[at];
    const size_t length =
        code_point < 0x80
            ? 1
            : utf8proc_iterate(as_utf8(all) + at, std::ssize(all.substr(at)), &code_point);
    if (const Role role = role_of(code_point, cuts_unspaced); role != Role::kJoins) {
      if (at > word && !visit(all.substr(word, at - word))) return false;
      if (role == Role::kStandsAlone && !visit(all.substr(at, length))) return false;
      word = role == Role::kBeginsWord ? at : at + length;
    }
    at += length;
  }
  text.erase(0, word);
  return true;
}

bool split_normalised(std::string_view text, const TokenVisitor& visit, bool cuts_unspaced) {
  std::string normal;
  while (!text.empty()) {
    const std::string_view piece = text.substr(0, next_folding_boundary(text, kPieceBytes));
    text.remove_prefix(piece.size());
    std::optional<std::string> folded = fold_case(piece);
    if (!folded) throw InputError("cannot normalise {}, which is not UTF-8", quote(piece));
    const size_t known = normal.size();
    normal = known == 0 ? *std::move(folded) : std::move(normal) + *folded;
    if (!take_tokens(normal, known, visit, cuts_unspaced)) return false;
    if (!text.empty()) note_work_or_stop();
  }
  return normal.empty() || visit(normal);
}

}  // namespace

bool split_words(std::string_view text, const TokenVisitor& visit) {
  return split_normalised(text, visit, /*cuts_unspaced=*/true);
}

bool split_spaced_words(std::string_view text, const TokenVisitor& visit) {
  return split_normalised(text, visit, /*cuts_unspaced=*/false);
}

bool split_at_whitespace(std::string_view text, const TokenVisitor& visit) {
  constexpr std::string_view kSpace = " \t\n\r\v\f";
  size_t piece = 0;
  for (size_t begin = text.find_first_not_of(kSpace); begin != std::string_view::npos;) {
    if (begin - piece >= kPieceBytes) {
      note_work_or_stop();
      piece = begin;
    }
    const size_t end = text.find_first_of(kSpace, begin);
    if (!visit(text.substr(begin, end - begin))) return false;
    begin = text.find_first_not_of(kSpace, end);
  }
  return true;
}

bool split_characters(std::string_view text, const TokenVisitor& visit) {
  for (size_t count = 1; !text.empty(); ++count) {
    if (count % kPieceBytes == 0) note_work_or_stop();
    int32_t code_point = 0;
    const auto length = utf8proc_iterate(as_utf8(text), std::ssize(text), &code_point);
    if (length < 0) throw InputError("{} is not UTF-8", quote(text));
    if (!visit(text.substr(0, length))) return false;
    text.remove_prefix(length);
  }
  return true;
}

bool split_text(const config::Text& settings, std::string_view text, const TokenVisitor& visit) {
  if (settings.tokenizer() == config::Text::CHARACTERS) return split_characters(text, visit);
  if (settings.tokenizer() == config::Text::WHITESPACE) return split_at_whitespace(text, visit);
  return settings.cut_unspaced() ? split_words(text, visit) : split_spaced_words(text, visit);
}

void for_each_ngram(std::span<const std::string> tokens, int longest,
                    const std::function<void(std::string_view)>& visit) {
  constexpr size_t kPieceTokens = 1 << 14;
  std::string run;
  for (size_t first = 0; first + 1 < tokens.size() && longest > 1; ++first) {
    if ((first + 1) % kPieceTokens == 0) note_work_or_stop();
    run = tokens[first];
    for (size_t last = first + 1; last < std::min(tokens.size(), first + longest); ++last) {
      visit(run.append(" ").append(tokens[last]));
    }
  }
}

void for_each_char_ngram(std::string_view word, const config::Text::CharNgrams& lengths,
                         const std::function<void(std::string_view)>& visit) {
  constexpr int kMostStarts = 100;
  const std::string marked = fmt::format("<{}>", word);
  const auto after = [&](size_t at) {
    ++at;
    while (at < marked.size() && (marked[at] & 0xC0) == 0x80) ++at;
    return at;
  };
  std::string run;
  size_t begin = 0;
  for (int starts = 0; starts < kMostStarts && begin < marked.size();
       ++starts, begin = after(begin)) {
    size_t end = begin;
    for (int length = 1; length <= lengths.max() && end < marked.size(); ++length) {
      end = after(end);
      const bool is_mark_alone = length == 1 && (begin == 0 || end == marked.size());
      if (length < lengths.min() || is_mark_alone) continue;
      visit(run.assign(1, ' ').append(marked, begin, end - begin));
    }
  }
}

}  // namespace lockstep::data
