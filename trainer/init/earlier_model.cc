#include "trainer/init/earlier_model.h"

#include <algorithm>

#include "config/transformer.h"
#include "trainer/data/formats/column_names.h"
#include "trainer/data/labels.h"
#include "trainer/data/source_model.h"
#include "trainer/init/config_text.h"

namespace lockstep::init {
namespace {

bool has_column(const Layout& layout, const std::string& name) {
  return !data::ColumnNames(layout.columns).find(name).empty();
}

void withdraw_notes(std::string_view path, Proposal& proposal) {
  std::erase_if(proposal.notes, [&](const Note& note) {
    return note.path == path || note.path.starts_with(fmt::format("{}[", path));
  });
}

}  // namespace

EarlierModel::EarlierModel(std::string path)
    : path_(std::move(path)), manifest_(data::SourceModel::open(path_).manifest) {}

void EarlierModel::keep_task(Request& request) const {
  using enum config::Task;
  const config::Task task = config::task_of(job_);
  // New labels may make classes of a binary label, and the same network serves several labels too.
  const auto is_of_classes = [](config::Task one) {
    return one == kBinary || one == kClasses || one == kMultiLabel;
  };
  if (!request.task && (task == kMultiLabel || !is_of_classes(task))) request.task = task;
  if (!request.task || request.task == task ||
      (is_of_classes(task) && is_of_classes(*request.task)))
    return;
  throw InputError("--task differs from that of {}, so its layers do not fit; write those by hand",
                   path_);
}

void EarlierModel::keep_columns(const Layout& layout, Request& request, Proposal& proposal) const {
  const config::Data& before = job_.data();
  if (!request.label && !before.has_next_token() && has_column(layout, before.label()))
    request.label = before.label();
  config::Data& settings = *proposal.job.mutable_data();
  if (!settings.has_weight() && before.has_weight() && has_column(layout, before.weight()))
    settings.set_weight(before.weight());
  if (!settings.has_exact_labels() && before.exact_labels()) settings.set_exact_labels(true);
}

void EarlierModel::keep_label_settings(const Column& label, Proposal& proposal) const {
  const config::Data& before = job_.data();
  config::Data& settings = *proposal.job.mutable_data();
  const config::Task task = config::task_of(proposal.job);
  if (!settings.has_class_weights() && before.has_class_weights())
    settings.set_class_weights(before.class_weights());
  if (task == config::Task::kMultiLabel && !settings.has_label_separator() &&
      before.has_label_separator()) {
    settings.set_label_separator(before.label_separator());
  }
  if (task != config::Task::kBinary || config::task_of(job_) != task ||
      settings.has_positive_label())
    return;
  const std::string& positive = manifest_.data().label(1);
  const auto is_positive = [&](const data::Cell& cell) {
    return cell.size() == 1 &&
           data::class_of(cell[0], settings) == data::class_of(positive, settings);
  };
  if (std::ranges::any_of(label.cells, is_positive)) settings.set_positive_label(positive);
}

void EarlierModel::take_features(const Layout& layout, Proposal& proposal) const {
  auto& features = *proposal.job.mutable_data()->mutable_feature();
  const auto text = std::ranges::find_if(features, &config::Feature::has_text);
  const std::vector<std::string> guessed =
      text == features.end() ? std::vector<std::string>() : data::columns_of(*text);
  features = job_.data().feature();
  withdraw_notes("data.feature", proposal);
  // Words mean the same under any column's name, which ids and numbers do not.
  const auto is_present = [&](const std::string& name) { return has_column(layout, name); };
  for (int i = 0; i < features.size() && !guessed.empty(); ++i) {
    if (!features[i].has_text() || std::ranges::any_of(data::columns_of(features[i]), is_present))
      continue;
    features[i].mutable_text()->mutable_columns()->Assign(guessed.begin(), guessed.end());
    proposal.tell(fmt::format("data.feature[{}]", i), "Reads its text from {} now.",
                  quote_some(guessed));
  }
}

void EarlierModel::take_holdout(Proposal& proposal) const {
  config::Data& settings = *proposal.job.mutable_data();
  if (job_.data().has_group_copies() && !settings.has_group_copies())
    settings.set_group_copies(job_.data().group_copies());
  if (!settings.has_valid_fraction() || !job_.data().has_valid_fraction()) return;
  settings.set_valid_fraction(job_.data().valid_fraction());
  settings.set_split_seed(config::split_seed(job_));
  withdraw_notes("data.valid_fraction", proposal);
  proposal.tell(
      "data.valid_fraction",
      "Holds out rows as the earlier model did, so that none that it has learnt is scored.");
}

void EarlierModel::take_over(const Layout& layout, Proposal& proposal) const {
  take_features(layout, proposal);
  take_holdout(proposal);
  config::Job& job = proposal.job;
  if (job_.data().has_next_token())
    *job.mutable_data()->mutable_next_token() = job_.data().next_token();
  const config::Model::Loss loss = job.model().loss();
  config::Model& model = *job.mutable_model() = job_.model();
  model.set_loss(loss);
  model.set_init_from(path_);
  if (config::Layer& output = *model.mutable_layer(data::output_layer(model));
      output.has_linear()) {
    output.mutable_linear()->clear_units();
  }
  for (const int layer : config::transformer_layers(model)) {
    model.mutable_layer(layer)->mutable_transformer()->clear_pretrained();
  }
  *job.mutable_optimizer() = job_.optimizer();
  config::Train& train = *job.mutable_train();
  train.set_batch_size(job_.train().batch_size());
  train.set_epochs(job_.train().epochs());
  if (job_.train().has_mode()) train.set_mode(job_.train().mode());
  if (job_.train().has_lanes()) train.set_lanes(job_.train().lanes());
  if (job_.train().has_shard()) train.set_shard(job_.train().shard());
  if (job_.train().has_precision()) train.set_precision(job_.train().precision());

  withdraw_notes("model", proposal);
  proposal.tell("model.init_from",
                "The features, layers, optimizer, epochs and batch size are those of this model, "
                "and so are the "
                "first weights.");
}

}  // namespace lockstep::init
