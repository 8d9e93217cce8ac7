#include "config/tables.h"

#include <algorithm>
#include <numeric>

#include "base/text.h"
#include "config/changes.h"
#include "config/validate.h"

namespace lockstep::config {
namespace {

/// Among the layers before `end`, or else -1.
int earlier_embedding(const Model& model, const std::string& name, int end) {
  const std::vector<std::string> names = layer_names(model);
  const auto index = static_cast<int>(std::ranges::find(names, name) - names.begin());
  return index < end && model.layer(index).has_embedding() ? index : -1;
}

/// A job of this one feature, without the settings that leave the meaning of its ids alone.
Job numbering_of(Feature feature) {
  feature.clear_name();
  if (feature.has_text()) {
    feature.mutable_text()->clear_columns();
    feature.mutable_text()->clear_max_tokens();
  } else if (feature.has_ids()) {
    feature.mutable_ids()->clear_columns();
    feature.mutable_ids()->clear_shared();
    feature.mutable_ids()->clear_separator();
    feature.mutable_ids()->clear_weighted();
  }
  Job job;
  *job.mutable_data()->add_feature() = std::move(feature);
  return job;
}

/// Why two features cannot index one table. Empty if they can.
std::string fault_of_sharing(const Feature& first, const Feature& second) {
  const std::string both = fmt::format("{} and {}", quote(first.name()), quote(second.name()));
  if (first.kind_case() != second.kind_case()) return both + " are features of different kinds";
  if (const std::vector<Change> changes = all_changes(numbering_of(first), numbering_of(second));
      !changes.empty()) {
    const Change& change = changes.front();
    return fmt::format("{} differ in `{}`, which is {} and {}", both,
                       change.path.substr(change.path.rfind('.') + 1), change.before, change.after);
  }
  for (const Feature* feature : {&first, &second}) {
    if (feature->ids().columns_size() <= 1 || feature->ids().shared()) continue;
    return fmt::format("each column of {} has ids of its own; give it `shared: true`",
                       quote(feature->name()));
  }
  return "";
}

void check_shared_table(const Job& job, int layer, const Origins& origins) {
  const Model& model = job.model();
  const Embedding& settings = model.layer(layer).embedding();
  const auto refuse = [&](const char* field, std::string_view cause) {
    throw origins.error(fmt::format("model.layer[{}].embedding.{}", layer, field), cause);
  };
  if (earlier_embedding(model, settings.shared_with(), layer) < 0) {
    std::vector<std::string> earlier = layer_names(model);
    std::erase_if(earlier,
                  [&](const auto& name) { return earlier_embedding(model, name, layer) < 0; });
    refuse("shared_with",
           fmt::format("no earlier embedding is named {}; {}", quote(settings.shared_with()),
                       earlier.empty() ? "the first of them holds the table, and later ones name it"
                                       : "it can name " + join(earlier)));
  }
  const int owner = table_owner(model, layer);
  if (const int dim = model.layer(owner).embedding().dim();
      settings.has_dim() && settings.dim() != dim) {
    refuse("dim", fmt::format("is {}, and the table that it shares has {}", settings.dim(), dim));
  }
  if (settings.has_init_range()) refuse("init_range", "belongs to the layer whose table it shares");
  const int first = feature_of_layer(job, owner);
  const int second = feature_of_layer(job, layer);
  if (first < 0 || second < 0) refuse("shared_with", "needs a feature as the input of both layers");
  if (first == second) return;
  const std::string fault = fault_of_sharing(job.data().feature(first), job.data().feature(second));
  if (!fault.empty()) refuse("shared_with", "needs equal ids for equal values, but " + fault);
}

void check_ids_feature(const Job& job, int index, const Origins& origins) {
  const Feature& feature = job.data().feature(index);
  const auto refuse_if = [&](bool is_wrong, const char* field, std::string_view cause) {
    if (is_wrong) throw origins.error(fmt::format("data.feature[{}].ids.{}", index, field), cause);
  };
  const Ids& ids = feature.ids();
  refuse_if(ids.vocabulary() && ids.has_buckets(), "buckets",
            "is for hashed ids, and with `vocabulary` each value has its own");
  refuse_if(ids.has_min_count() && !ids.vocabulary(), "min_count", "needs `vocabulary: true`");
  refuse_if(has_wide_ids(feature) && ids.weighted(), "buckets",
            "can be at most 2147483647 for weighted ids");
  refuse_if(has_wide_ids(feature) && job.train().shard() != Train::TABLES, "buckets",
            "is more than the 2147483647 rows that one rank can hold; set train.shard: TABLES");
}

void check_can_shard(const Job& job, const Origins& origins) {
  const std::vector<std::string> names = layer_names(job.model());
  bool has_table = false;
  for (int i = 0; i < job.model().layer_size(); ++i) {
    if (!job.model().layer(i).has_embedding()) continue;
    has_table = true;
    if (has_tied_table(job.model(), i)) {
      throw origins.error(
          "train.shard",
          fmt::format("cannot split the table of {}: a linear layer is tied to it, so each step "
                      "needs all of its rows. Leave out `tied_to`, or train.shard",
                      quote(names[i])));
    }
    if (feature_of_layer(job, i) < 0) {
      throw origins.error(
          "train.shard",
          fmt::format("cannot split the table of {}, whose input is no feature", quote(names[i])));
    }
  }
  if (!has_table) {
    throw origins.error("train.shard",
                        "splits the tables of `embedding` layers, and the model has none");
  }
}

}  // namespace

int table_owner(const Model& model, int layer) {
  const Embedding& settings = model.layer(layer).embedding();
  const int other =
      settings.has_shared_with() ? earlier_embedding(model, settings.shared_with(), layer) : -1;
  return other < 0 ? layer : table_owner(model, other);
}

bool has_tied_table(const Model& model, int layer) {
  return std::ranges::any_of(model.layer(), [&](const Layer& other) {
    if (!other.linear().has_tied_to()) return false;
    const int tied = earlier_embedding(model, other.linear().tied_to(), model.layer_size());
    return tied >= 0 && table_owner(model, tied) == table_owner(model, layer);
  });
}

int feature_of_layer(const Job& job, int layer) {
  const auto& features = job.data().feature();
  const auto found = std::ranges::find(features, layer_inputs(job, layer)[0], &Feature::name);
  return found == features.end() ? -1 : static_cast<int>(found - features.begin());
}

std::vector<int> id_spaces(const Job& job) {
  std::vector<int> spaces(job.data().feature_size());
  std::iota(spaces.begin(), spaces.end(), 0);
  for (int layer = 0; layer < job.model().layer_size(); ++layer) {
    const int owner = table_owner(job.model(), layer);
    if (owner == layer) continue;
    const int first = feature_of_layer(job, owner);
    const int second = feature_of_layer(job, layer);
    if (first < 0 || second < 0) continue;
    const auto [kept, dropped] = std::minmax({spaces[first], spaces[second]});
    std::ranges::replace(spaces, dropped, kept);
  }
  return spaces;
}

bool has_unsalted_ids(const Job& job, int feature) {
  const std::vector<int> spaces = id_spaces(job);
  return job.data().feature(feature).ids().shared() ||
         std::ranges::count(spaces, spaces[feature]) > 1;
}

bool has_wide_ids(const Feature& feature) { return feature.ids().buckets() > INT32_MAX; }

void check_tables(const Job& job, const Origins& origins) {
  for (int i = 0; i < job.data().feature_size(); ++i) check_ids_feature(job, i, origins);
  for (int i = 0; i < job.model().layer_size(); ++i) {
    const Layer& layer = job.model().layer(i);
    if (layer.embedding().has_shared_with()) {
      check_shared_table(job, i, origins);
    } else if (layer.has_embedding() && !layer.embedding().has_dim()) {
      throw origins.error(fmt::format("model.layer[{}].embedding.dim", i), "is missing");
    }
  }
  if (job.train().shard() == Train::TABLES) check_can_shard(job, origins);
}

}  // namespace lockstep::config
