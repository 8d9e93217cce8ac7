#include "trainer/job/encoded_rows.h"

#include "trainer/job/objective.h"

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

}  // namespace lockstep::job
