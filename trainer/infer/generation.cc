#include "trainer/infer/generation.h"

#include <utf8proc.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "base/hash.h"
#include "base/log.h"
#include "config/transformer.h"
#include "trainer/data/stream_codec.h"
#include "trainer/infer/decoder.h"

namespace lockstep::job {
namespace {

/// The most tokens that the model has learned to see at once. 0 if it carries its state.
int64_t longest_context(const TrainedModel& model) {
  const config::Model& settings = model.manifest().config().model();
  const int64_t window = model.predictor().context;
  std::vector<int64_t> limits;
  for (const int layer : config::transformer_layers(settings)) {
    const config::Transformer& transformer = settings.layer(layer).transformer();
    limits.push_back(transformer.has_pretrained() ? transformer.positions() : window);
  }
  return limits.empty() ? window : std::ranges::min(limits);
}

/// Takes the whole characters off the front of `bytes`, with U+FFFD for what is none. A token may
/// end inside a character, whose start then stays, unless it `is_last`.
std::string take_characters(std::string& bytes, bool is_last) {
  std::string text;
  size_t at = 0;
  while (at < bytes.size()) {
    const auto byte = [&](size_t i) { return static_cast<uint8_t>(bytes[at + i]); };
    const auto announced = static_cast<size_t>(std::max(std::countl_one(byte(0)), 1));
    size_t size = 1;
    while (size < announced && at + size < bytes.size() && byte(size) >> 6 == 2) ++size;
    if (size < announced && at + size == bytes.size() && !is_last) break;
    utf8proc_int32_t character = 0;
    const bool is_valid = utf8proc_iterate(reinterpret_cast<const uint8_t*>(&bytes[at]),
                                           static_cast<utf8proc_ssize_t>(size), &character) > 0;
    text += is_valid ? bytes.substr(at, size) : "\uFFFD";
    at += size;
  }
  bytes.erase(0, at);
  return text;
}

}  // namespace

void check_generation(int64_t most_tokens, const Sampling& sampling, std::string_view prefix) {
  if (most_tokens < 0 || sampling.top_k < 0)
    throw InputError("{}{} cannot be negative", prefix, most_tokens < 0 ? "max_tokens" : "top_k");
  if (!std::isfinite(sampling.temperature) || sampling.temperature < 0)
    throw InputError("{}temperature must be a finite number, at least 0", prefix);
  if (std::isnan(sampling.top_p) || sampling.top_p <= 0 || sampling.top_p > 1)
    throw InputError("{}top_p must be above 0, and at most 1", prefix);
}

int32_t draw_token(std::span<const float> logits, const Sampling& sampling, int64_t index) {
  const auto likeliest = std::ranges::max_element(logits);
  if (sampling.temperature == 0) return static_cast<int32_t>(likeliest - logits.begin());

  std::vector<int32_t> tokens(logits.size());
  std::iota(tokens.begin(), tokens.end(), 0);
  const auto is_likelier = [&](int32_t a, int32_t b) {
    return std::pair(logits[a], b) > std::pair(logits[b], a);
  };
  if (sampling.top_k > 0 && sampling.top_k < std::ssize(tokens)) {
    std::ranges::partial_sort(tokens, tokens.begin() + sampling.top_k, is_likelier);
    tokens.resize(sampling.top_k);
  } else if (sampling.top_p < 1) {
    std::ranges::sort(tokens, is_likelier);
  }
  std::vector<double> totals;  // Of the weights up to each token.
  totals.reserve(tokens.size());
  for (double total = 0; const int32_t token : tokens)
    totals.push_back(total +=
                     std::exp((double{logits[token]} - *likeliest) / sampling.temperature));
  const double kept = *std::ranges::lower_bound(totals, sampling.top_p * totals.back());
  const uint64_t random = hash_combine(hash_combine(sampling.seed, 0), index);
  const double share = static_cast<double>((random >> 11) + 1) * 0x1p-53;
  return tokens[std::ranges::lower_bound(totals, share * kept) - totals.begin()];
}

int64_t generate(const TrainedModel& model, std::string_view prompt, int64_t most_tokens,
                 const Sampling& sampling, const std::function<void(std::string_view)>& write) {
  if (model.task() != config::Task::kNextToken)
    throw InputError("only a language model can generate, and this one predicts labels");
  const data::StreamCodec codec(model.manifest().config(), model.manifest().data());
  std::vector<int32_t> fresh = codec.encode(prompt);
  const int64_t context = longest_context(model);
  if (context > 0 && std::ssize(fresh) > context) {
    log::warn("the prompt has {} tokens, of which the model sees the last {}", fresh.size(),
              context);
  }
  Decoder decoder(model.program(), std::min(context, std::ssize(fresh) + most_tokens),
                  model.predictor().device);
  std::vector<int32_t> barred;
  for (int32_t id = 0; id < model.program().outputs[0].width(); ++id) {
    if (!codec.can_be_generated(id)) barred.push_back(id);
  }

  std::string bytes;
  int64_t count = 0;
  for (; count < most_tokens; ++count) {
    std::vector<float> logits = decoder.logits_after(fresh);
    if (!std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); }))
      throw InputError("the model's scores are not finite after {} tokens", count);
    for (const int32_t id : barred) logits[id] = -INFINITY;
    fresh = {draw_token(logits, sampling, count)};
    if (codec.is_end(fresh[0])) break;
    write(take_characters(bytes += codec.decode(fresh[0]), /*is_last=*/false));
  }
  write(take_characters(bytes, /*is_last=*/true));
  return count;
}

}  // namespace lockstep::job
