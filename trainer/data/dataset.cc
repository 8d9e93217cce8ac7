#include "trainer/data/dataset.h"

#include <algorithm>
#include <unordered_map>

#include "base/hash.h"
#include "base/log.h"
#include "base/text.h"
#include "trainer/data/examples.h"

namespace lockstep::data {
namespace {

/// Numbers the strings of a list, which must outlive it.
class Index {
 public:
  Index(const google::protobuf::RepeatedPtrField<std::string>& names, int32_t first_id) {
    for (const std::string& name : names) ids_.emplace(name, first_id++);
  }

  int32_t find(std::string_view name, int32_t otherwise) const {
    const auto found = ids_.find(name);
    return found == ids_.end() ? otherwise : found->second;
  }

 private:
  std::unordered_map<std::string_view, int32_t> ids_;
};

}  // namespace

Dataset::Dataset(const config::Data& settings, const Summary& summary, Split split)
    : path_(split == Split::kTrain ? settings.train() : settings.valid()),
      features_(settings.feature_size()) {
  const Index labels(summary.label(), 0);
  std::vector<Index> vocabularies;
  for (const auto& vocabulary : summary.vocabulary())
    vocabularies.emplace_back(vocabulary.token(), 1);

  std::string first_unknown;
  for (ExampleReader row(settings, path_); row.next();) {
    lines_.push_back(row.line());
    labels_.push_back(labels.find(row.label(), kUnknownLabel));
    if (labels_.back() == kUnknownLabel && first_unknown.empty()) {
      first_unknown = fmt::format("{}: the label {} is not one that the model is trained on",
                                  origin(size() - 1), quote(row.label()));
    }
    for (int i = 0; i < settings.feature_size(); ++i) {
      const int32_t buckets = settings.feature(i).text().buckets();
      Sequences& sequences = features_[i];
      for (const std::string& token : row.tokens(i)) {
        sequences.ids.push_back(buckets > 0 ? static_cast<int32_t>(hash(token) % buckets)
                                            : vocabularies.at(i).find(token, 0));
      }
      sequences.starts.push_back(std::ssize(sequences.ids));
    }
  }

  const int64_t unknown = std::ranges::count(labels_, kUnknownLabel);
  if (unknown == 0) return;
  if (split == Split::kTrain || unknown == size()) throw InputError("{}", first_unknown);
  log::warn("{}; {} such rows count as wrong, and are left out of the loss", first_unknown,
            unknown);
}

std::string Dataset::origin(int64_t example) const {
  return fmt::format("{}:{}", path_, lines_.at(example));
}

Batch Dataset::batch(std::span<const int64_t> examples, Device device) const {
  const Extent rows = Extent::varying(std::ssize(examples), device);
  Batch batch;
  for (const Sequences& sequences : features_) {
    std::vector<int32_t> starts = {0};
    std::vector<int32_t> ids;
    for (const int64_t example : examples) {
      ids.insert(ids.end(), sequences.ids.begin() + sequences.starts[example],
                 sequences.ids.begin() + sequences.starts[example + 1]);
      if (ids.size() > INT32_MAX)
        throw InputError("a batch has too many tokens; use a smaller one");
      starts.push_back(static_cast<int32_t>(ids.size()));
    }
    batch.features.push_back(
        Tensor::from(Spec::ragged(make_lod({starts}, device, rows), {}, device, DType::kI32), ids));
  }
  std::vector<int32_t> labels;
  for (const int64_t example : examples) labels.push_back(labels_[example]);
  batch.labels = Tensor::from({DType::kI32, device, rows}, labels);
  return batch;
}

}  // namespace lockstep::data
