#include "trainer/data/batch.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "base/error.h"
#include "config/tables.h"
#include "trainer/data/schema.h"
#include "trainer/kernels/parallel.h"

namespace lockstep::data {
namespace {

int32_t checked_size(size_t size) {
  if (size > INT32_MAX) throw InputError("a batch has too many tokens; use a smaller one");
  return static_cast<int32_t>(size);
}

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

void take_sequences(std::vector<const int32_t*>& records, const config::Feature& feature,
                    const Extent& examples, Device device, Batch& batch) {
  const config::Ids& settings = feature.ids();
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
  checked_size(std::max(first_ids.back(), count * sequences_each + 1));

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
  const bool is_wide = config::has_wide_ids(feature);
  if (settings.weighted() || is_wide) {
    for (int32_t& start : starts) start /= 2;
  }
  std::vector<std::vector<int32_t>> levels;
  if (sequences_each > 1) levels.push_back(std::move(first_sequences));
  levels.push_back(std::move(starts));
  batch.add_ids(
      Spec::ragged(make_levels(levels, device, examples), settings.weighted() ? Shape{2} : Shape{},
                   device, is_wide ? DType::kI64 : DType::kI32),
      std::move(ids));
}

/// Takes what depends on the task off the front of each record: the labels and the weight, or all
/// of a sentence.
class RecordFronts {
 public:
  RecordFronts(const config::Job& job, const Classes& classes, std::vector<const int32_t*>& records,
               Device device)
      : job_(job),
        classes_(classes),
        records_(records),
        device_(device),
        is_weighted_(config::is_weighted(job)) {}

  Batch take_single() {
    const config::Task task = config::task_of(job_);
    std::vector<int32_t> words;
    for (const int32_t*& record : records_) {
      const int32_t word = words.emplace_back(*record++);
      if (!is_weighted_) continue;
      const int32_t label = task == config::Task::kBinary ? std::min(word, 1) : word;
      weights_.push_back(take_weight(record) * weight_of(label));
    }
    if (task == config::Task::kClasses) return finish(per_example({}).as(DType::kI32), words);
    std::vector<float> numbers;
    for (const int32_t word : words) numbers.push_back(std::bit_cast<float>(word));
    return finish(per_example({}), numbers);
  }

  Batch take_sets() {
    std::vector<float> targets(records_.size() * classes_.count);
    for (int64_t first = 0; const int32_t*& record : records_) {
      const std::span labels(record + 1, *record);
      record += 1 + labels.size();
      if (is_weighted_) weights_.insert(weights_.end(), classes_.count, take_weight(record));
      for (const int32_t label : labels) {
        if (label < 0) {
          batch_.unknown_labels.push_back(label);
          continue;
        }
        targets[first + label] = 1;
        if (is_weighted_) weights_[first + label] *= weight_of(label);
      }
      batch_.rows_with_unknown_labels += !labels.empty() && labels[0] < 0 ? 1 : 0;
      first += classes_.count;
    }
    return finish(per_example({classes_.count}), targets);
  }

  Batch take_sentences() {
    std::vector<int32_t> labels;
    std::vector<int32_t> window_starts = {0};
    batch_.sentence_starts = {0};
    for (const int32_t*& record : records_) {
      SentenceHead::Stored head{};
      std::copy_n(record, head.size(), head.begin());
      record += head.size();
      const int32_t windows = std::bit_cast<SentenceHead>(head).windows;
      for (int32_t i = 0; i < windows; ++i, record += *record + 1) {
        labels.insert(labels.end(), record + 1, record + 1 + *record);
        window_starts.push_back(checked_size(labels.size()));
      }
      batch_.sentence_starts.push_back(window_starts.back());
      const float weight = take_weight(record);
      while (is_weighted_ && weights_.size() < labels.size()) {
        weights_.push_back(weight * weight_of(labels[weights_.size()]));
      }
    }
    const Spec tokens =
        Spec::ragged(make_levels({window_starts}, device_), {}, device_, DType::kI32);
    for (const config::Feature& feature : job_.data().feature()) {
      take_words(tokens, feature.text().has_char_ngrams());
    }
    return finish(tokens, labels);
  }

