#include "trainer/train/seen_rows.h"

#include <algorithm>
#include <cmath>

#include "base/log.h"
#include "checkpoint/manifest.h"
#include "config/task.h"
#include "trainer/data/formats/byte_reader.h"
#include "trainer/data/row_sample.h"
#include "trainer/kernels/parallel.h"

namespace lockstep::job {
namespace {

using Sample = std::span<const uint64_t>;

bool is_whole(Sample sample) { return sample.size() < data::kRowSampleSize; }

/// The share of so many `rows` that are copies of an earlier one.
double share_of_repeats(Sample sample, int64_t rows) {
  auto distinct = static_cast<double>(sample.size());
  if (!is_whole(sample)) distinct *= 0x1p64 / static_cast<double>(sample.back());
  return std::max(1 - distinct / static_cast<double>(rows), 0.0);
}

/// The most of so many fresh rows that might be copies by chance.
double most_by_chance(double rows, double share_of_repeats) {
  // The latest row repeats an earlier one up to twice as often as the average row did.
  const double expected = 3 * share_of_repeats * rows;
  return expected > 0 ? expected + 3 * std::sqrt(expected) + 1 : 0;
}

std::optional<data::Summary> read_again(const checkpoint::Manifest& stored) {
  config::Job job = checkpoint::run_config(stored);
  if (job.data().format() == config::Data::TOKENS) return std::nullopt;
  job.mutable_data()->clear_valid();
  try {
    std::vector<std::string> warnings;
    return data::summarize({job, config::Origins()}, {cpu::thread_count(), data::note_work_or_stop},
                           warnings, stored.data().vocabulary());
  } catch (const InputError& error) {
    log::detail("{}", error.what());
    return std::nullopt;
  }
}

}  // namespace

bool holds_out_alike(const config::Job& a, const config::Job& b) {
  return a.data().valid_fraction() == b.data().valid_fraction() &&
         config::split_seed(a) == config::split_seed(b);
}

std::vector<uint64_t> trained_rows_of(const checkpoint::Manifest& stored,
                                      const data::Summary& current) {
  const auto copy = [](const auto& rows) {
    return std::vector<uint64_t>(rows.begin(), rows.end());
  };
  if (!stored.trained_rows().empty()) return copy(stored.trained_rows());
  const uint64_t fingerprint = stored.data().fingerprint();
  if (fingerprint == current.fingerprint()) return copy(current.train_sample());
  const std::optional<data::Summary> old = read_again(stored);
  if (old && old->fingerprint() == fingerprint) return copy(old->train_sample());
  return {};
}

std::optional<std::string> fault_of_validation_rows(const checkpoint::Manifest& stored,
                                                    const std::vector<uint64_t>& trained,
                                                    const config::Job& job,
                                                    const data::Summary& current) {
  const uint64_t rows = current.valid_fingerprint();
  if (rows == 0 || rows == stored.data().valid_fingerprint()) return std::nullopt;
  const config::Job& before = checkpoint::run_config(stored);
  constexpr std::string_view kNameAFile = "a file of unseen rows as data.valid";
  if (rows == stored.data().fingerprint()) {
    return fmt::format("its weights were trained on the validation rows. Name {}", kNameAFile);
  }
  const bool is_holdout = job.data().has_valid_fraction();
  if (trained.empty()) {
    if (!is_holdout) return std::nullopt;
    return fmt::format(
        "it does not record the rows that it was trained on, so data.valid_fraction might hold "
        "some of them out. Restore {}, or name {}",
        before.data().train(), kNameAFile);
  }

  const Sample training = data::span_of(current.train_sample());
  Sample valid = data::span_of(current.valid_sample());
  if (!is_whole(trained)) valid = {valid.begin(), std::ranges::upper_bound(valid, trained.back())};
  const int64_t seen = data::count_shared(trained, valid);
  const double repeats = std::max(share_of_repeats(trained, stored.data().examples()),
                                  share_of_repeats(training, current.examples()));
  const bool is_split_anew = is_holdout && !holds_out_alike(before, job) &&
                             2 * data::count_shared(trained, training) > std::ssize(training);
  const double most =
      is_split_anew ? 0 : most_by_chance(static_cast<double>(valid.size()), repeats);
  if (static_cast<double>(seen) <= most) return std::nullopt;
  return fmt::format(
      "its weights were trained on at least {} of the validation rows, whose score would flatter. "
      "{}",
      seen,
      is_holdout
          ? fmt::format("Keep data.valid_fraction, data.split_seed and the order of the rows, "
                        "and add new rows at the end; or name {}",
                        kNameAFile)
          : "Take those out of data.valid");
}

}  // namespace lockstep::job
