#include "trainer/infer/input_rows.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <filesystem>
#include <set>

#include "base/file_system.h"
#include "base/text.h"
#include "config/load.h"
#include "config/tokens.h"
#include "config/validate.h"
#include "trainer/data/formats/conll_survey.h"
#include "trainer/data/formats/row_parser.h"
#include "trainer/data/formats/sniff.h"
#include "trainer/data/labels.h"
#include "trainer/data/numbers.h"
#include "trainer/model/objective.h"

namespace lockstep::job {

namespace {

using config::Data;

/// The settings that say how a file is laid out.
constexpr std::array kLayoutPaths = {"data.format",     "data.columns",       "data.delimiter",
                                     "data.encoding",   "data.extra_cells",   "data.value_first",
                                     "data.label_from", "data.label_pattern", "data.decimal_comma",
                                     "data.date_order", "data.keep_totals"};

/// The others that can be given for an input.
std::vector<std::string> row_paths(const Data& data, data::Labels labels) {
  std::vector<std::string> paths = {"data.max_bad_rows"};
  if (data.has_next_token()) return paths;
  if (labels == data::Labels::kRequired)
    paths.insert(paths.end(), {"data.label", "data.label_separator"});
  for (int i = 0; i < data.feature_size(); ++i) {
    if (data.feature(i).has_text())
      paths.push_back(fmt::format("data.feature[{}].text.max_tokens", i));
    if (data.tagging()) paths.push_back(fmt::format("data.feature[{}].text.columns", i));
  }
  return paths;
}

std::string path_of(const std::string& assignment) {
  return assignment.substr(0, assignment.find('='));
}

/// Whether every part of `input` is a part of one of `paths`.
bool has_only_parts_of(const std::string& input, const std::vector<std::string>& paths) {
  std::set<std::string> files;
  for (const std::string& path : paths) {
    try {
      for (const std::string& part : data::part_files(path)) files.insert(resolved(part));
    } catch (const InputError&) {
      continue;  // A model needs its data no more.
    }
  }
  return std::ranges::all_of(data::part_files(input), [&](const std::string& part) {
    return files.contains(resolved(part));
  });
}

bool is_table(Data::Format format) { return format == Data::CSV || format == Data::TSV; }

/// These tell numbers from text, and give the same cells for the same rows.
bool is_typed(Data::Format format) { return format == Data::JSONL || format == Data::PARQUET; }

/// Any line at all is a sound row in these, so nothing would show that they were the wrong choice.
bool takes_any_line(Data::Format format) {
  return format == Data::LINES || format == Data::TEXT || format == Data::FASTTEXT;
}

std::string_view first_line(data::LineReader& lines) {
  const data::Line* line = lines.peek(lines.first_text());
  return line != nullptr ? line->text : std::string_view();
}

/// A model of TOKENS reads text as if it had been trained on TEXT. And whether a model tags must
/// not follow the input's format.
Data settings_for_input(const config::Job& job) {
  Data settings = job.data();
  settings.set_tagging(config::task_of(job) == config::Task::kTagging);
  if (settings.format() == Data::TOKENS) settings.set_format(Data::TEXT);
  settings.clear_token_bytes();
  return settings;
}

bool is_text_or_pipe(const std::string& part) {
  std::error_code ignored;
  return !std::filesystem::is_regular_file(part, ignored) || data::looks_like_text(part);
}

}  // namespace

std::optional<data::TokenStream> open_as_tokens(const checkpoint::Manifest& model,
                                                const InputFile& input) {
  const Data& trained = model.config().data();
  config::Job job = model.config();
  job.mutable_data()->clear_format();
  const std::string* other_setting = nullptr;
  for (config::Origins origins; const std::string& assignment : input.overrides) {
    if (path_of(assignment) == "data.format" || path_of(assignment) == "data.token_bytes") {
      config::apply_override(assignment, job, origins);
    } else {
      other_setting = &assignment;
    }
  }
  const Data& settings = job.data();
  const bool has_tokenizer = trained.feature(0).text().has_tokenizer_file();
  if (settings.format() != Data::TOKENS) {
    if (settings.format() != Data::AUTO || trained.format() != Data::TOKENS) return std::nullopt;
    if (has_tokenizer &&
        (other_setting != nullptr || is_text_or_pipe(data::part_files(input.path).front()))) {
      return std::nullopt;
    }
  }
  if (!trained.has_next_token() || (!has_tokenizer && trained.format() != Data::TOKENS)) {
    throw InputError("data.format=TOKENS needs a language model of TOKENS or a tokenizer_file");
  }
  if (other_setting != nullptr) {
    throw InputError("{} does not apply to the input, which is read as TOKENS",
                     quote(*other_setting));
  }
  if (settings.has_token_bytes() && settings.token_bytes() != 2 && settings.token_bytes() != 4) {
    throw InputError("data.token_bytes must be 2 or 4, not {}", settings.token_bytes());
  }
  return data::TokenStream(data::part_files(input.path), settings);
}

InputLayout::InputLayout(const checkpoint::Manifest& model, InputFile input, data::Labels labels)
    : summary_(model.data()),
      trained_(settings_for_input(model.config())),
      input_(std::move(input)),
      is_training_file_(has_only_parts_of(input_.path, {trained_.train()})),
      is_own_file_(has_only_parts_of(input_.path, {trained_.train(), trained_.valid()})),
      job_(model.config()) {
  Data& settings = *job_.mutable_data() = trained_;
  if (!is_own_file_) {
    settings.clear_encoding();
    if (settings.columns().empty() && is_table(trained_.format()) &&
        data::is_usual_delimiter(settings.delimiter())) {
      settings.clear_delimiter();
    }
  }
  // The format also decides how lines are cut: long ones for TEXT, and pieces for a JSON array.
  if (!is_training_file_) {
    if (data::format_of_name(input_.path) == Data::JSONL && trained_.format() != Data::SLOTS) {
      settings.clear_columns();
      settings.clear_format();
    }
    if (settings.format() != Data::TEXT) settings.clear_format();
  }
  apply_overrides(labels);
  if (settings.format() == Data::TOKENS) {
    throw InputError("TOKENS has no rows to predict for; `trainer eval` scores such a file");
  }
}

void InputLayout::apply_overrides(data::Labels labels) {
  // Only this is validated, since an input may have a layout that training could not use.
  config::Job as_trained = job_;
  *as_trained.mutable_data() = trained_;
  const std::vector<std::string> others = row_paths(trained_, labels);
  for (const std::string& assignment : input_.overrides) {
    config::Origins origins;
    config::apply_override(assignment, job_, origins);
    if (std::ranges::count(kLayoutPaths, path_of(assignment)) > 0) continue;
    if (path_of(assignment) == "data.token_bytes") {
      throw InputError("{} applies only with data.format=TOKENS", quote(assignment));
    }
    if (std::ranges::count(others, path_of(assignment)) == 0) {
      throw InputError(
          "{} would change the model, or nothing; only settings for reading the input can be "
          "given: {}, {}",
          quote(assignment), join({kLayoutPaths.begin(), kLayoutPaths.end()}), join(others));
    }
    config::apply_override(assignment, as_trained, origins);
    config::validate(as_trained, origins);
  }
}

bool InputLayout::is_given(std::string_view path) const {
  return std::ranges::count(input_.overrides, path, path_of) > 0;
}

void InputLayout::adapt(data::ReadRequest& request, data::LineReader& lines) {
  Data& settings = *job_.mutable_data();
  const bool is_known = is_given("data.format") || is_training_file_;
  settings.set_format(is_known ? data::detect_format(settings, lines)
                               : choose_format(lines, request.is_training));
  request.format = settings.format();
  for (const std::string& assignment : input_.overrides) {
    data::refuse_if_unused(assignment, request.format);
  }
  if (request.format == Data::TEXT && trained_.tagging()) {
    std::ranges::replace(request.columns, data::columns_of(settings.feature(0))[0],
                         std::string("text"));
  }
  if (request.format == Data::LINES && settings.label_from() == Data::FIRST_WORD &&
      !request.is_training) {
    request.has_labels = is_given("data.label_from") || lines_have_labels(lines);
  }
  if (settings.has_decimal_comma() && !is_given("data.decimal_comma") && !is_own_file_) {
    doubt_decimal_mark(lines);
  }
}

Data::Format InputLayout::choose_format(data::LineReader& lines, bool needs_labels) const {
  const Data::Format trained = trained_.format();
  const Data::Format shown = data::evident_format(Data::default_instance(), lines);
  if (shown == Data::CONLL && !trained_.tagging())
    return trained == Data::PARQUET ? Data::CSV : trained;
  if ((shown == Data::AUTO || shown == Data::LIBSVM) && trained_.tagging() && !is_table(trained) &&
      (trained == Data::CONLL || !starts_with_header(lines))) {
    return needs_labels ? Data::CONLL : words_or_sentences(lines);
  }
  // Slots and plain text may have the look of pairs.
  if (shown == Data::LIBSVM && (trained == Data::SLOTS || takes_any_line(trained))) return trained;
  if (shown != Data::AUTO && (!is_table(shown) || is_table(trained))) return shown;
  if (is_table(trained)) return trained;
  if (trained == Data::PARQUET) return shown == Data::AUTO ? Data::CSV : shown;

  if (!starts_with_header(lines)) {
    // The name of a table means nothing where the training file had it too.
    const bool is_no_table = shown == Data::AUTO || trained == Data::SLOTS ||
                             shown == data::format_of_name(trained_.train());
    return is_no_table ? trained : shown;
  }
  if (shown != Data::AUTO) return shown;
  if (!takes_any_line(trained)) return Data::CSV;
  throw data::error_at(
      lines.name(), lines.peek(lines.first_text())->number,
      fmt::format("{} looks like a header, and the model's data had none; give data.format=CSV if "
                  "it is one, or else data.format={}",
                  quote(first_line(lines)), Data::Format_Name(trained)));
}

Data::Format InputLayout::words_or_sentences(data::LineReader& lines) const {
  const data::ConllSurvey survey(lines);
  int64_t tagged = 0;
  for (const std::string& tag : summary_.label()) {
    // A full stop ends a sentence too, though it may be a part of speech.
    const auto found = survey.tags.find(tag);
    if (found != survey.tags.end() && std::isalnum(static_cast<unsigned char>(tag[0])) != 0)
      tagged += found->second;
  }
  if (survey.has_tabs || survey.is_numbered || 2 * tagged > survey.words) return Data::CONLL;
  if (survey.words == 0 || !survey.has_one_width) return Data::TEXT;
  if (survey.width == 1) return Data::CONLL;
  if (survey.sentences == 1 || survey.sentences == survey.words) return Data::TEXT;
  throw InputError(
      "{}: each line has {} fields; give data.format=CONLL if the first is a word to tag, or "
      "data.format=TEXT if a line is a sentence",
      lines.name(), survey.width);
}

bool InputLayout::starts_with_header(data::LineReader& lines) const {
  std::string line(first_line(lines));
  std::erase(line, '"');
  const std::vector<std::string> columns = data::Schema(job_, data::Labels::kIgnored).columns();
  return std::ranges::any_of(std::string_view(",;|\t"), [&](char delimiter) {
    return data::ColumnNames(split_list(line, delimiter)).count_present(columns) == columns.size();
  });
}

bool InputLayout::lines_have_labels(data::LineReader& lines) const {
  constexpr size_t kMostLines = 1000;
  // A few texts may all start with "good" or "bad" by chance.
  constexpr size_t kBeyondChance = 10;
  const data::LabelPattern pattern(job_.data().label_pattern());
  std::set<std::string> keys;
  for (const std::string& label : summary_.label()) keys.insert(data::label_key(label));
  const auto is_label = [&](const std::string& word) {
    return keys.empty() ? data::as_number(word, data::notation_of(job_.data())).has_value()
                        : keys.contains(data::label_key(word));
  };

  size_t seen = 0;
  size_t labelled = 0;
  // Where the pattern cuts the label out of a longer word, that is no word of a text.
  bool are_marked = true;
  const size_t first = lines.first_text();
  for (size_t ahead = first;
       ahead < first + kMostLines && (ahead == first || !lines.has_paused(ahead)) &&
       lines.peek(ahead) != nullptr;
       ++ahead) {
    std::string_view text = lines.peek(ahead)->text;
    const std::string word(data::take_word(text));
    if (word.empty()) continue;
    ++seen;
    const std::string label = pattern.label_in(word);
    if (!is_label(label)) continue;
    ++labelled;
    are_marked &= label != word;
  }
  if (2 * labelled <= seen) return false;
  if (is_own_file_ || are_marked || (labelled == seen && seen >= kBeyondChance)) return true;
  throw InputError(
      "{}: {} of the first {} lines start with one of the model's labels; give "
      "data.label_from=FIRST_WORD if every line starts with its label, or data.format=TEXT if all "
      "is text",
      lines.name(), labelled, seen);
}

void InputLayout::doubt_decimal_mark(data::LineReader& lines) {
  Data& settings = *job_.mutable_data();
  const Data::Format format = settings.format();
  // Where commas are decimal, a spreadsheet puts semicolons between cells.
  const bool had_semicolons =
      trained_.has_delimiter() ? trained_.delimiter() == ";" : trained_.decimal_comma();
  const bool has_semicolons =
      format == Data::CSV && first_line(lines).find(';') != std::string_view::npos;
  const bool is_laid_out_alike =
      (is_typed(format) && is_typed(trained_.format())) ||
      (format == trained_.format() && (format != Data::CSV || has_semicolons == had_semicolons));
  // The numbers of these formats have points wherever they were written.
  const bool has_points = is_typed(format) || format == Data::LIBSVM;
  if (is_laid_out_alike) return;
  if (has_points || !settings.decimal_comma()) {
    settings.clear_decimal_comma();
  } else {
    doubts_decimal_mark_ = true;
  }
}

std::string InputLayout::advice_on(std::string_view error, bool has_begun) const {
  const Data& settings = job_.data();
  if (error.find("--encoding") != std::string_view::npos) {
    const bool is_dropped = !trained_.encoding().empty() && !settings.has_encoding();
    return is_dropped ? fmt::format(". A file like the model's own data needs --encoding {}",
                                    trained_.encoding())
                      : "";
  }
  if (has_begun || is_given("data.format") || !takes_any_line(trained_.format()) ||
      settings.format() == Data::AUTO || settings.format() == Data::PARQUET ||
      settings.format() == trained_.format()) {
    return "";
  }
  return fmt::format(". It is read as {}; a file like the model's own data needs data.format={}",
                     Data::Format_Name(settings.format()), Data::Format_Name(trained_.format()));
}

EncodedRows::EncodedRows(const config::Job& job, const data::Schema& schema,
                         const data::Summary& summary)
    : job_(job),
      schema_(schema),
      encoder_(schema, summary),
      classes_(data::Classes::of(summary)),
      outputs_(class_count(schema.task(), summary)),
      cutter_(outputs_, long_batch_of(job)),
      end_of_row_(job.data().has_next_token() ? data::end_of_row_id(summary) : 0),
      token_before_(end_of_row_),
      lacks_token_before_(config::has_verbatim_stream(job.data()) && !schema.has_prompts()) {}

void EncodedRows::add(const data::Example& example) {
  rows_cut_ += encoder_.encode(example, words_) ? 1 : 0;
  ++rows_added_;
  if (schema_.task() == config::Task::kTagging) sentences_.push_back(schema_.words(example, 0));
  if (schema_.has_prompts()) words_.push_back(0);  // In the place of the token to choose.
  if (lacks_token_before_ && !words_.empty()) {
    drop_tokens(1);
    lacks_token_before_ = false;
  }
  is_full_ = cutter_.ends_batch_with(std::ssize(words_) - starts_.back());
  starts_.push_back(std::ssize(words_));
}

data::Batch EncodedRows::batch(Device device) const {
  std::vector<const int32_t*> records;
  for (int64_t i = 0; i < count(); ++i) records.push_back(&words_[starts_[i]]);
  return data::batch_of_records(job_, classes_, std::move(records), device);
}

std::vector<std::string> EncodedRows::warnings() const {
  if (rows_cut_ == 0) return {};
  return {data::describe_cut_rows(rows_cut_, rows_added_)};
}

std::vector<data::TokenRun> EncodedRows::runs() const {
  std::vector<data::TokenRun> rows;
  for (int64_t i = 0; i < count(); ++i) {
    const data::TokenRun row{end_of_row_, stream().part({starts_[i], starts_[i + 1]}).tokens};
    rows.push_back(schema_.has_prompts() ? row.part({1, std::ssize(row.tokens)}) : row);
  }
  return rows;
}

void EncodedRows::clear() {
  words_.clear();
  sentences_.clear();
  starts_ = {0};
  is_full_ = false;
}

void EncodedRows::restart() {
  clear();
  cutter_ = BatchCutter(outputs_, long_batch_of(job_));
}

void EncodedRows::drop_tokens(int64_t count) {
  token_before_ = words_.at(count - 1);
  words_.erase(words_.begin(), words_.begin() + count);
  starts_ = {0};
}

InputRows::InputRows(const checkpoint::Manifest& model, const InputFile& input, data::Labels labels,
                     const std::vector<std::string>& more_columns)
    : layout_(model, input, labels),
      schema_(layout_.job(), labels, model.data().vocabulary()),
      held_(layout_.job(), schema_, model.data()) {
  try {
    reader_ = std::make_unique<data::ExampleReader>(
        schema_, input.path,
        labels == data::Labels::kIgnored ? data::RowReader::Purpose::kPrediction
                                         : data::RowReader::Purpose::kTraining,
        more_columns, std::bind_front(&InputLayout::adapt, &layout_));
  } catch (const InputError& error) {
    throw InputError("{}{}", error.what(), layout_.advice_on(error.what(), /*has_begun=*/false));
  }
}

const data::Row* InputRows::read() {
  try {
    if (!reader_->next(example_)) return nullptr;
  } catch (const InputError& error) {
    throw InputError("{}{}", error.what(), layout_.advice_on(error.what(), /*has_begun=*/true));
  }
  if (!example_.row.problem.empty()) return &example_.row;
  if (layout_.doubts_decimal_mark()) refuse_two_readings();
  held_.add(example_);
  return &example_.row;
}

std::vector<std::string> InputRows::warnings() const {
  std::vector<std::string> all = reader_->warnings();
  std::ranges::move(held_.warnings(), std::back_inserter(all));
  return all;
}

void InputRows::refuse_two_readings() const {
  const auto check = [&](std::string_view text) {
    const std::optional<double> with_comma = data::as_number(text, data::Notation::kComma);
    const std::optional<double> with_point = data::as_number(text, data::Notation::kPoint);
    if (!with_comma || !with_point || with_comma == with_point) return;
    throw data::error_at(
        reader_->parts()[example_.row.part], example_.row.line,
        fmt::format("{} is {} if commas are decimal, as in the model's data, and {} if not; give "
                    "data.decimal_comma=true or false for this input",
                    quote(text), *with_comma, *with_point));
  };
  if (schema_.task() == config::Task::kRegression) check(label());
  for (int i = 0; i < schema_.settings().feature_size(); ++i) {
    const config::Feature& feature = schema_.settings().feature(i);
    if (!feature.has_numbers() || feature.numbers().dates()) continue;
    for (const data::Cell& cell : schema_.cells(example_, i)) {
      for (const std::string& value : cell) {
        std::ranges::for_each(data::split_numbers(value, data::Notation::kComma), check);
      }
    }
  }
}

}  // namespace lockstep::job
