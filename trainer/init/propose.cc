#include "trainer/init/propose.h"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <filesystem>
#include <numeric>

#include "base/text.h"
#include "base/wording.h"
#include "trainer/data/example_reader.h"
#include "trainer/data/numbers.h"
#include "trainer/data/summary.h"
#include "trainer/init/columns.h"
#include "trainer/init/config_text.h"
#include "trainer/init/features.h"
#include "trainer/init/label.h"
#include "trainer/init/model.h"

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

void set_loss(Task task, config::Job& job) {
  config::Model& model = *job.mutable_model();
  model.set_loss(config::Model::CROSS_ENTROPY);
  if (task == Task::kBinary) model.set_loss(config::Model::BINARY_CROSS_ENTROPY);
  if (task == Task::kRegression) model.set_loss(config::Model::SQUARED_ERROR);
}

void guess_decimal_comma(const Sample& sample, const Layout& layout, Proposal& proposal) {
  config::Data& settings = *proposal.job.mutable_data();
  if (settings.has_decimal_comma() || !has_decimal_commas(sample, layout.delimiter == ';')) return;
  settings.set_decimal_comma(true);
  proposal.tell("data.decimal_comma", "Numbers are written as 1,5 and not as 1.5.");
}

/// The positive label defaults to the one that sorts last, which "ja" does not.
bool means_yes(std::string_view label) {
  constexpr std::array kWords = {"ja",   "j",     "da",  "ano", "igen",
                                 "evet", "kyllä", "oui", "yes", "true"};
  return std::ranges::count(kWords, ascii_lower(label)) > 0;
}

/// Reads the first row, as the job would.
void check_validation_file(const config::Job& job) {
  const data::Schema schema(job, data::Labels::kRequired);
  data::Example example;
  data::ExampleReader(schema, job.data().valid(), data::RowReader::Purpose::kTraining)
      .next(example);
}

/// The rehearsal has seen more labels than the sample had, so it has the last word on the task.
void settle_classes(const Rehearsal& found, const Request& request, Proposal& proposal) {
  const std::string name = quote(proposal.job.data().label());
  std::vector<std::string> labels;
  for (const auto& [label, rows] : found.labels) labels.push_back(label);
  if (labels.size() == 1 && found.coverage.reach == 1) {
    throw InputError("the label, {}, is {} in every row, so there is nothing to learn", name,
                     quote(labels[0]));
  }
  if (request.task == Task::kBinary && labels.size() > 2) {
    throw InputError("--task binary needs two labels, but {} has {}; use --task classification",
                     name, quote_some(labels));
  }
  const bool may_lack_labels = !found.coverage.is_whole() && found.is_sorted;
  if (!request.task) {
    set_loss(labels.size() == 2 && !may_lack_labels ? Task::kBinary : Task::kClasses, proposal.job);
  }
  const bool is_binary = config::task_of(proposal.job) == Task::kBinary;
  proposal.tell(
      "model.loss",
      fmt::format("Task: {}, with {}{}.{}", is_binary ? "binary" : "classification",
                  may_lack_labels ? "at least " : "", counted(std::ssize(labels), "label"),
                  request.task ? "" : " --task overrules that."),
      fmt::format("The labels are {}.", quote_some(labels)));
  if (is_binary && labels.size() == 2 && means_yes(labels[0]) && !means_yes(labels[1])) {
    proposal.job.mutable_data()->set_positive_label(labels[0]);
    proposal.tell("data.positive_label",
                  fmt::format("A score is the probability of {}.", quote(labels[0])));
  }
  if (const auto gap = std::ranges::find_if(labels, data::is_missing); gap != labels.end()) {
    proposal.warn(
        "data.label",
        fmt::format("{} counts as a label; empty those cells if it means that there is none.",
                    quote(*gap)));
  }
}

/// A reader takes a spreadsheet's totals for a row like any other, whose error would swamp the
/// rest.
void warn_of_totals(const Profile& label, Proposal& proposal) {
  if (label.numbers.size() < 10) return;
  const double last = label.numbers.back();
  const double others = std::accumulate(label.numbers.begin(), label.numbers.end() - 1, 0.0);
  if (std::abs(last - others) < 1e-3 * std::abs(last)) {
    proposal.warn(
        "data.train",
        "The last row's label is the sum of the others; if it is a row of totals, remove it.");
  }
}

Rehearsal rehearse_and_hold_out(const Layout& layout, const Request& request, Proposal& proposal) {
  Rehearsal found = rehearse_and_mend(layout, request.most_bytes, proposal);
  if (found.coverage.reach < 1) {
    proposal.warn(
        "data.train",
        fmt::format(
            "Gzip data can be read only from its start, so the guesses rest on its first {:.2g}%.",
            100 * found.coverage.reach));
  } else if (!found.coverage.is_whole()) {
    proposal.tell("data.train",
                  fmt::format("The guesses rest on {:.2g}% of the rows, from all over the input.",
                              100 / found.coverage.scale));
  }
  hold_out_rows(found, proposal);
  return found;
}

