#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace lockstep::data {

/// Normalises (NFKC), folds case and drops ignorable characters. Empty if `text` is not UTF-8.
/// Token ids are made of the result, so it can never change.
std::optional<std::string> fold_case(std::string_view text);

/// Puts accents and the like onto their letters (NFC), as all but some programs of Apple's do.
/// Long text, and what is not UTF-8, stays as it is.
std::string composed(std::string_view text);

/// The first place from `position` on, or else the end, where `text` can be cut into two parts that
/// fold as they do together.
size_t next_folding_boundary(std::string_view text, size_t position);

/// Of the tables behind these, such as "15.0.0".
std::string_view unicode_version();

}  // namespace lockstep::data
