#include "trainer/infer/input_rows.h"
#include "base/text.h"
#include "trainer/data/numbers.h"
#include "trainer/model/objective.h"

namespace lockstep::job {

EncodedRows::EncodedRows(const config::Job& job, const data::Schema& schema,
                         const data::Summary& summary)
    : job_(job),
      encoder_(schema, summary),
      outputs_(class_count(schema.task(), summary)),
      cutter_(outputs_),
      end_of_row_(job.data().has_next_token() ? data::end_of_row_id(summary) : 0),
      token_before_(end_of_row_) {}

void EncodedRows::add(const data::Example& example) {
  encoder_.encode(example, words_);
  is_full_ = cutter_.ends_batch_with(std::ssize(words_) - starts_.back());
  starts_.push_back(std::ssize(words_));
}

data::Batch EncodedRows::batch(Device device) const {
  std::vector<const int32_t*> records;
  for (int64_t i = 0; i < count(); ++i) records.push_back(&words_[starts_[i]]);
  return data::batch_of_records(job_, std::move(records), device);
}

std::vector<data::TokenRun> EncodedRows::runs() const {
  std::vector<data::TokenRun> rows;
  for (int64_t i = 0; i < count(); ++i) {
    rows.push_back({end_of_row_, stream().part({starts_[i], starts_[i + 1]}).tokens});
  }
  return rows;
}

void EncodedRows::clear() {
  words_.clear();
  starts_ = {0};
  is_full_ = false;
}

void EncodedRows::restart() {
  clear();
  cutter_ = BatchCutter(outputs_);
}

void EncodedRows::drop_tokens(int64_t count) {
  token_before_ = words_.at(count - 1);
  words_.erase(words_.begin(), words_.begin() + count);
  starts_ = {0};
}

InputRows::InputRows(const checkpoint::Manifest& model, const InputFile& input, data::Labels labels,
                     const std::vector<std::string>& more_columns)
    : layout_(model, input, labels),
      schema_(layout_.job(), labels),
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
