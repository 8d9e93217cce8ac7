#include "trainer/data/batch.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "base/error.h"
#include "trainer/data/schema.h"
#include "trainer/kernels/parallel.h"

namespace lockstep::data {
namespace {

/// These two take a feature off the front of each record.
Tensor take_numbers(std::vector<const int32_t*>& records, const Spec& spec) {
  const int64_t count = spec.width();
  std::vector<float> numbers;
  numbers.reserve(records.size() * count);
  for (const int32_t*& record : records) {
    for (int64_t i = 0; i < count; ++i) numbers.push_back(std::bit_cast<float>(*record++));
  }
  return Tensor::from(spec, numbers);
}

Tensor take_sequences(std::vector<const int32_t*>& records, const config::Ids& settings,
                      const Extent& examples, Device device) {
  const int sequences_each = std::max(settings.columns_size(), 1);
  const int64_t count = std::ssize(records);
  const int64_t cost = 32 * (sequences_each + 4);  // Mostly waiting for memory.
  std::vector<int64_t> first_ids(count + 1);
  cpu::for_each(count, cost, [&](int64_t example) {
    const int32_t* end = records[example];
    for (int i = 0; i < sequences_each; ++i) end += *end + 1;
    first_ids[example + 1] = end - records[example] - sequences_each;
  });
  std::partial_sum(first_ids.begin(), first_ids.end(), first_ids.begin());
  if (std::max(first_ids.back(), count * sequences_each + 1) > INT32_MAX) {
    throw InputError("a batch has too many tokens; use a smaller one");
  }

  std::vector<int32_t> first_sequences(count + 1);
  std::vector<int32_t> starts(count * sequences_each + 1);
  std::vector<int32_t> ids(first_ids.back());
  cpu::for_each(count, cost, [&](int64_t example) {
    const int32_t* word = records[example];
    int32_t* next = ids.data() + first_ids[example];
    for (int i = 0; i < sequences_each; ++i, word += *word + 1) {
      next = std::copy_n(word + 1, *word, next);
      starts[example * sequences_each + i + 1] = static_cast<int32_t>(next - ids.data());
    }
    first_sequences[example + 1] = static_cast<int32_t>((example + 1) * sequences_each);
    records[example] = word;
  });
  if (settings.weighted()) {
    for (int32_t& start : starts) start /= 2;
  }
  std::vector<std::vector<int32_t>> levels;
  if (sequences_each > 1) levels.push_back(std::move(first_sequences));
  levels.push_back(std::move(starts));
  return Tensor::from(Spec::ragged(make_levels(levels, device, examples),
                                   settings.weighted() ? Shape{2} : Shape{}, device, DType::kI32),
                      ids);
}

}  // namespace

TokenRun TokenRun::part(Range range) const {
  const int64_t end = std::min(range.end, std::ssize(tokens));
  const int64_t begin = std::min(range.begin, end);
  return {begin == 0 ? before : tokens[begin - 1], tokens.subspan(begin, end - begin)};
}

Batch batch_of_runs(std::span<const TokenRun> runs, Device device) {
  std::vector<int32_t> starts = {0};
  std::vector<int32_t> inputs;
  std::vector<int32_t> labels;
  for (const TokenRun& run : runs) {
    if (!run.tokens.empty()) {
      inputs.push_back(run.before);
      inputs.insert(inputs.end(), run.tokens.begin(), run.tokens.end() - 1);
      labels.insert(labels.end(), run.tokens.begin(), run.tokens.end());
    }
    if (labels.size() > INT32_MAX)
      throw InputError("a batch has too many tokens; use a smaller one");
    starts.push_back(static_cast<int32_t>(labels.size()));
  }
  std::vector<int32_t> unknown_words;
  for (int32_t row = 0; row < starts.back(); ++row) {
    if (labels[row] == kUnknownWord) unknown_words.push_back(row);
  }
  std::ranges::replace(inputs, kUnknownWord, 0);
  std::ranges::replace(labels, kUnknownWord, 0);
  const Spec spec = Spec::ragged(make_levels({starts}, device), {}, device, DType::kI32);
  return {{Tensor::from(spec, inputs)}, Tensor::from(spec, labels), std::move(unknown_words)};
}

Batch batch_of_records(const config::Job& job, std::vector<const int32_t*> records, Device device) {
  const Spec per_example{DType::kF32, device, Extent::varying(std::ssize(records), device)};
  Batch batch;
  if (config::task_of(job) == config::Task::kClasses) {
    std::vector<int32_t> labels;
    for (const int32_t*& record : records) labels.push_back(*record++);
    batch.labels = Tensor::from(per_example.with_rows_of({}, DType::kI32), labels);
  } else {
    batch.labels = take_numbers(records, per_example);
  }
  for (const config::Feature& feature : job.data().feature()) {
    batch.features.push_back(
        feature.has_numbers()
            ? take_numbers(records, per_example.with_rows_of({number_count(feature)}))
            : take_sequences(records, feature.ids(), per_example.rows, device));
  }
  return batch;
}

}  // namespace lockstep::data
