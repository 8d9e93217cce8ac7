#include "trainer/train/warm_start.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>
#include <unordered_set>

#include "base/bytes.h"
#include "base/log.h"
#include "base/text.h"
#include "checkpoint/export.h"
#include "checkpoint/persistability.h"
#include "config/tables.h"
#include "config/task.h"
#include "config/validate.h"
#include "trainer/data/labels.h"
#include "trainer/data/row_sample.h"
#include "trainer/data/source_model.h"
#include "trainer/model/objective.h"
#include "trainer/train/seen_rows.h"

namespace lockstep::job {
namespace {

using config::Task;

constexpr const char* kInitFrom = "model.init_from";

/// Or -1.
int feature_named(const config::Job& job, const std::string& name) {
  const auto& features = job.data().feature();
  const auto found = std::ranges::find(features, name, &config::Feature::name);
  return found == features.end() ? -1 : static_cast<int>(found - features.begin());
}

int layer_named(const config::Job& job, const std::string& name) {
  const std::vector<std::string> names = config::layer_names(job.model());
  const auto found = std::ranges::find(names, name);
  return found == names.end() ? -1 : static_cast<int>(found - names.begin());
}

std::string output_layer_name(const config::Job& job) {
  return config::layer_names(job.model())[data::output_layer(job.model())];
}

std::vector<std::string> folded_columns(const config::Feature& feature) {
  std::vector<std::string> columns = data::columns_of(feature);
  for (std::string& column : columns) column = data::fold_name(column);
  return columns;
}

/// All that decides what a feature's ids or numbers stand for, but a vocabulary.
std::string describe_encoding(const config::Job& job, int index) {
  const config::Feature& feature = job.data().feature(index);
  if (feature.has_numbers()) {
    return fmt::format("{} from {}, with the transform {}",
                       counted(data::number_count(feature), "number"),
                       join(folded_columns(feature)),
                       config::Numbers::Transform_Name(feature.numbers().transform()));
  }
  if (feature.has_ids()) {
    return fmt::format("{}ids of {}, {}", config::has_unsalted_ids(job, index) ? "shared " : "",
                       join(folded_columns(feature)),
                       feature.ids().vocabulary()
                           ? "with a vocabulary"
                           : fmt::format("in {} buckets", feature.ids().buckets()));
  }
  if (feature.text().has_tokenizer_file()) return "text with a tokenizer_file";
  if (feature.text().has_buckets())
    return fmt::format("text in {} buckets", feature.text().buckets());
  return "text with a vocabulary";
}

/// The first `kept` of so many rows stay where they are.
std::vector<int32_t> leading_rows(int64_t kept, int64_t rows) {
  std::vector<int32_t> matches(rows, -1);
  std::iota(matches.begin(), matches.begin() + std::min(kept, rows), 0);
  return matches;
}

/// Training has made the old labels' weights many times as large as first ones, and new labels that
/// started small would spend much of the run catching up. So they get the same size, in their own
/// random directions, and the old labels' mean bias.
void size_new_labels(std::span<const int32_t> matches, bool is_bias, std::vector<float>& values) {
  const size_t width = values.size() / matches.size();
  const auto is_new = [&](size_t i) { return matches[i / width] < 0; };
  struct {
    double count = 0;
    double sum = 0;
    double squares = 0;
  } old, fresh;
  for (size_t i = 0; i < values.size(); ++i) {
    auto& moments = is_new(i) ? fresh : old;
    ++moments.count;
    moments.sum += values[i];
    moments.squares += double{values[i]} * values[i];
  }
  const double factor =
      fresh.squares > 0 ? std::sqrt(old.squares / old.count / (fresh.squares / fresh.count)) : 1;
  for (size_t i = 0; i < values.size(); ++i) {
    if (is_new(i))
      values[i] = static_cast<float>(is_bias ? old.sum / old.count : factor * values[i]);
  }
}

/// A regression learns scaled labels, so its output layer follows the change of scale.
void rescale_output(const data::Summary& before, const data::Summary& now, bool is_bias,
                    std::vector<float>& values) {
  if (!before.has_label_scale() && !now.has_label_scale()) return;
  const auto convert = [&](double output) {
    return data::output_for_label(now, data::label_for_output(before, output));
  };
  const double factor = std::sqrt(data::loss_factor(before) / data::loss_factor(now));
  for (float& value : values) value = static_cast<float>(is_bias ? convert(value) : factor * value);
}

}  // namespace

WarmStart::WarmStart(const config::LoadedJob& config) : config_(config) {
  try {
    data::SourceModel source = data::SourceModel::open(config.job.model().init_from());
    path_ = source.stored.path();
    manifest_ = std::move(source.manifest);
    checksum_ = source.stored.manifest().checksum();
    weights_ = checkpoint::weights_of_export(source.stored);
  } catch (const Error& error) {
    throw config.origins.error(kInitFrom, error.what());
  }
}

void WarmStart::refuse(const std::string& path, std::string_view cause) const {
  throw config_.origins.error(path, fmt::format("cannot start from {}: {}", path_, cause));
}

void WarmStart::check_feature(int index, int source_index, const data::Summary& summary) const {
  const std::string path = fmt::format("data.feature[{}]", index);
  const std::string now = describe_encoding(config_.job, index);
  const std::string before = describe_encoding(source(), source_index);
  if (now != before)
    refuse(path, fmt::format("this feature is {}, and there it is {}", now, before));
  const data::Vocabulary& own = summary.vocabulary(index);
  const data::Vocabulary& stored = manifest_.data().vocabulary(source_index);
  if (own.tokenizer_json() != stored.tokenizer_json() ||
      (own.id_count() > 0) != (stored.id_count() > 0)) {
    refuse(path, "its ids come from another tokenizer there");
  }
}

void WarmStart::check_wiring() const {
  const config::Job& job = config_.job;
  for (int i = 0; const std::string& name : config::layer_names(job.model())) {
    const int index = i++;
    const int twin = layer_named(source(), name);
    if (twin < 0) continue;
    const std::vector<std::string> now = config::layer_inputs(job, index);
    const std::vector<std::string> before = config::layer_inputs(source(), twin);
    // A layer may be put between two others, but ids and joined columns are told apart by place.
    const auto is_feature = [&](const std::string& input) {
      return feature_named(job, input) >= 0;
    };
    const bool goes_by_place =
        now.size() > 1 || (is_feature(now[0]) && !data::has_no_weights(job.model().layer(index)));
    if (now == before || !goes_by_place) continue;
    refuse(fmt::format("model.layer[{}]", index),
           fmt::format("{} reads {}, and there it reads {}. Give them the same names and order, or "
                       "another name to a layer that is to start afresh",
                       quote(name), join(now), join(before)));
  }
}

void WarmStart::check_validation_rows(const std::vector<uint64_t>& trained,
                                      const data::Summary& summary) const {
  const config::Job& job = config_.job;
  if (!data::may_group_copies(job) || !config::has_validation_rows(job)) return;
  // A model that was handed on has no rows to go by. If its file has only grown, the same split
  // still holds out the same rows, and another surely does not.
  const bool is_split_anew = resolved(job.data().train()) == resolved(source().data().train()) &&
                             !holds_out_alike(source(), job);
  if (!trained.empty() || is_split_anew) {
    if (const auto fault = fault_of_validation_rows(manifest_, trained, job, summary)) {
      refuse(kInitFrom, *fault + "; data.group_copies=false accepts that score");
    }
  }
  if (manifest_.trained_rows().empty() && (trained.empty() || source().model().has_init_from())) {
    log::warn(
        "{} does not record the rows that it was trained on; if any are among the validation rows, "
        "the score will flatter",
        path_);
  }
}

void WarmStart::join_id_spaces(data::Summary& summary) const {
  const config::Job& job = config_.job;
  const std::vector<int> spaces = config::id_spaces(job);
  const std::vector<int> stored_spaces = config::id_spaces(source());
  const auto twin_of = [&](int i) { return feature_named(source(), job.data().feature(i).name()); };
  std::map<int, int> first_with_twin;
  for (int i = 0; i < job.data().feature_size(); ++i) {
    if (twin_of(i) < 0) continue;
    const int first = first_with_twin.try_emplace(spaces[i], i).first->second;
    if (stored_spaces[twin_of(first)] == stored_spaces[twin_of(i)]) continue;
    refuse(fmt::format("data.feature[{}]", i),
           fmt::format("this feature shares a table with {}, and there it has ids of its own",
                       quote(job.data().feature(first).name())));
  }
  for (int i = 0; i < job.data().feature_size(); ++i) {
    if (twin_of(i) < 0 && first_with_twin.contains(spaces[i]))
      *summary.mutable_vocabulary(i) = summary.vocabulary(first_with_twin.at(spaces[i]));
  }
}

data::Summary WarmStart::extend(data::Summary summary) const {
  const config::Job& job = config_.job;
  const data::Summary& stored = manifest_.data();
  check_wiring();
  for (int i = 0; i < job.data().feature_size(); ++i) {
    const int twin = feature_named(source(), job.data().feature(i).name());
    if (twin < 0) continue;
    check_feature(i, twin, summary);
    if (job.data().feature(i).has_numbers() && twin < stored.statistics_size()) {
      *summary.mutable_statistics(i) = stored.statistics(twin);
    }
    if (summary.vocabulary(i).id_count() > 0) continue;
    data::Vocabulary joined = stored.vocabulary(twin);
    const auto& old_tokens = stored.vocabulary(twin).token();
    const std::unordered_set<std::string_view> known(old_tokens.begin(), old_tokens.end());
    for (const std::string& token : summary.vocabulary(i).token()) {
      if (!known.contains(token)) joined.add_token(token);
    }
    *summary.mutable_vocabulary(i) = std::move(joined);
  }
  join_id_spaces(summary);

  const std::vector<uint64_t> trained = trained_rows_of(manifest_, summary);
  check_validation_rows(trained, summary);
  const std::vector<uint64_t> all =
      data::merge_samples(trained, data::span_of(summary.train_sample()));
  summary.mutable_train_sample()->Assign(all.begin(), all.end());
  return summary;
}

WarmStart::RowMatch WarmStart::match_outputs(const data::Summary& summary, int64_t height) const {
  const Task task = config::task_of(config_.job);
  const Task before = config::task_of(source());
  const int64_t width = output_width(task, summary);
  if (task == Task::kNextToken || before == Task::kNextToken) {
    const bool has_same_tokens =
        task == before && feature_named(source(), config_.job.data().feature(0).name()) == 0;
    return {leading_rows(has_same_tokens ? height : 0, width)};
  }
  if (task == Task::kRegression || before == Task::kRegression) {
    const bool has_same_label = task == before && data::fold_name(source().data().label()) ==
                                                      data::fold_name(config_.job.data().label());
    return {leading_rows(has_same_label ? 1 : 0, width)};
  }
  const std::vector<int32_t> matches =
      data::match_labels(summary.label(), manifest_.data().label(), config_.job.data());
  if (task != Task::kBinary && before != Task::kBinary) return {matches};
  const bool has_same_pair = task == before && std::ranges::count(matches, -1) == 0;
  return {leading_rows(has_same_pair ? 1 : 0, width), has_same_pair && matches[0] == 1};
}

WarmStart::RowMatch WarmStart::match_rows(const checkpoint::Buffer& weight,
                                          const checkpoint::Buffer& stored,
                                          const data::Summary& summary) const {
  const config::Job& job = config_.job;
  const std::string owner = weight.key.substr(0, weight.key.find('.'));
  const int layer = layer_named(job, owner);
  const Shape& shape = weight.shape;
  const int64_t height = stored.shape.empty() ? 1 : stored.shape[0];
  const auto refuse_shape = [&] {
    refuse(fmt::format("model.layer[{}]", layer),
           fmt::format("{} is {}, and there it is {}. Give the layer the same settings, or another "
                       "name if it is to start afresh",
                       quote(weight.key), format_shape(shape), format_shape(stored.shape)));
  };
  const bool is_output = owner == output_layer_name(job);
  if (is_output != (owner == output_layer_name(source()))) return {};
  if (!std::ranges::equal(shape | std::views::drop(1), stored.shape | std::views::drop(1)))
    refuse_shape();

  if (is_output) {
    RowMatch match = match_outputs(summary, height);
    if (job.model().layer(layer).has_linear()) return match;
    if (match.is_negated ||
        match.rows != leading_rows(output_width(config::task_of(source()), manifest_.data()),
                                   std::ssize(match.rows))) {
      refuse(fmt::format("model.layer[{}]", layer),
             "the labels differ, and only a linear layer is known to have a row for each");
    }
  }
  // Only a table of a feature's ids may have grown, at its end.
  const auto has_grown_with = [&](const std::string& input) {
    const int own = feature_named(job, input);
    const int twin = feature_named(source(), input);
    return own >= 0 && twin >= 0 && height < shape[0] &&
           shape[0] == data::id_count(job.data(), summary, own) &&
           height == data::id_count(source().data(), manifest_.data(), twin);
  };
  if (height != shape[0] && std::ranges::none_of(config::layer_inputs(job, layer), has_grown_with))
    refuse_shape();
  return {.leading = height};
}

void WarmStart::load_output(const checkpoint::Buffer& stored, const RowMatch& match,
                            const data::Summary& summary, const Tensor& tensor) const {
  std::vector<float> values = tensor.to_vector<float>();
  for (int64_t row = 0; const int32_t old : match.rows) {
    float* to = &values[row++ * tensor.width()];
    if (old >= 0) stored.copy_rows({old, old + 1}, reinterpret_cast<char*>(to));
  }
  if (match.is_negated) std::ranges::transform(values, values.begin(), std::negate());
  const bool is_bias = stored.key.ends_with(".bias");
  if (!summary.label().empty()) size_new_labels(match.rows, is_bias, values);
  rescale_output(manifest_.data(), summary, is_bias, values);
  tensor.upload(values);
}

void WarmStart::load_leading(const checkpoint::Buffer& stored, const checkpoint::Buffer& weight,
                             const data::Summary& summary, const Tensor& tensor) const {
  const bool is_output = stored.key.starts_with(output_layer_name(config_.job) + '.');
  const auto put = [&](Range rows, std::string_view bytes) {
    std::vector<float> values = load_all<float>(bytes);
    if (is_output) rescale_output(manifest_.data(), summary, stored.key.ends_with(".bias"), values);
    copy_bytes(tensor.device(), tensor.address() + rows.begin * stored.row_bytes(), values.data(),
               bytes.size());
  };
  if (weight.split) {
    stored.for_each_chunk_of(*weight.split, put);
  } else {
    stored.for_each_chunk(put);
  }
}

uint64_t WarmStart::load(const data::Summary& summary, const Network& model, bool is_dry) const {
  bool has_match = false;
  std::vector<std::string> fresh;
  for (const nn::KeyedTensor& entry : model.state()) {
    const checkpoint::Buffer weight = model.buffers_of({entry})[0];
    if (!checkpoint::is_persistable(weight.name) || weight.dtype != DType::kF32) continue;
    const auto stored = std::ranges::find(weights_, weight.key, &checkpoint::Buffer::key);
    const bool is_stored = stored != weights_.end() && stored->dtype == DType::kF32;
    const RowMatch match = is_stored ? match_rows(weight, *stored, summary) : RowMatch();
    const int64_t kept =
        match.leading + std::ssize(match.rows) - std::ranges::count(match.rows, -1);
    if (const int64_t rows = weight.shape[0]; kept < rows) {
      fresh.push_back(kept == 0
                          ? weight.key
                          : fmt::format("{} of the {} rows of {}", rows - kept, rows, weight.key));
    }
    has_match |= kept > 0;
    if (kept == 0 || is_dry) continue;
    if (match.leading > 0) {
      load_leading(*stored, weight, summary, entry.tensor);
    } else {
      load_output(*stored, match, summary, entry.tensor);
    }
  }
  if (!has_match) {
    refuse(kInitFrom, fmt::format("no layer here has weights there, where the layers are {}",
                                  join(config::layer_names(source().model()))));
  }
  log::info("the first weights are those of {}{}", path_,
            fresh.empty() ? "" : ", but for " + join_some(fresh, 8));
  return checksum_;
}

}  // namespace lockstep::job