 private:
  Spec per_example(Shape row_shape) const {
    return {DType::kF32, device_, Extent::varying(std::ssize(records_), device_),
            std::move(row_shape)};
  }

  float take_weight(const int32_t*& record) const {
    return job_.data().has_weight() ? std::bit_cast<float>(*record++) : 1;
  }

  float weight_of(int32_t label) const {
    return label < 0 || classes_.weights.empty() ? 1 : classes_.weights[label];
  }

  /// All features share the level of `tokens`, so that their rows can be joined.
  void take_words(const Spec& tokens, bool are_sequences) {
    std::vector<int32_t> ids;
    std::vector<int32_t> starts = {0};
    for (auto start = batch_.sentence_starts.begin(); const int32_t*& record : records_) {
      for (int32_t token = *start++; token < *start; ++token) {
        const int32_t count = are_sequences ? *record++ : 1;
        ids.insert(ids.end(), record, record + count);
        record += count;
        starts.push_back(checked_size(ids.size()));
      }
    }
    OffsetLevels levels = tokens.levels;
    if (are_sequences) levels.push_back(make_levels({starts}, device_, tokens.rows)[0]);
    batch_.add_ids(Spec::ragged(levels, {}, device_, DType::kI32), std::move(ids));
  }

  template <class Label>
  Batch finish(const Spec& spec, const std::vector<Label>& labels) {
    batch_.labels = Tensor::from(spec, labels);
    if (is_weighted_) batch_.weights = Tensor::from(spec.as(DType::kF32), weights_);
    return std::move(batch_);
  }

  const config::Job& job_;
  const Classes& classes_;
  std::vector<const int32_t*>& records_;
  Device device_;
  bool is_weighted_;
  std::vector<float> weights_;
  Batch batch_;
};

}  // namespace

void Batch::add_ids(const Spec& spec, std::vector<int32_t> words) {
  const std::span<std::byte> bytes = features.emplace_back(Tensor::uninitialized(spec)).bytes();
  copy_bytes(spec.device, bytes.data(), words.data(), bytes.size());
  id_words.resize(features.size());
  id_words.back() = std::move(words);
}

Tensors Batch::with_targets(Tensors inputs) const {
  inputs.push_back(labels);
  if (weights.defined()) inputs.push_back(weights);
  return inputs;
}

Classes Classes::of(const checkpoint::DataSummary& summary) {
  return {summary.label_size(), {summary.label_weight().begin(), summary.label_weight().end()}};
}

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
    starts.push_back(checked_size(labels.size()));
  }
  std::vector<int32_t> unknown_words;
  for (int32_t row = 0; row < starts.back(); ++row) {
    if (labels[row] == kUnknownWord) unknown_words.push_back(row);
  }
  std::ranges::replace(inputs, kUnknownWord, 0);
  std::ranges::replace(labels, kUnknownWord, 0);
  const Spec spec = Spec::ragged(make_levels({starts}, device), {}, device, DType::kI32);
  Batch batch{.labels = Tensor::from(spec, labels), .unknown_words = std::move(unknown_words)};
  batch.add_ids(spec, std::move(inputs));
  return batch;
}

Batch batch_of_records(const config::Job& job, const Classes& classes,
                       std::vector<const int32_t*> records, Device device) {
  const config::Task task = config::task_of(job);
  RecordFronts fronts(job, classes, records, device);
  if (task == config::Task::kTagging) return fronts.take_sentences();
  Batch batch = task == config::Task::kMultiLabel ? fronts.take_sets() : fronts.take_single();
  const Spec per_example = batch.labels.spec().with_rows_of({});
  for (const config::Feature& feature : job.data().feature()) {
    if (feature.has_numbers()) {
      batch.features.push_back(
          take_numbers(records, per_example.with_rows_of({number_count(feature)})));
    } else {
      take_sequences(records, feature, per_example.rows, device, batch);
    }
  }
  return batch;
}

}  // namespace lockstep::data
