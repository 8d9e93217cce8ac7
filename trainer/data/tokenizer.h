#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "config/job.pb.h"

namespace lockstep::data {

/// Gets a token, which is valid during the call, and returns whether it wants the next.
using TokenVisitor = std::function<bool(std::string_view)>;

// The tokenizers take valid UTF-8, and return false if `visit` did. They work through a long text
// piece by piece, and give way to a stop signal.

/// Normalises (NFKC) and folds case. A token is a run of letters and digits, a punctuation mark or
/// other symbol, a CJK character, or a letter with its marks in another script without spaces.
bool split_words(std::string_view text, const TokenVisitor& visit);

/// The same, but the letters of those other scripts make runs like any.
bool split_spaced_words(std::string_view text, const TokenVisitor& visit);

/// Splits at ASCII white space, and changes nothing.
bool split_at_whitespace(std::string_view text, const TokenVisitor& visit);

/// A token for each code point. Throws an InputError for what is not UTF-8.
bool split_characters(std::string_view text, const TokenVisitor& visit);

/// The one of these that `settings` choose.
bool split_text(const config::Text& settings, std::string_view text, const TokenVisitor& visit);

/// Visits every run of 2 to `longest` of the tokens, joined by spaces.
void for_each_ngram(std::span<const std::string> tokens, int longest,
                    const std::function<void(std::string_view)>& visit);

/// Visits the runs of characters of "<word>" that `lengths` asks for. Each starts with a space, as
/// no word does. Of a very long word, only the start has any.
void for_each_char_ngram(std::string_view word, const config::Text::CharNgrams& lengths,
                         const std::function<void(std::string_view)>& visit);

}  // namespace lockstep::data
