#include "trainer/init/propose.h"

#include <algorithm>
#include <cctype>
#include <filesystem>

#include "base/text.h"
#include "trainer/data/scan.h"
#include "trainer/data/summary.h"
#include "trainer/data/totals.h"
#include "trainer/init/earlier_model.h"
#include "trainer/init/features.h"
#include "trainer/init/fine_tuning.h"
#include "trainer/init/label.h"
#include "trainer/init/label_lists.h"
#include "trainer/init/model.h"
#include "trainer/init/rare_classes.h"
#include "trainer/init/tagged_words.h"

namespace lockstep::init {
namespace {

using config::Task;

/// The file's name, or its folder's if that says more, in letters that any shell takes as they are.
std::string run_name(const std::filesystem::path& path) {
  for (const std::filesystem::path& candidate : {path.filename(), path.parent_path().filename()}) {
    std::string name =
        candidate.string().substr(0, std::min<size_t>(candidate.string().find('.'), 60));
    std::ranges::replace_if(name, [](unsigned char c) { return std::isalnum(c) == 0; }, ' ');
    name = join(split_list(name, ' '), "_");
    if (!name.empty() && name != "train" && name != "data" && name != "part") return name;
  }
  return "job";
}

/// Reads the first row, as the job would.
void check_first_row(const config::Job& job, const std::string& path) {
  const data::Schema schema(job, data::Labels::kRequired);
  data::Example example;
  data::ExampleReader(schema, path, data::RowReader::Purpose::kTraining).next(example);
}

/// Only with few different rows can it be that none is held out, or that no word is in enough.
bool can_train(const TrialRead& found, const config::Job& job) {
  if (!found.has_few_keys || !found.coverage.is_whole()) return true;
  try {
    std::vector<std::string> warnings;
    const config::LoadedJob config{job, config::Origins()};
    data::check_vocabularies(config, data::summarize(config, {}, warnings));
    return true;
  } catch (const InputError&) {
    return false;
  }
}

void hold_out_rows(const TrialRead& found, int64_t largest_class, Proposal& proposal) {
  const Coverage& coverage = found.coverage;
  if (!coverage.is_whole()) {
    proposal.tell("data.train", "The guesses rest on {:.2g}% of the rows, from {}.",
                  100 / coverage.scale,
                  coverage.reach < 1 ? "near the start of the packed data" : "all over the input");
  }
  config::Data& settings = *proposal.job.mutable_data();
  if (settings.has_valid()) return;
  // A score needs some hundred rows, and gains little from more than 20,000.
  largest_class = coverage.scaled(largest_class);
  int64_t one_in = found.rows() < 1'000 || largest_class < 100 ? 5 : 10;
  // A rare class cannot spare a fifth of its rows.
  if (settings.class_weights() == config::Data::BALANCED && largest_class >= 50) one_in = 10;
  if (found.rows() > 1'000'000 && largest_class > 1'000) {
    one_in = found.rows() > 5'000'000 ? 100 : 50;
  }
  settings.set_valid_fraction(1.0 / one_in);
  // A label's first row stays in training, and one is held out of each full run after it.
  if (largest_class > one_in + 1 && can_train(found, proposal.job)) {
    proposal.tell("data.valid_fraction",
                  "Holds out about one in {} of {}{}, to measure the model on.", one_in,
                  coverage.is_whole() ? "the " : "about ", counted(found.rows(), "row"));
  } else {
    settings.clear_valid_fraction();
    proposal.warn("data", "Too few rows differ to hold any out, so the model is not evaluated.");
  }
}

void propose_language_model(const Layout& layout, const Sample& sample, const Request& request,
                            const std::optional<FineTuning>& tuning, Proposal& proposal) {
  if (request.label) {
    throw InputError("--label does not apply to a language model, which predicts the next token");
  }
  if (request.task.value_or(Task::kNextToken) != Task::kNextToken) {
    throw InputError("data.format TEXT has no labels; for labelled lines use LINES");
  }
  const int64_t tokens =
      add_token_stream(study_columns(sample, proposal.job.data()), sample.scale, proposal);
  config::Text& text = *proposal.job.mutable_data()->mutable_feature(0)->mutable_text();
  if (request.min_count) text.set_min_count(*request.min_count);

  TrialRead found = trial_read_and_mend(layout, request.most_bytes, proposal);
  if (tuning) {
    tuning->add_network(tokens, proposal);
    // Subwords are held out in passages of many lines, so a short text has few.
    found.has_few_keys |= tokens < 100'000;
    hold_out_rows(found, found.sound_rows, proposal);
    return;
  }
  hold_out_rows(found, found.sound_rows, proposal);
  if (!proposal.job.data().has_valid_fraction() && !can_train(found, proposal.job)) {
    throw InputError(
        "no word of {} is in {} or more of its rows, so a language model would know none. Put each "
        "sentence or paragraph on a line of its own, or add 'data.feature[0].text.min_count=1': "
        "with `min_count: 1` the model holds every word as plain text",
        request.data.train(), proposal.job.data().feature(0).text().min_count());
  }
  add_language_network(tokens, proposal);
}

/// Training leaves these rows out, so what they hold must decide nothing.
bool remove_totals(const std::vector<Column>& columns, Sample& sample) {
  data::Totals totals;
  return sample.remove_rows([&](size_t row) {
    std::vector<double> amounts = {0};
    for (const Column& column : columns) {
      if (!column.amounts.empty()) amounts.push_back(column.amounts[row]);
    }
    return totals.sums_up_others({sample.captions[row], amounts},
                                 [&] { return row + 1 == sample.captions.size(); });
  });
}

void propose_tagger(const Layout& layout, const Column& words, const Column& tags, double scale,
                    const Request& request, const std::optional<FineTuning>& tuning,
                    Proposal& proposal) {
  config::Data& settings = *proposal.job.mutable_data();
  settings.set_label(tags.name);
  settings.set_tagging(true);
  proposal.job.mutable_model()->set_loss(config::Model::CROSS_ENTROPY);
  if (layout.columns.size() > 2 && !request.label) {
    proposal.tell("data.label", "Tags: {}. --label names others.", quote(tags.name));
  }
  add_words_to_tag(words, scale, proposal);
  const TrialRead found = trial_read_and_mend(layout, request.most_bytes, proposal);
  describe_label_lists(found, proposal);
  hold_out_rows(found, found.sound_rows, proposal);
  if (tuning) {
    tuning->add_network(found.rows(), proposal);
  } else {
    add_tagging_network(found.rows(), proposal);
  }
}

struct LabelRows {
  /// Of the largest group, among those that are each to be split.
  int64_t most = 0;
  /// Whether some labels have few, to learn from.
  bool are_scarce = false;
};

/// Settles what the trial read decides about the labels.
LabelRows settle_labels(const TrialRead& found, const Request& request, Proposal& proposal) {
  const Task task = config::task_of(proposal.job);
  if (task == Task::kRegression) return {found.sound_rows};
  if (task == Task::kMultiLabel) {
    describe_label_lists(found, proposal);
    return {found.sound_rows, true};
  }
  const std::vector<int64_t> rows = settle_classes(found, request, proposal);
  weigh_rare_classes(rows, proposal);
  return {std::ranges::max(rows), proposal.job.data().class_weights() == config::Data::BALANCED ||
                                      has_few_rows_for_classes(rows, found.coverage.scale)};
}

void propose_predictor(const Layout& layout, Sample sample, const Request& request,
                       const std::optional<FineTuning>& tuning,
                       const std::optional<EarlierModel>& earlier, Proposal& proposal) {
  const config::Data& settings = proposal.job.data();
  if (request.min_count) {
    throw InputError("min_count applies only to a language model; init hashes other text");
  }
  if (layout.columns.size() == 1) {
    throw InputError(
        "{} has one column to read, {}, and a label needs another to be predicted from; if "
        "something else separates the cells, add data.delimiter=..., and to learn the text itself, "
        "add --task language_model",
        settings.train(), quote(layout.columns[0]));
  }
  if (settings.has_weight()) sample.remove_column(settings.weight(), "data.weight");
  std::vector<Column> columns = study_columns(sample, settings);
  if (const auto tagged = find_tagged_words(columns, request, settings)) {
    if (earlier) earlier->keep_label_settings(columns[tagged->tags], proposal);
    propose_tagger(layout, columns[tagged->words], columns[tagged->tags], sample.scale, request,
                   tuning, proposal);
    return;
  }
  if (settle_spellings(sample, layout, proposal)) columns = study_columns(sample, settings);
  if (layout.delimiter && !settings.keep_totals() && remove_totals(columns, sample)) {
    columns = study_columns(sample, settings);
  }
  const size_t label = choose_label(columns, request, proposal);
  if (earlier) earlier->keep_label_settings(columns[label], proposal);
  const auto is_unlabelled = [&](size_t row) {
    const data::Cell& cell = sample.columns[label].cells[row];
    return cell.size() != 1 || lacks_label(cell[0], proposal.job);
  };
  if (config::task_of(proposal.job) != Task::kMultiLabel && sample.remove_rows(is_unlabelled))
    columns = study_columns(sample, settings);
  weigh_against_label(label, sample.scale, columns, proposal);
  const bool has_ratings = config::task_of(proposal.job) == Task::kRegression && !tuning &&
                           are_ratings(columns[label], columns);
  columns.erase(columns.begin() + label);
  if (tuning) tuning->keep_text(columns, proposal);
  if (settings.format() == config::Data::LIBSVM) {
    add_pairs(columns[0], sample.scale, proposal);
  } else if (has_ratings) {
    add_user_and_item(columns, sample.scale, proposal);
  } else {
    add_features(columns, sample.scale, proposal);
  }
  const TrialRead found = trial_read_and_mend(layout, request.most_bytes, proposal);
  const LabelRows labels = settle_labels(found, request, proposal);
  hold_out_rows(found, labels.most, proposal);
  if (tuning) {
    tuning->add_network(found.rows(), proposal);
  } else if (has_ratings) {
    add_two_towers(found.rows(), proposal);
  } else {
    if (labels.are_scarce) add_char_ngrams(columns, sample.scale, proposal);
    add_network(found.rows(), proposal);
  }
  if (config::task_of(proposal.job) == Task::kMultiLabel)
    start_at_share_of_labels(found, proposal.job);
}

}  // namespace

Proposal propose(Request request) {
  std::optional<EarlierModel> earlier;
  if (request.init_from && (request.pretrained || request.min_count)) {
    throw InputError(
        "model.init_from brings its own features and layers, so it takes neither --pretrained nor "
        "min_count");
  }
  if (request.init_from) earlier.emplace(*request.init_from).keep_task(request);
  std::optional<FineTuning> tuning;
  if (request.pretrained) tuning.emplace(*request.pretrained);
  if (tuning && request.min_count) {
    throw InputError("min_count does not apply to a pretrained model, which has its own tokens");
  }
  Proposal proposal;
  proposal.job.set_name(run_name(request.data.train()));
  *proposal.job.mutable_data() = request.data;
  const Layout layout = guess_layout(request, proposal);
  if (earlier) earlier->keep_columns(layout, request, proposal);
  Sample sample = take_sample(proposal.job.data(), layout.columns, request.most_bytes);
  if (request.task == Task::kNextToken || proposal.job.data().format() == config::Data::TEXT) {
    propose_language_model(layout, sample, request, tuning, proposal);
  } else {
    propose_predictor(layout, std::move(sample), request, tuning, earlier, proposal);
  }
  if (earlier) {
    earlier->take_over(layout, proposal);
    check_first_row(proposal.job, request.data.train());
  }
  if (request.data.has_valid()) check_first_row(proposal.job, request.data.valid());
  return proposal;
}

}  // namespace lockstep::init
