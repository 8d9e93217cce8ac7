#include "trainer/data/dataset.h"

#include <algorithm>

#include "base/hash.h"
#include "base/log.h"
#include "base/text.h"

namespace lockstep::data {
namespace {

int32_t find_or(const auto& index, std::string_view name, int32_t otherwise) {
  const auto found = index.find(name);
  return found == index.end() ? otherwise : found->second;
}

}  // namespace

Dataset::Dataset(const config::Data& settings, const Summary& summary, std::string path)
    : settings_(&settings), path_(std::move(path)), features_(settings.feature_size()) {
  for (int32_t id = 0; const std::string& label : summary.label()) label_ids_[label] = id++;
  for (const auto& vocabulary : summary.vocabulary()) {
    Index& ids = token_ids_.emplace_back();
    for (int32_t id = 1; const std::string& token : vocabulary.token()) ids[token] = id++;
  }
}

Dataset::Dataset(const config::Data& settings, const Summary& summary, Split split)
    : Dataset(settings, summary, split == Split::kTrain ? settings.train() : settings.valid()) {
  std::string first_unknown;
  for (ExampleReader row(settings, path_, Labels::kRequired); row.next();) {
    append(row);
    if (labels_.back() == kUnknownLabel && first_unknown.empty()) {
      first_unknown = fmt::format("{}: the label {} is not one that the model is trained on",
                                  origin(size() - 1), quote(row.label()));
    }
  }

  const int64_t unknown = std::ranges::count(labels_, kUnknownLabel);
  if (unknown == 0) return;
  if (split == Split::kTrain || unknown == size()) throw InputError("{}", first_unknown);
  log::warn("{}; {} such rows count as wrong, and are left out of the loss", first_unknown,
            unknown);
}

void Dataset::append(ExampleReader& row) {
  lines_.push_back(row.line());
  labels_.push_back(find_or(label_ids_, row.label(), kUnknownLabel));
  for (int i = 0; i < settings_->feature_size(); ++i) {
    const int32_t buckets = settings_->feature(i).text().buckets();
    Sequences& sequences = features_[i];
    for (const std::string& token : row.tokens(i)) {
      sequences.ids.push_back(buckets > 0 ? static_cast<int32_t>(hash(token) % buckets)
                                          : find_or(token_ids_.at(i), token, 0));
    }
    sequences.starts.push_back(std::ssize(sequences.ids));
  }
}

void Dataset::clear() {
  features_.assign(features_.size(), {});
  labels_.clear();
  lines_.clear();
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
