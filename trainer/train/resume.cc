#include "trainer/train/resume.h"

#include <google/protobuf/util/message_differencer.h>

#include <algorithm>
#include <optional>

#include "base/log.h"
#include "base/text.h"
#include "checkpoint/manifest.h"
#include "config/reflection.h"
#include "config/task.h"
#include "config/tokens.h"
#include "trainer/data/dataset.h"
#include "trainer/data/labels.h"
#include "trainer/model/learnability.h"
#include "trainer/optim/groups.h"
#include "trainer/optim/optimizer.h"
#include "trainer/train/run_length.h"
#include "trainer/train/seen_rows.h"

namespace lockstep::job {
namespace {

constexpr std::string_view kToStartAgain =
    "To start again, use another --run_dir or delete this one";

InputError refusal(const checkpoint::Reader& stored, std::string_view cause) {
  return InputError("cannot resume from {}: {}", stored.path(), cause);
}

std::string describe_rows(uint64_t fingerprint) {
  return fingerprint == 0 ? "unset" : fmt::format("rows with the fingerprint {:016x}", fingerprint);
}

std::vector<config::Change> all_changes(const checkpoint::Manifest& stored, const config::Job& job,
                                        const data::Summary& current) {
  std::vector<config::Change> changes =
      config::changes_that_matter(checkpoint::run_config(stored), job);
  const auto compare_rows = [&](const char* path, uint64_t before, uint64_t after) {
    if (before != after) changes.push_back({path, describe_rows(before), describe_rows(after)});
  };
  compare_rows("data.train", stored.data().fingerprint(), current.fingerprint());
  compare_rows("data.valid", stored.data().valid_fingerprint(), current.valid_fingerprint());
  return changes;
}

/// The stored labels, vocabularies and statistics must still mean what they did.
void check_encoding_stays(const checkpoint::Reader& stored, const config::Job& now) {
  const auto refuse = [&](std::string_view what) {
    throw refusal(stored, fmt::format("{} cannot change. {}", what, kToStartAgain));
  };
  const config::Job& before = stored.manifest().config();
  if (config::task_of(before) != config::task_of(now)) refuse("the kind of label");
  if (now.data().has_positive_label() &&
      data::class_of(now.data().positive_label(), now.data()) !=
          data::class_of(stored.manifest().data().label(1), now.data())) {
    refuse("the positive label");
  }
  if (stored.manifest().data().has_label_scale() &&
      data::label_freedom(now.model()) < data::label_freedom(before.model())) {
    refuse("the labels are scaled to suit the model's output, so its range");
  }
  if (before.data().feature_size() != now.data().feature_size()) refuse("the number of features");
  for (int i = 0; const config::Feature& feature : now.data().feature()) {
    const config::Feature& old = before.data().feature(i++);
    if (old.kind_case() != feature.kind_case() ||
        old.ids().weighted() != feature.ids().weighted() ||
        old.ids().vocabulary() != feature.ids().vocabulary() ||
        data::number_count(old) != data::number_count(feature) ||
        old.numbers().transform() != feature.numbers().transform()) {
      refuse("the kind, size or transform of the feature " + quote(feature.name()));
    }
    if (config::token_kind(before.data(), i - 1) != config::token_kind(now.data(), i - 1) ||
        old.text().vocabulary_size() != feature.text().vocabulary_size()) {
      refuse("the kind of tokens or the vocabulary_size of the feature " + quote(feature.name()));
    }
  }
}

/// A weight that was frozen has no moments, and no average.
void check_none_thaws(const checkpoint::Reader& stored, const config::Optimizer& before,
                      const config::Optimizer& now) {
  if (optim::Optimizer::moment_count(now) == 0 && !now.has_ema_decay()) return;
  for (const checkpoint::StoredTensor& tensor : stored.manifest().tensor()) {
    const std::string& key = tensor.key();
    if (!checkpoint::is_model_key(key) || !optim::group_of(before, key).frozen() ||
        optim::group_of(now, key).frozen())
      continue;
    throw refusal(stored, fmt::format("{} was frozen, and so has no optimizer state to go on with. "
                                      "Keep it in a frozen optimizer.group. {}",
                                      quote(key), kToStartAgain));
  }
}

/// Changes that the stored state could not follow, whatever --allow_change says.
void check_state_can_follow(const checkpoint::Reader& stored, const config::Job& now,
                            const std::vector<config::Change>& changes) {
  const config::Optimizer& before = checkpoint::run_config(stored.manifest()).optimizer();
  const config::Optimizer& optimizer = now.optimizer();
  if (before.kind_case() != optimizer.kind_case()) {
    throw refusal(stored, fmt::format("the kind of optimizer cannot change. {}", kToStartAgain));
  }
  // Rows that have not caught up would get the new decay for steps that ran under the old one.
  if (optimizer.has_ema_decay() && (optimizer.ema_decay() != before.ema_decay() ||
                                    optimizer.ema_debias() != before.ema_debias())) {
    throw refusal(stored, "optimizer.ema_decay can be removed, but no average added or changed");
  }
  check_none_thaws(stored, before, optimizer);
  for (const auto& [path, was, is] : changes) {
    if (path.ends_with(".min_count") || path.ends_with(".init_range") ||
        path.ends_with(".init_bias") || path.ends_with(".pretrained") ||
        path.ends_with(".shared_with") || path == "model.init_from") {
      throw refusal(stored, fmt::format("{} was {} and is now {}, but acts only before step 1. {}",
                                        path, was, is, kToStartAgain));
    }
  }
}

void check_allowed(const checkpoint::Reader& stored, const config::Invocation& invocation,
                   const std::vector<config::Change>& changes) {
  std::vector<std::string> refused_paths;
  std::vector<std::string> refusals;
  for (const auto& [path, before, after] : changes) {
    const std::string change = fmt::format("was {} and is now {}", before, after);
    if (invocation.options.allowed_changes.covers(path)) {
      log::info("{} {}", path, change);
    } else {
      refused_paths.push_back(path);
      refusals.emplace_back(invocation.config.origins.error(path, change).what());
    }
  }
  if (refusals.empty()) return;
  throw refusal(stored,
                fmt::format("{}. {}. To go on from there, undo the change, or if no weight changes "
                            "its shape, pass --allow_change={}",
                            join(refusals, "; "), kToStartAgain, join(refused_paths, ",")));
}

Changes classify(const std::vector<config::Change>& changes) {
  Changes kinds;
  for (const auto& [path, before, after] : changes) {
    const bool is_of_validation = path == "data.valid" || path == "train.best_metric";
    kinds.of_training |= !is_of_validation;
    kinds.of_training_rows |= path == "data.train";
    kinds.of_scores |=
        is_of_validation || config::is_within(path, "model") || config::is_within(path, "data");
  }
  return kinds;
}

data::Pace pace_of(const config::Job& job, const data::Summary& summary) {
  return data::pace_of(job, job.data().has_next_token() ? summary.tokens() : summary.examples());
}

/// Of the step after `done`, which is past the total if none is left.
optim::SchedulePosition next_position(const checkpoint::Progress& done, const config::Job& job,
                                      const data::Summary& summary) {
  const data::Pace pace = pace_of(job, summary);
  const data::Position position = pace.within({done.epochs_done(), done.examples_done()});
  return {done.step() + 1, position.epochs_done + 1,
          last_step_of(job, pace, done.step(), position)};
}

optim::Bridge bridge_from(const checkpoint::Manifest& stored, const config::Job& job,
                          const data::Summary& summary) {
  const checkpoint::ScheduleBridge& kept = stored.progress().bridge();
  const optim::Bridge bridge{kept.first_step(), kept.steps(), kept.from_factor(),
                             kept.extra_steps()};
  const config::Schedule& old_schedule = checkpoint::run_config(stored).optimizer().schedule();
  const config::Schedule& schedule = job.optimizer().schedule();
  optim::SchedulePosition before =
      next_position(stored.progress(), checkpoint::run_config(stored), stored.data());
  const optim::SchedulePosition now = next_position(stored.progress(), job, summary);
  if (now.step > now.total_steps ||
      (now == before &&
       google::protobuf::util::MessageDifferencer::Equivalent(old_schedule, schedule)))
    return bridge;
  before.total_steps = std::max(before.total_steps, before.step);
  return optim::bridge_to(schedule, now, last_step_of(job, pace_of(job, summary)),
                          optim::schedule_factor(old_schedule, before, bridge));
}

}  // namespace

Resumption check_resumable(const checkpoint::Reader& stored, const config::Invocation& invocation,
                           const data::Summary& current) {
  const checkpoint::Manifest& manifest = stored.manifest();
  const config::Job& job = invocation.config.job;
  const std::vector<config::Change> changes = all_changes(manifest, job, current);
  check_encoding_stays(stored, job);
  check_state_can_follow(stored, job, changes);
  check_allowed(stored, invocation, changes);
  check_can_learn(invocation.config, current, &checkpoint::run_config(manifest));
  std::vector<uint64_t> trained = trained_rows_of(manifest, current);
  if (const auto fault = fault_of_validation_rows(manifest, trained, job, current)) {
    throw refusal(stored, *fault);
  }

  const Changes kinds = classify(changes);
  const optim::SchedulePosition next = next_position(manifest.progress(), job, current);
  if (kinds.of_training && next.step > next.total_steps) {
    throw refusal(stored,
                  fmt::format("no step is left to take with what has changed. To train on, {}. "
                              "For a model of these weights, use `ckpt export`. {}",
                              how_to_go_on(job, next.step - 1, next.epoch - 1), kToStartAgain));
  }

  data::Summary summary = current;
  *summary.mutable_label() = manifest.data().label();
  if (!current.label_weight().empty()) {
    summary.clear_label_weight();
    for (const int32_t match : data::match_labels(summary.label(), current.label(), job.data())) {
      summary.add_label_weight(match < 0 ? 1 : current.label_weight(match));
    }
  }
  *summary.mutable_vocabulary() = manifest.data().vocabulary();
  *summary.mutable_statistics() = manifest.data().statistics();
  summary.set_unknown_words(manifest.data().unknown_words());
  *summary.mutable_label_scale() = manifest.data().label_scale();
  if (!manifest.data().has_label_scale()) summary.clear_label_scale();
  return {summary, kinds, bridge_from(manifest, job, current), std::move(trained)};
}

}  // namespace lockstep::job