/// Only in an input of few rows can it be that no word is in enough of them.
void check_words_recur(const Rehearsal& found, Proposal& proposal) {
  constexpr int64_t kFewRows = 1'000;
  config::Data& settings = *proposal.job.mutable_data();
  const int32_t min_count = settings.feature(0).text().min_count();
  const auto has_vocabulary = [&] {
    std::vector<std::string> warnings;
    return found.rows() >= min_count &&
           (found.rows() > kFewRows || !found.coverage.is_whole() ||
            !data::summarize({proposal.job, config::Origins("the proposed config")}, {}, warnings)
                 .vocabulary(0)
                 .token()
                 .empty());
  };
  if (has_vocabulary()) return;
  if (settings.has_valid_fraction()) {
    settings.clear_valid_fraction();
    std::erase_if(proposal.notes,
                  [](const Note& note) { return note.path == "data.valid_fraction"; });
    proposal.warn("data", "Too few words recur to hold rows out, so the model is not evaluated.");
    if (has_vocabulary()) return;
  }
  throw InputError(
      "no word of {} is in {} or more of its rows, so a language model would know none. Put each "
      "sentence or paragraph on a line of its own, or add 'data.feature[0].text.min_count=1': with "
      "`min_count: 1` the model holds every word as plain text",
      settings.train(), min_count);
}

void propose_language_model(const Layout& layout, const Sample& sample, const Request& request,
                            Proposal& proposal) {
  if (request.label)
    throw InputError("--label does not apply to a language model, which predicts the next token");
  if (request.task.value_or(Task::kNextToken) != Task::kNextToken) {
    throw InputError("data.format TEXT has no labels; for labelled lines use LINES");
  }
  const size_t text = choose_text(study_columns(sample, proposal.job.data()), request);
  const int64_t tokens = add_token_stream(sample, text, proposal);
  if (request.min_count) {
    proposal.job.mutable_data()->mutable_feature(0)->mutable_text()->set_min_count(
        *request.min_count);
  }
  const Rehearsal found = rehearse_and_hold_out(layout, request, proposal);
  check_words_recur(found, proposal);
  add_language_network(tokens, proposal);
  pace_by_tokens(tokens, proposal);
}

void propose_predictor(const Layout& layout, Sample sample, const Request& request,
                       Proposal& proposal) {
  config::Data& settings = *proposal.job.mutable_data();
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
  guess_decimal_comma(sample, layout, proposal);
  std::vector<Column> columns = study_columns(sample, settings);
  const LabelChoice label = choose_label(columns, request, settings);
  settings.set_label(columns[label.column].name());
  if (!label.reason.empty()) {
    proposal.tell("data.label", fmt::format("Label: {}, {}. --label names another.",
                                            quote(settings.label()), label.reason));
  }
  // Training skips the rows without a label, so what they hold does not count.
  const int64_t rows_before = sample.rows();
  sample.keep_rows_with(label.column);
  if (sample.rows() < rows_before) columns = study_columns(sample, settings);

  const Task task = choose_task(columns[label.column].profile, request);
  set_loss(task, proposal.job);
  if (columns[label.column].profile.distinct > 1)
    leave_out_leaks(sample, label.column, task, columns);
  add_features(sample, columns, label.column, proposal);
  const Rehearsal found = rehearse_and_hold_out(layout, request, proposal);
  if (task == Task::kRegression) {
    warn_of_totals(columns[label.column].profile, proposal);
    proposal.tell("model.loss", fmt::format("Task: regression.{}",
                                            request.task ? "" : " --task overrules that."));
  } else {
    settle_classes(found, request, proposal);
  }
  add_network(columns[label.column].profile, found.rows(), proposal);
  pace_by_rows(found.rows(), proposal);
}

}  // namespace

Proposal propose(const Request& request) {
  Proposal proposal;
  proposal.job.set_name(run_name(request.data.train()));
  *proposal.job.mutable_data() = request.data;
  const Layout layout = guess_layout(request, proposal);
  Sample sample = take_sample(proposal.job.data(), layout.columns, request.most_bytes);
  if (request.task == Task::kNextToken || proposal.job.data().format() == config::Data::TEXT) {
    propose_language_model(layout, sample, request, proposal);
  } else {
    propose_predictor(layout, std::move(sample), request, proposal);
  }
  if (request.data.has_valid()) check_validation_file(proposal.job);
  return proposal;
}

}  // namespace lockstep::init
