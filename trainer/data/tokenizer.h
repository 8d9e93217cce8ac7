#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace lockstep::data {

/// Both tokenizers take valid UTF-8 and append its tokens to `tokens`.

/// Normalises (NFKC) and folds case. A token is a run of letters and digits, a punctuation mark or
/// other symbol, or a CJK character.
void split_words(std::string_view text, std::vector<std::string>& tokens);

/// Splits at ASCII white space, and changes nothing.
void split_at_whitespace(std::string_view text, std::vector<std::string>& tokens);

/// Appends every run of 2 to `longest` of the tokens, joined by spaces.
void add_ngrams(std::vector<std::string>& tokens, int longest);

}  // namespace lockstep::data
