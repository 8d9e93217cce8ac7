#include "trainer/init/token_census.h"

#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "base/hash.h"
#include "trainer/data/schema.h"
#include "trainer/data/tokenizer.h"

namespace lockstep::init {
namespace {

/// A corpus may be a single line. Its start, in whole characters, stands for the rest.
std::string_view start_of(std::string_view text) {
  size_t size = std::min<size_t>(text.size(), 1 << 16);
  while (size < text.size() && (text[size] & 0xC0) == 0x80) ++size;
  return text.substr(0, size);
}

}  // namespace

TokenCensus count_tokens(const Sample& sample, std::span<const size_t> columns) {
  constexpr size_t kMostRemembered = 1 << 20;
  TokenCensus census;
  std::unordered_set<uint64_t> ngrams;
  std::vector<std::string> tokens;
  for (const size_t column : columns) {
    for (const data::Cell& cell : sample.columns[column].cells) {
      for (const std::string& value : cell) {
        if (value.empty()) continue;
        const std::string_view start = start_of(value);
        census.is_prepared |= start.find(data::kUnknownToken) != std::string_view::npos;
        tokens.clear();
        data::split_words(start, [&](std::string_view token) {
          tokens.emplace_back(token);
          return true;
        });
        const int64_t count = std::ssize(tokens) * std::ssize(value) / std::ssize(start);
        census.tokens += count;
        census.longest = std::max(census.longest, count);
        if (ngrams.size() >= kMostRemembered) continue;
        const auto remember = [&](std::string_view token) { ngrams.insert(hash(token)); };
        std::ranges::for_each(tokens, remember);
        data::for_each_ngram(tokens, 2, remember);
      }
    }
  }
  census.tokens = std::llround(static_cast<double>(census.tokens) * sample.scale);
  census.ngrams = extrapolate_distinct(std::ssize(ngrams), sample.scale);
  return census;
}

int64_t extrapolate_distinct(int64_t seen, double scale) {
  // By Heaps' law, a vocabulary grows with a power of the text's length that is below one.
  return std::llround(static_cast<double>(seen) * std::pow(scale, 0.7));
}

}  // namespace lockstep::init
